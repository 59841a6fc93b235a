package launch

import (
	"slices"
	"strings"
)

// textVariable carries a shell's text. The shell unsets it before it runs that.
const textVariable = "VRAMRUN_SHELL_TEXT"

const (
	// runLines reads one command at a time, as -c does.
	runLines = `eval "unset ` + textVariable + `; $` + textVariable + `"`
	// runLine takes the text as an alias, since with eval the shell would not replace itself with the last
	// program. It would stay in between, and die of a signal that is meant for the program.
	runLine = `alias vramrun_line="$` + textVariable + `"; unset ` + textVariable + "\nvramrun_line"
	// allowAlias lets bash expand that alias alone. Before bash 5, the && might cost the program its exec.
	allowAlias = `shopt -q expand_aliases || { unalias -a; shopt -s expand_aliases; ((BASH_VERSINFO < 5)) || ` +
		textVariable + `="shopt -u expand_aliases && $` + textVariable + `"; }; `
)

// WithTextHidden takes a command of the form SHELL -c TEXT [ARGUMENT…], and moves the text from
// the arguments, which every user can read, to the environment. SHELL is "bash" or a POSIX shell.
func (c Command) WithTextHidden() Command {
	text := c.Args[2]
	c.Args, c.Env = slices.Clone(c.Args), Env(c.Env).With(textVariable, text)
	switch {
	case strings.Contains(strings.ReplaceAll(text, "\\\n", ""), "\n"):
		c.Args[2] = runLines // a here-document is not safe in an alias
	case c.Args[0] == "bash":
		c.Args[2] = allowAlias + runLine
	default:
		c.Args[2] = runLine
	}
	return c
}
