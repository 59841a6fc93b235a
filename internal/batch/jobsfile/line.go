package jobsfile

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/shell"
	"vramrun/internal/cli"
	"vramrun/internal/voice"
)

const poolVariable = shell.PoolVariable

var (
	errNoCommand = errors.New("the line has no command")
	// errWait stands for a line that says only wait.
	errWait = errors.New("wait")
)

// read parses one command of a list.
func (r *reader) read(number int, source string) (plan.Line, error) {
	if !utf8.ValidString(source) {
		return plan.Line{}, errNotUTF8
	}
	if err := checkControls(source); err != nil {
		return plan.Line{}, err
	}
	file, err := r.parse(source)
	if err != nil {
		return plan.Line{}, err
	}
	line := plan.Line{Number: number, Text: source[:endOf(file, source)]}
	if found := slips(file, source); len(found) > 0 {
		return plan.Line{}, found[0].Err
	}
	if line.Key, line.Script = line.Text, line.Text; line.Text == "wait" {
		return plan.Line{}, errWait
	}
	if call := leadingCall(file.Stmts[0]); call != nil {
		taken, err := r.takeOptions(&line, call)
		if err != nil {
			return plan.Line{}, err
		}
		if len(taken) > 0 {
			line.Script = without(line.Text, taken)
			if file, err = r.parse(line.Script); err != nil {
				return plan.Line{}, err
			}
		}
	}
	if !r.standsAlone(file) {
		return plan.Line{}, errScript
	}
	r.describe(&line, file)
	if edited, warning := keepContainers(line.Script, file); warning != nil {
		line.Script, r.Warnings = edited, append(r.Warnings, plan.Problem{Number: number, Err: warning})
		if file, err = r.parse(edited); err != nil {
			return plan.Line{}, err
		}
	}
	if edited := r.insertExec(line.Script, file); edited != line.Script {
		line.Script = edited
	} else if !r.shell.POSIX {
		if edited = keepStatus(line.Script, file); edited != line.Script {
			line.Script, line.HistoryText = edited, line.Script
		}
	}
	return line, r.placeContainers(&line)
}

// describe fills in what the line runs, and warns of what it may not mean.
func (r *reader) describe(line *plan.Line, file *syntax.File) {
	warn := func(message string) {
		r.Warnings = append(r.Warnings, plan.Problem{Number: line.Number, Err: errors.New(message)})
	}
	line.Name = nameOf(file)
	r.checkVariables(line, file)
	line.Chore = strings.Contains(line.Text, "mkdir") && len(line.Flags) == 0 && onlyCalls(file, "mkdir", "test", "[")
	for node := range syntax.Preorder(file) {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 {
			words := r.knownWords(line.Script, call)
			if command := shell.Unwrap(words); path.Base(command[0]) == "vramrun" {
				warn("a vramrun that does not start the line can only divide what the line has booked")
			}
			if shell.RoleOf(words) == shell.Work {
				line.Commands = append(line.Commands, r.withEngine(call, words))
			}
		}
	}
	if len(line.Commands) > 0 && slices.ContainsFunc(file.Stmts, hasLoop) {
		warn("a loop on one line stays one job; for a job for each turn, put its `done` on a line of its own")
	}
}

// knownWords leaves as it was written a word that only the shell can work out.
func (r *reader) knownWords(code string, call *syntax.CallExpr) []string {
	words := wordsOf(call, r.shell.Lookup)
	for i, word := range words {
		if strings.Contains(word, unknown) {
			words[i] = code[call.Args[i].Pos().Offset():call.Args[i].End().Offset()]
		}
	}
	return words
}

// checkVariables warns of a line that reads what an earlier one sets, as with `A=1; x` and then `y $A`.
func (r *reader) checkVariables(line *plan.Line, file *syntax.File) {
	if call, simple := file.Stmts[0].Cmd.(*syntax.CallExpr); simple && len(file.Stmts) == 1 && len(call.Args) > 0 && len(r.setAt) == 0 {
		return // most lists have only such lines
	}
	read, written := shell.Reads(file), shell.Writes(file)
	for _, name := range read {
		if at := r.setAt[name]; at > 0 && !slices.Contains(written, name) {
			err := fmt.Errorf("$%s does not have the value from line %d, since each line of a list has a shell of its own", name, at)
			r.Warnings = append(r.Warnings, plan.Problem{Number: line.Number, Err: voice.WithHint(err,
				"put the line `%s=${%[1]s-}` at the top, and the file is read as a script", name)})
		}
	}
	for _, name := range written {
		if name != poolVariable {
			r.setAt[name] = cmp.Or(r.setAt[name], line.Number)
		}
	}
}

// hasLoop finds a for loop that would make the file a script if it had newlines.
func hasLoop(stmt *syntax.Stmt) bool {
	if chain, ok := stmt.Cmd.(*syntax.BinaryCmd); ok {
		return chain.Op == syntax.AndStmt && (hasLoop(chain.X) || hasLoop(chain.Y))
	}
	_, loops := stmt.Cmd.(*syntax.ForClause)
	return loops
}

