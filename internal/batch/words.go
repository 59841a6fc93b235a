package batch

import (
	"iter"
	"strings"
)

// argument is an option with its value, or a value that has no option.
type argument struct {
	// name is in lower case, without its leading dashes, and with _ for any other.
	name, value string
	// text is as it was written.
	text string
}

// argumentsOf guesses at the options among a command's words. NAME=VALUE counts as one, as Hydra has it.
func argumentsOf(words []string) iter.Seq[argument] {
	return func(yield func(argument) bool) {
		for i := 0; i < len(words); i++ {
			a := argument{value: words[i], text: words[i]}
			if name, value, assigns := strings.Cut(words[i], "="); isOption(words[i]) || assigns {
				a.name, a.value = strings.ToLower(strings.ReplaceAll(strings.TrimLeft(name, "-+"), "-", "_")), value
				if !assigns && i+1 < len(words) && !isOption(words[i+1]) {
					i++
					a.value, a.text = words[i], a.text+" "+words[i]
				}
			}
			if !yield(a) {
				return
			}
		}
	}
}

// isOption is false of a negative number.
func isOption(word string) bool {
	return len(word) > 1 && word[0] == '-' && !strings.ContainsAny(word[1:2], "0123456789.")
}
