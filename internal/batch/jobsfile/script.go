package jobsfile

import (
	"errors"
	"fmt"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/shell"
	"vramrun/internal/voice"
)

// script takes the text for one, because of what is at this line number.
func (r *reader) script(text string, number int) File {
	file := File{Script: strings.TrimSuffix(text, "\n") + "\n", Directive: r.Directive}
	refuse := func(number int, err error) {
		file.Problems = append(file.Problems, plan.Problem{Number: max(1, number), Err: err})
	}
	if r.shell.POSIX {
		refuse(number, voice.WithHint(errors.New("the file is a script, which needs bash"), "install bash, or give one whole command a line, in a file such as jobs.txt"))
		return file
	}
	if shebang, _, _ := strings.Cut(text, "\n"); strings.HasPrefix(shebang, "#!") && !strings.Contains(shebang, "sh") {
		refuse(1, voice.WithHint(fmt.Errorf("%q names no shell", shebang), "to run the file as one job, leave out --batch"))
		return file
	}
	tree, err := r.tryParse(text)
	mistake, mistaken := errors.AsType[syntax.ParseError](err)
	switch foreign, isForeign := errors.AsType[syntax.LangError](err); {
	case mistaken:
		if file.Problems = hiddenCause(text, int(mistake.Pos.Line())); file.Problems == nil {
			refuse(int(mistake.Pos.Line()), fmt.Errorf("shell syntax: %s", mistake.Text))
		}
	case isForeign:
		refuse(int(foreign.Pos.Line()), fmt.Errorf("shell syntax: %s cannot be used in bash", foreign.Feature))
	case err != nil:
		refuse(1, err)
	case len(tree.Stmts) == 0:
		file.Script = ""
	default:
		file.Problems = checkBraces(tree)
		for _, slip := range slips(tree, text) {
			if errors.Is(slip.Err, errOption) { // scripts that their authors run have such leftovers
				file.Warnings = append(file.Warnings, slip)
			} else {
				file.Problems = append(file.Problems, slip)
			}
		}
		for word := range shell.NodesOf[*syntax.Word](tree) {
			if strings.HasSuffix(word.Lit(), `\ `) && strings.TrimLeft(strings.SplitN(file.Script[min(shell.EndOf(word), len(text)):], "\n", 2)[0], " \t") == "" {
				refuse(int(word.Pos().Line()), errBlankAfterBackslash)
			}
		}
	}
	return file
}

// hiddenCause looks, up to a syntax error, for an unseen character that may have spoilt a word such as for or do.
func hiddenCause(text string, last int) []plan.Problem {
	for i, row := range strings.SplitN(text, "\n", last+1)[:min(last, strings.Count(text, "\n"))] {
		// Quotes and comments may have any character.
		if at := strings.IndexAny(row, `"'#`); at >= 0 {
			row = row[:at]
		}
		if err := checkTypography(&syntax.Word{Parts: []syntax.WordPart{&syntax.Lit{Value: row}}}); err != nil {
			return []plan.Problem{{Number: i + 1, Err: err}}
		}
	}
	return nil
}
