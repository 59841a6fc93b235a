package job

import (
	"slices"
	"strings"

	"vramrun/internal/launcher"
)

// longestKept is how many bytes of a command the history keeps.
const longestKept = 2000

// KeptCommand is what the history keeps of the commands, with ; between them. The values that a wrapper
// such as env assigns are left out, as a leading assignment's are, since secrets are passed that way.
func KeptCommand(commands ...[]string) (kept []string) {
	for i, words := range commands {
		if i > 0 {
			kept = append(kept, ";")
		}
		_, assignments := launcher.Unwrap(words)
		for _, word := range words {
			if name, _, _ := strings.Cut(word, "="); slices.Contains(assignments, word) {
				word = name + "=…"
			}
			kept = append(kept, strings.ReplaceAll(word, "\x00", "…")) // a part that only a line's shell knows
		}
	}
	room := longestKept
	for i, word := range kept {
		if room -= len(word) + 1; room < 0 {
			return append(slices.Clip(kept[:i]), strings.ToValidUTF8(word[:max(0, len(word)+room)], "")+"…")
		}
	}
	return kept
}
