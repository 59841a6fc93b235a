package jobsfile

import (
	"errors"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/shell"
)

// errScript means that a line can't run in a shell of its own, so the file is a script and no list.
var errScript = errors.New("the line depends on others")

// standsAlone reports whether a line does what it says in a shell of its own, with a booking of its own.
func (r *reader) standsAlone(file *syntax.File) bool {
	return !endsInBackground(file.Stmts) && !r.onlySetsUp(file.Stmts) && !r.setsPoolLate(file)
}

func endsInBackground(stmts []*syntax.Stmt) bool {
	if len(stmts) == 0 {
		return false
	}
	last := stmts[len(stmts)-1]
	if last.Background {
		return true
	}
	switch command := last.Cmd.(type) {
	case *syntax.IfClause:
		return endsInBackground(command.Then) || command.Else != nil && endsInBackground([]*syntax.Stmt{{Cmd: command.Else}})
	case *syntax.WhileClause:
		return endsInBackground(command.Do)
	case *syntax.Subshell:
		return endsInBackground(command.Stmts)
	case *syntax.Block:
		return endsInBackground(command.Stmts)
	case *syntax.ForClause:
		return endsInBackground(command.Do)
	case *syntax.BinaryCmd:
		return endsInBackground([]*syntax.Stmt{command.Y})
	default:
		// Saving the PID, or a pause before the next launch, waits for nothing.
		return calls(last, "disown") || calls(last, "echo", "printf", "sleep") && endsInBackground(stmts[:len(stmts)-1])
	}
}

func calls(stmt *syntax.Stmt, programs ...string) bool {
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	return ok && len(call.Args) > 0 && slices.Contains(programs, call.Args[0].Lit())
}

// onlySetsUp reports whether the statements end in a change to the shell, with nothing before it but a mkdir or a test.
func (r *reader) onlySetsUp(stmts []*syntax.Stmt) bool {
	return r.changesShell(stmts[len(stmts)-1]) &&
		!slices.ContainsFunc(stmts, func(stmt *syntax.Stmt) bool { return !r.changesShell(stmt) && !leadsUp(stmt) })
}

// leadsUp is true of what is no job when a cd or the like follows it.
func leadsUp(stmt *syntax.Stmt) bool {
	if chain, ok := stmt.Cmd.(*syntax.BinaryCmd); ok {
		return leadsUp(chain.X) && leadsUp(chain.Y)
	}
	_, tests := stmt.Cmd.(*syntax.TestClause)
	return tests || calls(stmt, "mkdir", "test", "[")
}

func (r *reader) changesShell(stmt *syntax.Stmt) bool {
	switch command := stmt.Cmd.(type) {
	case *syntax.DeclClause, *syntax.FuncDecl:
		return true
	case *syntax.Block:
		return len(command.Stmts) > 0 && r.onlySetsUp(command.Stmts)
	case *syntax.BinaryCmd:
		return command.Op == syntax.OrStmt && r.changesShell(command.X) || command.Op != syntax.OrStmt && r.onlySetsUp([]*syntax.Stmt{command.X, command.Y})
	case *syntax.CallExpr:
		return len(command.Args) == 0 || shell.ChangesShell(wordsOf(command, r.shell.Lookup))
	default:
		return false
	}
}

// onlyCalls reports whether nothing under the node runs, apart from these programs and [[ ]].
func onlyCalls(root syntax.Node, programs ...string) bool {
	for node := range syntax.Preorder(root) {
		if call, ok := node.(*syntax.CallExpr); ok && (len(call.Args) == 0 || !slices.Contains(programs, call.Args[0].Lit())) {
			return false
		}
	}
	return true
}

// setsPoolLate finds GPUs that are named anywhere but at the start of the line, and not worked out from its booking.
func (r *reader) setsPoolLate(file *syntax.File) bool {
	namesGPUs := func(word *syntax.Word, prefix string) bool {
		value, found := strings.CutPrefix(valueOf(word, func(name string) (string, bool) {
			value, set := r.shell.Lookup(name)
			return value, set && name != poolVariable && !strings.HasPrefix(name, "VRAMRUN_")
		}), prefix)
		return found && value != "" && value != "-1" && !strings.Contains(value, unknown)
	}
	for node := range syntax.Preorder(file) {
		switch node := node.(type) {
		case *syntax.Assign:
			if node.Name != nil && node.Name.Value == poolVariable && namesGPUs(node.Value, "") {
				return true
			}
		case *syntax.CallExpr:
			isEnv := func(word *syntax.Word) bool { return word.Lit() == "env" || strings.HasSuffix(word.Lit(), "/env") }
			if len(node.Args) > 1 && (isEnv(node.Args[0]) || isEnv(node.Args[1]) && calls(&syntax.Stmt{Cmd: node}, "nohup", "nice", "exec")) &&
				slices.ContainsFunc(node.Args, func(word *syntax.Word) bool { return namesGPUs(word, poolVariable+"=") }) {
				return true
			}
		}
	}
	return false
}
