package job

import (
	"slices"
	"strings"

	"vramrun/internal/launcher"
)

// longestKept is how many bytes of a command the history keeps.
const longestKept = 2000

// KeptCommand is what the history keeps of the commands, with ; between them. The values of variables
// are left out, as a leading assignment's are, since secrets are passed that way.
func KeptCommand(commands ...[]string) (kept []string) {
	for i, words := range commands {
		if i > 0 {
			kept = append(kept, ";")
		}
		_, assignments := launcher.Unwrap(words)
		for at, word := range words {
			switch name, _, _ := strings.Cut(word, "="); {
			case at > 0 && strings.HasPrefix(words[at-1], "-") && strings.Contains(word, " "): // as after sh -c
				word = withoutValues(word)
			case slices.Contains(assignments, word) || isAssignment(word):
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

// isAssignment is true of HF_TOKEN=x, but not of a program's lr=0.1.
func isAssignment(word string) bool {
	name, _, assigns := strings.Cut(word, "=")
	return assigns && name != "" && strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789") == ""
}

// withoutValues takes a shell's text. It ends that at a value which may go on past a blank.
func withoutValues(text string) string {
	words := strings.Fields(text)
	for i, word := range words {
		if name, value, _ := strings.Cut(word, "="); isAssignment(word) {
			if words[i] = name + "=…"; strings.ContainsAny(value, "'\"`\\(") {
				return strings.Join(words[:i+1], " ")
			}
		}
	}
	return strings.Join(words, " ")
}
