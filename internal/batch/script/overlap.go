package script

import (
	"errors"
	"fmt"
	"slices"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/shell"
)

// Under --parallel a turn runs in the background, in a subshell. So it must leave nothing in the shell that is read later.

// turnsOverlap reports whether a loop's turns are to run side by side.
func (r *rewriter) turnsOverlap(loop *syntax.Stmt, body []*syntax.Stmt, c context) bool {
	block := &syntax.Block{Stmts: body}
	if clause, ok := loop.Cmd.(*syntax.ForClause); ok && (clause.Select || clause.Braces) || c.capture != "" || c.tested || !r.hasRole(block, shell.Work) {
		return false
	}
	t := r.newTurn(loopNames(loop)...)
	if clause, ok := loop.Cmd.(*syntax.WhileClause); ok && (len(clause.Cond) != 1 || nameOf(clause.Cond[0]) != "read") && len(t.varying) == 0 {
		return false // it waits for something, or tries again
	}
	t.walk(block, false)
	return r.mayOverlap(t, c, loop)
}

// neighbours counts the leading statements that are to run side by side, with any echo between them.
func (r *rewriter) neighbours(stmts []*syntax.Stmt, c context) (n int) {
	program := r.programOf(stmts[0])
	// The commands of one turn are stages, as in `main.py --train $x` and `main.py --test $x`.
	isTurn := len(c.loops) > 0 || c.takesArguments
	if program == "" || isTurn || c.capture != "" || c.tested || r.hinted && !r.Parallel {
		return 0
	}
	var commands []*syntax.Stmt
	for i, stmt := range stmts {
		readsStatus := i+1 < len(stmts) && shell.AnyAmong(" ? PIPESTATUS ", shell.Reads(stmts[i+1]))
		if r.programOf(stmt) == program && !readsStatus {
			commands, n = append(commands, stmt), i+1
		} else if r.kindOf(stmt, c) != prints || stmt.Background || shell.Has[*syntax.CmdSubst](stmt) {
			break
		}
	}
	if len(commands) < 2 {
		return 0
	}
	t := r.newTurn()
	t.neighbours = true
	for _, stmt := range commands {
		t.walk(stmt, false)
	}
	if !r.mayOverlap(t, c, commands...) {
		return 0
	}
	return n
}

// programOf names the work that a statement begins with, or is "".
func (r *rewriter) programOf(stmt *syntax.Stmt) string {
	first := shell.Stages(stmt)[0]
	if stmt.Background || stmt.Negated || r.roleOf(first) != shell.Work || loadsCode(first) || nameOf(first) == "exec" {
		return ""
	}
	// A word that only the shell can work out counts by its text.
	words := wordsOf(first)
	for i, word := range first.Cmd.(*syntax.CallExpr).Args {
		if words[i] == "" {
			words[i] = shell.Cut(r.text, word) + ".py"
		}
	}
	return shell.ProgramOf(words)
}

// mayOverlap also tells the user: once that --parallel could help, or why it does not.
func (r *rewriter) mayOverlap(t *turn, c context, stmts ...*syntax.Stmt) bool {
	if c.sharesFile {
		t.why = "write one file"
	}
	if t.why == "" && len(t.writes) > 0 {
		f := &flow{rewriter: r, turns: stmts, writes: t.writes}
		f.list(stmts, names{})
		f.list(r.file.Stmts, names{})
		if f.carried != "" {
			t.why = "carry $" + f.carried
		}
	}
	line := int(stmts[0].Pos().Line())
	switch {
	case r.Serial:
		return false
	case r.Parallel && t.why != "" && c.main && t.why != usesAmpersand:
		r.Host.Warn(plan.Problem{Number: line, Err: errors.New("these stay in order, since they " + t.why)})
	case !r.Parallel && t.why == "" && c.main && !r.hinted:
		r.hinted = true
		r.Host.Suggest(line)
	}
	return r.Parallel && t.why == ""
}

func (r *rewriter) overlapTurns(loop *syntax.Stmt, body []*syntax.Stmt, c context) {
	var do, done syntax.Pos
	switch cmd := loop.Cmd.(type) {
	case *syntax.ForClause:
		do, done = cmd.DoPos, cmd.DonePos
	case *syntax.WhileClause:
		do, done = cmd.DoPos, cmd.DonePos
	}
	s := r.newSite(loop, turns, c)
	r.edits.Insert(shell.StartOf(loop.Cmd), " {"+beginTurns)
	r.edits.Insert(int(do.Offset())+len("do"), " "+r.beginTurn(s)+"for __vr_once in 1; do") // for continue
	r.list(body, c)
	r.edits.Insert(int(done.Offset()), "done; "+r.endTurn(s)+"; ")
	r.edits.Insert(shell.EndOf(loop.Cmd), "; "+joinTurns+"; }")
}

func (r *rewriter) overlapNeighbours(stmts []*syntax.Stmt, c context) {
	s := r.newSite(stmts[0], turns, c)
	r.edits.Insert(shell.StartOf(stmts[0]), beginTurns)
	for _, stmt := range stmts {
		if r.programOf(stmt) == "" {
			r.statement(stmt, c)
			continue
		}
		r.edits.Insert(shell.StartOf(stmt), r.beginTurn(s))
		r.statement(stmt, c)
		r.edits.Insert(shell.EndOf(stmt), "; "+r.endTurn(s))
	}
	r.edits.Insert(shell.EndOf(stmts[len(stmts)-1]), "; "+joinTurns)
}

const (
	beginTurns = " { __vr_turns=() __vr_left=; } 2>/dev/null; "
	joinTurns  = "{ __vr_join && :; } 2>/dev/null"
)

func (r *rewriter) beginTurn(s *site) string { return "{ " + r.opening(s, "") }

// endTurn has a turn that reaches its end exit with 0, so that any other status means that it has left the script.
func (r *rewriter) endTurn(s *site) string {
	return fmt.Sprintf("%s; { exit 0; } 2>/dev/null; } & { __vr_turn %d || __vr_join; } 2>/dev/null", r.closing(s, ""), s.number)
}

type names map[string]bool

func (n names) add(list ...string) {
	for _, name := range list {
		n[name] = true
	}
}

func (n names) first(list []string) string {
	if at := slices.IndexFunc(list, func(name string) bool { return n[name] }); at >= 0 {
		return list[at]
	}
	return ""
}