// parse takes text that is no whole command for a part of a script.
func (r *reader) parse(source string) (*syntax.File, error) {
	file, err := r.tryParse(source)
	mistake, mistaken := errors.AsType[syntax.ParseError](err)
	switch foreign, isForeign := errors.AsType[syntax.LangError](err); {
	case mistaken && !r.shell.POSIX:
		return nil, errScript
	case mistaken:
		return nil, fmt.Errorf("shell syntax: %s", mistake.Text)
	case isForeign:
		return nil, fmt.Errorf("shell syntax: %s cannot be used in this machine's shell", foreign.Feature)
	case err != nil:
		return nil, fmt.Errorf("shell syntax: %w", err)
	case len(file.Stmts) == 0:
		return nil, errNoCommand
	}
	return file, nil
}

func (r *reader) tryParse(source string) (*syntax.File, error) { return shell.Parse(r.parser, source) }

// endOf is where the commands end, and blanks or a comment may begin.
func endOf(file *syntax.File, source string) int {
	end := min(int(file.Stmts[len(file.Stmts)-1].End().Offset()), len(source))
	// Should the parser ever be wrong about the place, nothing is lost.
	if rest := strings.TrimSpace(strings.ReplaceAll(source[end:], "\\\n", "")); rest != "" && rest[0] != '#' {
		return len(source)
	}
	return end
}

// leadingCall is the simple command that a statement begins with, or nil.
func leadingCall(stmt *syntax.Stmt) *syntax.CallExpr {
	switch command := stmt.Cmd.(type) {
	case *syntax.CallExpr:
		return command
	case *syntax.BinaryCmd:
		return leadingCall(command.X)
	default:
		return nil
	}
}

// takeOptions gives the line its options and variables, and returns the words that they came from, in order.
func (r *reader) takeOptions(line *plan.Line, call *syntax.CallExpr) (taken []syntax.Node, err error) {
	words := wordsOf(call, r.shell.Lookup)
	wrapped := len(words) > 0 && path.Base(words[0]) == "vramrun"
	take := func(node syntax.Node, name, value string) {
		if name == poolVariable || wrapped && strings.HasPrefix(name, "VRAMRUN_") {
			taken, line.Variables = append(taken, node), append(line.Variables, name+"="+value)
		}
	}
	for _, assign := range call.Assigns {
		if assign.Name != nil && len(words) > 0 {
			take(assign, assign.Name.Value, valueOf(assign.Value, r.shell.Lookup))
		}
	}
	if wrapped {
		var count int
		if line.Flags, count, err = cli.LeadingFlags(words[1:]); err != nil {
			return nil, err
		}
		for _, word := range call.Args[:1+count] {
			taken = append(taken, word)
		}
		next := 1 + count
		for ; next < len(words) && strings.Index(words[next], "=") > 0; next++ {
			if name, value, _ := strings.Cut(words[next], "="); name == poolVariable {
				take(call.Args[next], name, value)
			}
		}
		if next == len(words) {
			return nil, errNoCommand
		}
	}
	for _, node := range taken {
		if r.hasUnknownValue(node) {
			return nil, errScript
		}
	}
	return taken, nil
}

func (r *reader) hasUnknownValue(node syntax.Node) bool {
	word, _ := node.(*syntax.Word)
	if assign, ok := node.(*syntax.Assign); ok {
		word = assign.Value
	}
	return strings.Contains(valueOf(word, r.shell.Lookup), unknown)
}

// without cuts words out of text, and leaves whatever stands between them, such as a redirection.
func without(text string, words []syntax.Node) string {
	var rest strings.Builder
	from := 0
	for _, word := range words {
		rest.WriteString(text[min(from, int(word.Pos().Offset())):word.Pos().Offset()])
		from = int(word.End().Offset())
		for from < len(text) && (text[from] == ' ' || text[from] == '\t') {
			from++
		}
	}
	script := rest.String() + text[from:]
	for {
		trimmed := strings.TrimPrefix(strings.TrimLeft(script, " \t"), "\\\n")
		if trimmed == script {
			return script
		}
		script = trimmed
	}
}

// nameOf names the first command that runs a script, or else the first that does more than prepare.
func nameOf(file *syntax.File) string {
	var first, main string
	for node := range syntax.Preorder(file) {
		call, ok := node.(*syntax.CallExpr)
		if !ok || len(call.Args) == 0 {
			continue
		}
		// What a variable holds may be a secret, and the name is public.
		words := wordsOf(call, func(string) (string, bool) { return "", false })
		for i, word := range words {
			if strings.Contains(path.Base(word), unknown) {
				words[i] = ""
			}
		}
		if words[0] == "" {
			continue
		}
		name := cli.DefaultName(words)
		if name != cli.DefaultName(words[:1]) {
			return name
		}
		first = cmp.Or(first, name)
		if !shell.ChangesShell(words) && !slices.Contains([]string{"echo", "mkdir", "sleep", "date"}, name) {
			main = cmp.Or(main, name)
		}
	}
	if name := cmp.Or(main, first); strings.TrimSpace(name) != "" {
		return name
	}
	return "sh"
}
