package script

import (
	"cmp"
	"maps"
	"slices"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/shell"
)

// flow finds a variable that may be read after a turn has set it, and before anything else has.
type flow struct {
	*rewriter
	// turns is a loop, or neighbouring commands, and writes are the variables that those set.
	turns   []*syntax.Stmt
	writes  names
	calling []string
	carried string
}

// list takes the variables whose values are an earlier turn's, and updates them.
func (f *flow) list(stmts []*syntax.Stmt, stale names) {
	for _, stmt := range stmts {
		isTurn := slices.Contains(f.turns, stmt)
		if isTurn {
			maps.Copy(stale, f.writes)
		}
		f.statement(stmt, stale)
		if isTurn {
			maps.Copy(stale, f.writes)
		}
	}
}

// branches takes lists of which one runs.
func (f *flow) branches(stale names, lists ...[]*syntax.Stmt) {
	before := maps.Clone(stale)
	clear(stale)
	for _, stmts := range lists {
		after := maps.Clone(before)
		f.list(stmts, after)
		maps.Copy(stale, after)
	}
}

func (f *flow) read(stale names, variables ...string) {
	f.carried = cmp.Or(f.carried, stale.first(variables))
}

func (f *flow) statement(stmt *syntax.Stmt, stale names) {
	for _, redirect := range stmt.Redirs {
		f.read(stale, shell.Reads(redirect)...)
	}
	switch cmd := stmt.Cmd.(type) {
	case nil, *syntax.FuncDecl:
	case *syntax.Block:
		f.list(cmd.Stmts, stale)
	case *syntax.Subshell:
		f.list(cmd.Stmts, maps.Clone(stale))
	case *syntax.BinaryCmd:
		f.list([]*syntax.Stmt{cmd.X}, stale)
		f.branches(stale, nil, []*syntax.Stmt{cmd.Y})
	case *syntax.IfClause:
		var otherwise []*syntax.Stmt
		f.list(cmd.Cond, stale)
		if cmd.Else != nil {
			otherwise = []*syntax.Stmt{{Cmd: cmd.Else}}
		} else if len(cmd.Cond) == 0 {
			otherwise = cmd.Then
		}
		f.branches(stale, cmd.Then, otherwise)
	case *syntax.CaseClause:
		f.read(stale, shell.Reads(cmd.Word)...)
		lists := [][]*syntax.Stmt{nil}
		for _, item := range cmd.Items {
			lists = append(lists, item.Stmts)
			if item.Patterns[0].Lit() == "*" {
				lists[0] = item.Stmts
			}
		}
		f.branches(stale, lists...)
	case *syntax.ForClause:
		// A counter that the loop's own head sets is not an earlier turn's, unless the body sets it too.
		own := shell.Writes(cmd.Loop)
		if slices.Contains(f.turns, stmt) && shell.Has[*syntax.CStyleLoop](cmd.Loop) {
			f.read(stale, own...)
		}
		maps.DeleteFunc(stale, func(name string, _ bool) bool { return slices.Contains(own, name) })
		f.read(stale, shell.Reads(cmd.Loop)...)
		f.branches(stale, nil, slices.Concat(cmd.Do, cmd.Do))
	case *syntax.WhileClause:
		f.list(cmd.Cond, stale)
		f.branches(stale, nil, slices.Concat(cmd.Do, cmd.Cond, cmd.Do))
	default:
		f.read(stale, shell.Reads(cmd)...)
		for inner := range shell.NodesOf[*syntax.Stmt](stmt) {
			if name := nameOf(inner); f.functions[name] != nil && !slices.Contains(f.calling, name) {
				f.calling = append(f.calling, name)
				f.list([]*syntax.Stmt{f.functions[name]}, stale)
				f.calling = f.calling[:len(f.calling)-1]
			} else if f.roleOf(inner) == shell.Work {
				f.read(stale, f.exported()...)
			}
		}
		for _, name := range shell.Writes(cmd) {
			delete(stale, name)
		}
	}
}

// exported are the variables that every program reads.
func (f *flow) exported() (exported []string) {
	for decl := range shell.NodesOf[*syntax.DeclClause](f.file) {
		if decl.Variant.Value == "export" || slices.ContainsFunc(decl.Args, func(arg *syntax.Assign) bool { return arg.Value != nil && arg.Value.Lit() == "-x" }) {
			exported = append(exported, shell.Writes(decl)...)
		}
	}
	return append(exported, "PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
}
