package jobsfile

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/shell"
)

// keepStatus has each pipeline into tee end with its program's status. With pipefail, a `yes` that feeds the program would fail it.
func keepStatus(code string, file *syntax.File) string {
	if !strings.Contains(code, "tee") || strings.Contains(code, "PIPESTATUS") {
		return code
	}
	var changes shell.Edits
	var visit func(syntax.Node) bool
	visit = func(node syntax.Node) bool {
		// After a backslash in backquotes, the parser's offsets are not the text's.
		if inner, ok := node.(*syntax.CmdSubst); ok && inner.Backquotes {
			return !strings.Contains(shell.Cut(code, inner), `\`)
		}
		stmt, ok := node.(*syntax.Stmt)
		if !ok {
			return true
		}
		stages := shell.Stages(stmt)
		tee := slices.IndexFunc(stages, isTee)
		if tee <= 0 {
			return true
		}
		program := tee - 1
		for program > 0 && !hasWork(stages[program]) {
			program--
		}
		status := fmt.Sprintf("PIPESTATUS[%d]", program)
		failed := status
		if tee < len(stages)-1 {
			failed += " && " + status + " != 141" // something after the tee, such as head, has had enough
		}
		if stmt.Negated {
			changes.Insert(shell.StartOf(stmt)+len("!"), " { ")
		} else {
			changes.Insert(shell.StartOf(stmt), "{ ")
		}
		for _, stage := range stages {
			syntax.Walk(stage, visit)
		}
		changes.Insert(shell.EndOf(stmt), fmt.Sprintf("; (exit $((%s ? %s : $?))); }", failed, status))
		return false
	}
	syntax.Walk(file, visit)
	return changes.Apply(code)
}

func isTee(stmt *syntax.Stmt) bool {
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	return ok && len(call.Args) > 0 && path.Base(shell.Unwrap(shell.Literals(call))[0]) == "tee"
}

func hasWork(root syntax.Node) bool {
	for call := range shell.NodesOf[*syntax.CallExpr](root) {
		if shell.RoleOf(shell.Literals(call)) == shell.Work {
			return true
		}
	}
	return false
}
