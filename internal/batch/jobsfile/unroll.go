package jobsfile

import (
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/script"
	"vramrun/internal/voice"
)

// unroll reads the text as a script, because of what is at this line number. The problems are those that its backslashes have.
func (r *reader) unroll(text string, number int, problems []plan.Problem) (File, error) {
	if r.shell.POSIX {
		r.refuse(number, voice.WithHint(errors.New("with this line the file is a script, which needs bash"), "install bash, or give one whole command a line"))
		return r.File, nil
	}
	// Unlike a list, a script may well end in a backslash.
	file := File{IsScript: true, Directive: r.Directive, Problems: slices.DeleteFunc(problems, func(p plan.Problem) bool { return errors.Is(p.Err, errLastBackslash) })}
	const invalid = "\ufffd"
	valid := utf8.ValidString(text)
	text = strings.ToValidUTF8(text, invalid) + "\n"
	if tree, err := r.tryParse(text); err == nil {
		file.Problems = append(file.Problems, slips(tree, text)...)
		for node := range syntax.Preorder(tree) {
			if word, ok := node.(*syntax.Word); ok && !valid && strings.Contains(text[word.Pos().Offset():min(len(text), int(word.End().Offset()))], invalid) {
				file.Problems = append(file.Problems, plan.Problem{Number: int(word.Pos().Line()), Err: errNotUTF8})
			}
		}
	} else if mistake, ok := errors.AsType[syntax.ParseError](err); ok {
		file.Problems = append(file.Problems, hiddenCause(text, int(mistake.Pos.Line()))...)
	}
	if len(file.Problems) > 0 {
		return file, nil
	}
	result, err := script.Unroll(text, r.shell.Options)
	if problem, ok := errors.AsType[plan.Problem](err); ok {
		file.Problems, err = []plan.Problem{problem}, nil
	}
	file.Lines, file.Warnings, file.Ordered, file.Values = result.Jobs, result.Warnings, result.Ordered, result.Values
	return file, err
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
