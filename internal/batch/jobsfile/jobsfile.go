// Package jobsfile reads a batch's file. It is a script if its name or its first line says so, or if
// a line can't run in a shell of its own. Otherwise it is a list.
//
// A file gives the same commands however it was saved. Whatever a batch would
// run differently from how a person reads it is a Problem, never a guess.
package jobsfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/plan"
	"vramrun/internal/voice"
)

// The limits of a file.
const (
	MaxBytes    = 128 << 20
	MaxCommands = 200_000
	// MaxLength leaves a command room in the kernel's 128 KiB for one argument.
	MaxLength = 100_000
	// MaxJoined is the most rows of text that backslashes may join.
	MaxJoined = 1000
	// maxProblems ends the reading of a file that is clearly something else.
	maxProblems = 1000
)

// File is what was read. It may be run only if it has no Problems.
type File struct {
	Lines    []plan.Line
	Problems []plan.Problem
	Warnings []plan.Problem
	// Directive is the line number of the first #SBATCH, or 0.
	Directive int
	// Script is the text of a script, which has no Lines.
	Script string
	// Ordered is set if a list has a wait.
	Ordered bool
}

// Shell is what the lines will be run by.
type Shell struct {
	// Path is the file's.
	Path string
	// POSIX is set where there is no bash.
	POSIX bool
	// Lookup gives the value of a variable that a line's options use.
	Lookup func(name string) (string, bool)
	// IsProgram reports whether a command's name stands for a file. It may be nil.
	IsProgram func(name string) bool
}

type reader struct {
	File
	shell  Shell
	parser *syntax.Parser
	// setAt has, for each variable that a line has set, the first such line.
	setAt map[string]int
}

// Parse returns an error only for a fault of the file as a whole.
func Parse(content []byte, shell Shell) (File, error) {
	text, err := decode(content)
	if err != nil {
		return File{}, err
	}
	variant := syntax.LangBash
	if shell.POSIX {
		variant = syntax.LangPOSIX
	}
	r := &reader{shell: shell, setAt: map[string]int{}, parser: syntax.NewParser(syntax.Variant(variant), syntax.KeepComments(true))}

	// Counted before any is parsed, so that a refusal is quick.
	commands := r.commands(text)
	if extension := path.Ext(shell.Path); extension == ".sh" || extension == ".bash" || strings.HasPrefix(text, "#!") {
		return r.script(text, 1), nil
	}
	if len(commands) > MaxCommands {
		return File{}, voice.WithHint(fmt.Errorf("it has more than the limit of %d commands", MaxCommands), "split it into several batches")
	}
	r.Lines = commands[:0]
	waited := 0
	for _, command := range commands {
		if len(r.Problems) >= maxProblems {
			break
		}
		switch line, err := r.read(command.Number, command.Text); {
		case errors.Is(err, errWait):
			for r.Ordered = true; waited < len(r.Lines); waited++ {
				r.Lines[waited].Before, r.Lines[waited].Waited = cmp.Or(r.Lines[waited].Before, len(r.Lines)), len(r.Lines)
			}
		case errors.Is(err, errScript):
			return r.script(text, command.Number), nil
		case err != nil:
			r.refuse(command.Number, err)
		default:
			if line.Stage = len(r.Lines); line.Chore {
				line.Before = line.Stage + 1
			}
			r.Lines = append(r.Lines, line)
		}
	}
	return r.File, nil
}

// Load reads a file that is within the limit.
func Load(source io.Reader) ([]byte, error) {
	tooLarge := voice.WithHint(fmt.Errorf("it is over the limit of %d MiB", MaxBytes>>20), "split it into several batches")
	if file, ok := source.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Size() > MaxBytes {
			return nil, tooLarge
		}
	}
	content, err := io.ReadAll(io.LimitReader(source, MaxBytes+1))
	if len(content) > MaxBytes {
		return nil, tooLarge
	}
	return content, err
}

func (r *reader) refuse(number int, err error) {
	r.Problems = append(r.Problems, plan.Problem{Number: number, Err: err})
}

// commands joins rows of text that are continued, and skips blank ones and comments. It stops once it is past a limit.
func (r *reader) commands(text string) (commands []plan.Line) {
	var joined []string
	// cut is the number of a comment that ended a command, while backslashes seem to carry that on.
	number, length, cut := 0, 0, 0
	for row := range strings.Lines(text) {
		number++
		row = strings.TrimSuffix(row, "\n")
		if joined == nil {
			if row = strings.TrimLeftFunc(row, isBlank); strings.HasPrefix(row, "#SBATCH") && r.Directive == 0 {
				r.Directive = number
			}
			if row == "" || row[0] == '#' {
				if !isContinuedComment(row) {
					cut = 0
				}
				continue
			}
			if cut > 0 {
				r.refuse(cut, voice.WithHint(errors.New("the comment ends the command, so what follows would run as another"),
					"move the comment above the command"))
				cut = 0
			}
		}
		joined, length = append(joined, row), length+len(row)+1
		first := number - len(joined) + 1
		if length > MaxLength+1 || len(joined) > MaxJoined {
			// Where it ends is not worth finding out, so nothing after it is read.
			r.refuse(first, voice.WithHint(fmt.Errorf("the command is over the limit of %d bytes or %d continued lines", MaxLength, MaxJoined),
				"put it in a script, and name that here"))
			return commands
		}
		trimmed := strings.TrimRightFunc(row, isBlank)
		joined[len(joined)-1] = trimmed
		if r.continues(joined) {
			if trimmed != row {
				r.refuse(number, errBlankAfterBackslash)
			}
			continue
		}
		commands = append(commands, plan.Line{Number: first, Text: strings.Join(joined, "\n")})
		if len(commands) > MaxCommands || len(r.Problems) >= maxProblems {
			return commands
		}
		if joined, length = nil, 0; isContinuedComment(row) {
			cut = number
		}
	}
	if joined != nil {
		r.refuse(number, voice.WithHint(errors.New("the file ends after a backslash"), "finish the command, or remove the backslash"))
		commands = append(commands, plan.Line{Number: number - len(joined) + 1, Text: strings.TrimSuffix(strings.Join(joined, "\n"), `\`)})
	}
	return commands
}

var errBlankAfterBackslash = voice.WithHint(errors.New("a blank follows the backslash, so the line does not continue"), "end the line with the backslash")

func isContinuedComment(row string) bool {
	row = strings.TrimFunc(row, isBlank)
	return strings.HasPrefix(row, "#") && strings.HasSuffix(row, `\`)
}

// continues reports whether the rows so far end in a backslash that is neither escaped nor in a comment.
func (r *reader) continues(rows []string) bool {
	last := rows[len(rows)-1]
	body := strings.TrimRight(last, `\`)
	if (len(last)-len(body))%2 == 0 {
		return false
	}
	if !strings.Contains(last, "#") {
		return true
	}
	// A quote that is never closed is an error anywhere but in a comment.
	before := strings.Join(append(rows[:len(rows)-1:len(rows)-1], body), "\n")
	_, plain := r.tryParse(before)
	_, quoted := r.tryParse(before + "'")
	return plain != nil || quoted != nil
}
