package launcher

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

// wrappers run the command that follows their options. Each has the options that take the next word as their value.
var wrappers = []struct{ names, subcommand, valued string }{
	{"nohup command builtin setsid taskset", "", ""},
	{"exec", "", "-a"},
	{"env", "", "-u --unset -C --chdir"},
	{"time", "", "-f --format -o --output"},
	{"timeout", "", "-k --kill-after -s --signal"},
	{"nice ionice", "", "-n -c"},
	{"stdbuf", "", "-i -o -e"},
	{"numactl", "", "-N -m -C -i -p"},
	{"conda mamba micromamba", "run", "-n --name -p --prefix --cwd"},
	{"uv poetry pipenv pdm pixi", "run", "-p --python --with --extra --group --project --directory --env-file -e --environment"},
}

// Unwrap returns the command that these words come to behind wrappers such as nohup, env, timeout and `conda run`,
// and the NAME=VALUE words on the way. The command is empty only if the words are.
func Unwrap(words []string) (command, assignments []string) {
	for _, w := range wrappers {
		if len(words) < 2 || !Among(w.names, path.Base(words[0])) || w.subcommand != "" && words[1] != w.subcommand {
			continue
		}
		for i := 1 + len(strings.Fields(w.subcommand)); i < len(words); i++ {
			switch word := words[i]; {
			case Among(w.valued, word):
				i++
			case strings.IndexAny(word, "-0123456789") == 0: // an option, a duration or a CPU mask
			case strings.Index(word, "=") > 0:
				assignments = append(assignments, word)
			default:
				command, inner := Unwrap(words[i:])
				return command, append(assignments, inner...)
			}
		}
	}
	return words, nil
}

// program is a command's base name, or the module of `python -m`, with the words after it.
func program(command []string) (name string, args []string) {
	name, args = path.Base(command[0]), command[1:]
	if strings.TrimRight(name, "0123456789.") == "python" {
		if at := slices.IndexFunc(args, func(word string) bool { return word == "-m" || path.Ext(word) == ".py" }); at >= 0 && at+1 < len(args) && args[at] == "-m" {
			return args[at+1], args[at+2:]
		}
	}
	return name, args
}

// option is an option with its value, or else a word that has only a value.
type option struct {
	// name has no leading dashes, and _ for any other. Of Hydra's trainer.devices=4 it is the last part.
	name, value string
	// text is as it was written.
	text string
}

// nextOption takes the first option of the words. A switch takes no value.
func nextOption(words []string, switches string) (o option, rest []string) {
	o, rest = option{value: words[0], text: words[0]}, words[1:]
	name, value, assigns := strings.Cut(o.text, "=")
	if !assigns && !strings.HasPrefix(name, "-") || strings.ContainsAny(name, " \t\n") {
		return o, rest
	}
	o.name, o.value = strings.ReplaceAll(strings.TrimLeft(name[strings.LastIndex(name, ".")+1:], "-+"), "-", "_"), value
	if assigns || Among(switches, o.name) || len(rest) == 0 || strings.HasPrefix(rest[0], "-") {
		return o, rest
	}
	// Numbers that follow one another are one list, as in --gpu_ids 0 1.
	length := 1
	for length < len(rest) && numbers(rest[0]) != nil && numbers(rest[length]) != nil {
		length++
	}
	o.value, o.text = strings.Join(rest[:length], ","), strings.Join(words[:1+length], " ")
	return o, rest[length:]
}

// numbers is nil unless the value is a list of small whole numbers, such as 2, "0,1", "2," or [0, 1].
func numbers(value string) (list []int) {
	for part := range strings.SplitSeq(strings.Trim(value, "[],"), ",") {
		number, err := strconv.ParseUint(strings.TrimSpace(part), 10, 8)
		if err != nil {
			return nil
		}
		list = append(list, int(number))
	}
	return list
}

// number is the first of the numbers, or 0.
func number(value string) int { return append(numbers(value), 0)[0] }

// below lists the numbers from 0 that are less than n.
func below(n int) (list []int) {
	for i := range n {
		list = append(list, i)
	}
	return list
}

// Among reports whether the word is in a list that has blanks between its words.
func Among(list, word string) bool {
	return word != "" && !strings.Contains(word, " ") && strings.Contains(" "+list+" ", " "+word+" ")
}
