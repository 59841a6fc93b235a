package cli

import (
	"fmt"
	"strings"
)

const helpFoot = `
SIZE is like 20G or 50%, DURATION like 30s or 2d. --mem is also VRAMRUN_MEM, and
so on. Exit status: the command's, or 75 wait ran out, 122 finding, 123 ceiling,
124 time limit, 125 our error, 126/127 can't run. For the rest: man vramrun
`

// Synopsis gives the forms of the command line, without the program's name.
var Synopsis = []string{
	"[OPTION]... [--] [NAME=VALUE]... COMMAND [ARG]...",
	"[OPTION]... --batch FILE [ARG]...",
	"--follow JOB | --change JOB OPTION... | --cancel JOB...",
	"--status | --history | --usage | --doctor",
}

// Example is a command line, and what it does.
type Example struct{ Command, Meaning string }

// Examples are the first things to try.
var Examples = []Example{
	{"vramrun python train.py", "an idle GPU, whole"},
	{"vramrun -m 20G -l 24G python train.py", "book 20 GiB; stop the job above 24"},
	{"vramrun -n 2 -m 40G python train.py", "two GPUs at once"},
	{"vramrun -m 10G --batch jobs.txt", "a job a line, as many as fit"},
}

// Help is the text that --help prints.
func Help() string {
	var text strings.Builder
	fmt.Fprintf(&text, "Usage: vramrun %s\n", strings.Join(Synopsis, "\n       vramrun "))
	text.WriteString("Wait for a GPU with enough memory, book it, and run COMMAND there.\n\n")
	for _, e := range Examples {
		fmt.Fprintf(&text, "  %-40s %s\n", e.Command, e.Meaning)
	}
	for _, group := range Groups {
		title := group.Title + ":\n"
		for _, o := range group.Options {
			if !o.Minor {
				fmt.Fprintf(&text, "%s  %-20s %s\n", title, strings.TrimSpace(strings.Join(o.Spellings(), ", ")+" "+o.Argument()), o.Help)
				title = ""
			}
		}
	}
	return text.String() + helpFoot
}
