package jobsfile

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/plan"
	"vramrun/internal/voice"
)

var errNotUTF8 = voice.WithHint(errors.New("the line is not valid UTF-8"), "save the file as UTF-8")

var errOption = errors.New("which looks like an option")

func checkControls(text string) error {
	if at := strings.IndexFunc(text, func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' }); at >= 0 {
		return voice.WithHint(fmt.Errorf("the line has the control character %U, as text copied from a terminal may", text[at]),
			`remove it; if it is meant, spell it out, as in $'\x%02x'`, text[at])
	}
	return nil
}

// slips finds valid shell that does not say what the eye reads. The line numbers count from the start of the text.
func slips(file *syntax.File, text string) (problems []plan.Problem) {
	for node := range syntax.Preorder(file) {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			continue
		}
		for i, word := range call.Args {
			rest := text[min(int(word.Pos().Offset()), len(text)):]
			var err error
			switch after, escaped := strings.CutPrefix(rest, `\ `); {
			case escaped && strings.HasPrefix(strings.TrimLeft(after, " \t"), "#"):
				err = voice.WithHint(errors.New("a comment follows the backslash, so the line does not continue"), "move the comment above the command")
			case i == 0 && strings.HasPrefix(rest, "-") && beginsLine(text, call):
				err = voice.WithHint(fmt.Errorf("the command is %q, %w", text[word.Pos().Offset():word.End().Offset()], errOption),
					"to continue the line before, end that with a backslash; for a line's own options, start it with vramrun")
			case call.Args[0].Lit() != "echo":
				err = checkTypography(word)
			}
			if err != nil {
				problems = append(problems, plan.Problem{Number: int(word.Pos().Line()), Err: err})
				break
			}
		}
	}
	return problems
}

// beginsLine is false in text that a backslash continues.
func beginsLine(text string, node syntax.Node) bool {
	before := strings.TrimRight(text[:min(int(node.Pos().Offset()), len(text))], " \t")
	return before == "" || strings.HasSuffix(before, "\n") && !strings.HasSuffix(before, "\\\n")
}

// checkTypography finds what a word processor, a web page or a terminal puts in place of a
// blank, a quote or an option's dash. In quotes, any of them is meant.
func checkTypography(word *syntax.Word) error {
	for i, part := range word.Parts {
		bare, ok := part.(*syntax.Lit)
		if !ok {
			continue
		}
		for at, r := range bare.Value {
			opens := i == 0 && at == 0
			if r > unicode.MaxASCII && isBlank(r) || opens && strings.ContainsRune("–—−", r) ||
				(opens || strings.HasSuffix(bare.Value[:at], "=")) && strings.ContainsRune("“‘„", r) {
				return voice.WithHint(fmt.Errorf("%#U only looks like a blank, a quote or a dash: the shell takes it for a letter", r),
					"type it again; if it is meant, put the word in quotes")
			}
		}
		if err := checkControls(bare.Value); err != nil {
			return err
		}
	}
	return nil
}
