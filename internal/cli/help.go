package cli

import (
	"fmt"
	"strings"
)

const version = "0.1.0"

// commit is set by the linker.
var commit string

// Version is the line that --version prints.
func Version() string {
	if commit == "" {
		return "vramrun " + version
	}
	return fmt.Sprintf("vramrun %s (%s)", version, commit)
}

const helpHead = `Usage: vramrun [OPTION]... [--] [NAME=VALUE]... COMMAND [ARG]...
       vramrun --status | --doctor
Wait for a GPU with enough memory, book it, and run COMMAND there.

  vramrun python train.py                  an idle GPU, whole
  vramrun -m 20G -l 24G python train.py    book 20 GiB; stop the job above 24
  vramrun -n 2 -m 40G torchrun train.py    two GPUs at once
`

const helpFoot = `
SIZE is like 20G, 512M or 50%; DURATION like 30s, 10m or 2d. Options have
variables too: --mem is VRAMRUN_MEM. The exit status is the command's, or 75 the
wait ran out, 122 a finding, 123 the ceiling, 125 our error, 126/127 can't run.
`

// Help is the text that --help prints.
func Help() string {
	var text strings.Builder
	text.WriteString(helpHead)
	for _, g := range groups {
		fmt.Fprintf(&text, "\n%s:\n", g.title)
		for _, o := range g.options {
			help := o.help
			if o.choices != nil {
				help += ": " + strings.Join(o.choices, "|")
			}
			fmt.Fprintf(&text, "  %-21s %s\n", o.synopsis(), help)
		}
	}
	return text.String() + helpFoot
}

func (o option) synopsis() string {
	text := "--" + o.name
	if o.short != "" {
		text = "-" + o.short + ", " + text
	}
	if o.choices != nil {
		return text + " HOW"
	}
	return strings.TrimSpace(text + " " + o.value)
}
