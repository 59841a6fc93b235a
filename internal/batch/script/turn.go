package script

import (
	"cmp"
	"maps"
	"os/exec"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/shell"
)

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
		case *syntax.ParamExp, *syntax.ArithmExp:
			if slices.Contains(t.own, "RANDOM") && slices.Contains(shell.Reads(node), "RANDOM") {
				t.why = "carry $RANDOM"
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
	called, body := name, t.functions[name]
	if body == nil {
		called, body = t.scriptIn(words)
	}
	switch role := t.roleOf(stmt); {
	case stmt.Background && !inSubshell:
		t.why = usesAmpersand
	case words == nil:
	case body != nil && !t.calling[called]:
		saved, positional := maps.Clone(t.varying), strings.Fields("1 2 3 4 5 6 7 8 9 @ *")
		for _, parameter := range positional {
			t.varying[parameter] = t.varies(stmt.Cmd) || t.neighbours && t.calls == 0
		}
		t.calling[called], t.calls = true, t.calls+1
		t.walk(body, inSubshell || called != name)
		t.calling[called], t.calls = false, t.calls-1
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

// scriptIn is the shell script that the words run, if they name one that is there already.
func (t *turn) scriptIn(words []string) (key string, body *syntax.Stmt) {
	if words = shell.Unwrap(words); len(words) > 1 && shell.Among(shells, words[0]) {
		words = words[1:]
	}
	if len(words) == 0 || path.Ext(words[0]) != ".sh" {
		return "", nil
	}
	text := cmp.Or(readScript(words[0]), readScript(path.Join(path.Dir(t.Path), words[0])))
	file, err := shell.Parse(syntax.NewParser(), text)
	if err != nil || text == "" {
		return "", nil
	}
	return " " + words[0], &syntax.Stmt{Cmd: &syntax.Block{Stmts: file.Stmts}}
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
	case shell.Among(" cp ln rsync ", name),
		shell.Among(" sed yq perl ", name) && shell.RoleOf(words) == shell.Writer,
		reads && len(places) > 1 && shell.Among(" grep tail awk jq ", name):
		return places[max(0, len(places)-1):]
	}
	return nil
}
