package script

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path"
	"slices"
	"strings"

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
	if stmt.Background || stmt.Negated || r.roleOf(first) != shell.Work || shell.Among(" eval source . exec ", nameOf(first)) {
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
	if t.why == "" && len(t.writes) > 0 {
		f := &flow{rewriter: r, turns: stmts, writes: t.writes}
		f.list(stmts, names{})
		if f.list(r.file.Stmts, names{}); f.carried != "" {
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

const usesAmpersand = "use &"

// turn finds what keeps turns in order, apart from their variables.
type turn struct {
	*rewriter
	// varying are the variables that differ between turns, and writes those that outlast one.
	varying, writes, locals, calling names
	neighbours, afterWork            bool
	// loops and calls are those that the walk is inside.
	loops, calls int
	why          string
}

func (r *rewriter) newTurn(varying ...string) *turn {
	t := &turn{rewriter: r, varying: names{}, writes: names{}, locals: names{}, calling: names{}}
	t.varying.add(varying...)
	return t
}

func (t *turn) varies(node syntax.Node) bool {
	for call := range shell.NodesOf[*syntax.CallExpr](node) {
		if shell.AnyAmong(" mktemp uuidgen ", shell.Literals(call)) {
			return true
		}
	}
	return t.varying.first(shell.Reads(node)) != ""
}

func (t *turn) walk(root syntax.Node, inSubshell bool) {
	if !inSubshell {
		for decl := range shell.NodesOf[*syntax.DeclClause](root) {
			if t.calls > 0 && shell.Among(" local declare typeset ", decl.Variant.Value) {
				t.locals.add(shell.Writes(decl)...)
			}
		}
		t.writes.add(slices.DeleteFunc(shell.Writes(root), func(name string) bool { return t.calls > 0 && t.locals[name] })...)
	}
	syntax.Walk(root, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Subshell, *syntax.CmdSubst:
			if !inSubshell {
				t.walk(node, true)
				return false
			}
		case *syntax.ForClause, *syntax.WhileClause:
			if node != root {
				t.loops++
				t.walk(node, inSubshell)
				t.loops--
				return false
			}
		case *syntax.WordIter:
			t.varying[node.Name.Value] = t.varies(node)
		case *syntax.Assign:
			if node.Name != nil && t.varies(node) {
				t.varying.add(node.Name.Value)
			}
		case *syntax.Stmt:
			t.statement(node, inSubshell)
		}
		return t.why == ""
	})
}

func (t *turn) statement(stmt *syntax.Stmt, inSubshell bool) {
	words, name := wordsOf(stmt), nameOf(stmt)
	for _, redirect := range stmt.Redirs {
		if writesFile(redirect) && !t.varies(redirect.Word) && (!t.neighbours || t.calls > 0) {
			t.why = "write one file"
		}
	}
	switch role := t.roleOf(stmt); {
	case stmt.Background:
		t.why = usesAmpersand
	case words == nil:
	case t.functions[name] != nil && !t.calling[name]:
		saved, positional := maps.Clone(t.varying), strings.Fields("1 2 3 4 5 6 7 8 9 @ *")
		for _, parameter := range positional {
			t.varying[parameter] = t.varies(stmt.Cmd) || t.neighbours && t.calls == 0
		}
		t.calling[name], t.calls = true, t.calls+1
		t.walk(t.functions[name], inSubshell)
		t.calling[name], t.calls = false, t.calls-1
		for _, parameter := range positional {
			t.varying[parameter] = saved[parameter]
		}
	case !inSubshell && t.staysInShell(words):
		t.why = "use " + name
	case role == shell.Work:
		t.afterWork = true
	case !t.neighbours || t.calls > 0:
		// What a turn takes from a fixed place after its job, every job has written there.
		args := stmt.Cmd.(*syntax.CallExpr).Args
		for _, at := range filesOf(words, t.afterWork) {
			if !t.varies(args[at]) {
				t.why = "share one file"
			}
		}
	}
}

// staysInShell is true of a command that a subshell would change the meaning of.
func (t *turn) staysInShell(words []string) bool {
	switch name := words[0]; name {
	case "break":
		return t.loops == 0 || len(words) > 1
	case "continue":
		return len(words) > 1
	case "return", "shift":
		return t.calls == 0
	case "exit":
		return len(words) == 1 || words[1] == "0"
	case "read", "mapfile":
		return t.loops == 0 && !strings.Contains(t.text, "<<<") // it would take the loop's input
	case "eval":
		return len(words) > 1 && words[1] != "" && (shell.IsAssignment(words[1]) && len(words) == 2 || shell.ChangesShell(append(strings.Fields(words[1]), "")))
	case "exec":
		return true
	default:
		// A name that is no program may be a function from another file.
		if _, err := exec.LookPath(name); err != nil && shell.RoleOf(words) == shell.Work && shell.ProgramOf(words) == name && !strings.HasPrefix(name, "python") {
			return name != "" && name != "vramrun" && t.sources()
		}
		return shell.ChangesShell(words)
	}
}

func (r *rewriter) sources() bool {
	return slices.ContainsFunc(slices.Collect(shell.NodesOf[*syntax.Stmt](r.file)), func(stmt *syntax.Stmt) bool { return shell.Among(" source . ", nameOf(stmt)) })
}

// filesOf gives the places of the files that housekeeping replaces or removes, and with reads also of those that it takes.
func filesOf(words []string, reads bool) (places []int) {
	for i := 1; i < len(words); i++ {
		if !strings.HasPrefix(words[i], "-") {
			places = append(places, i)
		}
	}
	switch name := path.Base(words[0]); {
	case shell.Among(" rm rmdir mv tee ", name), reads && shell.Among(" cp rsync cat ", name):
		return places
	case shell.Among(" cp ln rsync ", name), shell.Among(" sed yq perl ", name) && shell.RoleOf(words) == shell.Writer, reads && len(places) > 1 && shell.Among(" grep tail awk jq ", name):
		return places[max(0, len(places)-1):]
	}
	return nil
}
