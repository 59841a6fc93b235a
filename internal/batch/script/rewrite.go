package script

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/shell"
	"vramrun/internal/voice"
)

// rewriter puts the hooks into a text. It only adds to lines, so bash's messages keep their line numbers.
type rewriter struct {
	*Session
	edits shell.Edits
	text  string
	file  *syntax.File
	// source is the variable that stands for BASH_SOURCE, or "".
	source                     string
	readsPipeStatus, readsLast bool
	// indices are the variables that are used in an array's brackets.
	indices []string
}

// rewrite takes the name of the text's file, or "" if it has none.
func (s *Session) rewrite(text, name string, c context) (string, error) {
	file, err := shell.Parse(syntax.NewParser(), text)
	if err != nil {
		return "", err
	}
	for function := range shell.NodesOf[*syntax.FuncDecl](file) {
		if function.Name == nil {
			return "", fmt.Errorf("line %d: a function needs a name", function.Pos().Line())
		}
	}
	reads := shell.Reads(file)
	r := &rewriter{Session: s, text: text, file: file, readsPipeStatus: slices.Contains(reads, "PIPESTATUS"), readsLast: slices.Contains(reads, "_")}
	if name != "" && slices.Contains(reads, "BASH_SOURCE") {
		r.source = "__vr_source_" + digest(name)
		r.edits.Insert(0, "export "+r.source+"="+voice.ShellWord(name)+"; ")
	}
	r.learn()
	r.list(file.Stmts, c)
	r.rename(&r.edits, file, 0)
	return r.edits.Apply(text), nil
}

// learn notes the names that the text gives meaning to.
func (r *rewriter) learn() {
	r.setsLimits = r.setsLimits || strings.Contains(r.text, "ulimit")
	r.own = append(r.own, shell.Writes(r.file)...)
	for node := range syntax.Preorder(r.file) {
		switch node := node.(type) {
		case *syntax.FuncDecl:
			r.functions[node.Name.Value] = node.Body
			r.definitions["BASH_FUNC_"+node.Name.Value+"%%"] = "() { " + shell.Cut(r.text, node.Body) + "\n}"
		case *syntax.Assign:
			if node.Name != nil {
				r.own = append(r.own, node.Name.Value)
			}
		case *syntax.ParamExp:
			if node.Index != nil {
				r.indices = append(r.indices, shell.Reads(&syntax.ArithmExp{X: node.Index})...)
			}
		}
	}
	slices.Sort(r.own)
	r.own = slices.Compact(r.own)
}

// rename replaces the variables that the hooks would spoil. The edits are for a text that begins at this offset.
func (r *rewriter) rename(edits *shell.Edits, root syntax.Node, offset int) {
	for param := range shell.NodesOf[*syntax.ParamExp](root) {
		if param.Param == nil {
			continue
		}
		from, to, index := shell.StartOf(param.Param), shell.EndOf(param.Param), ""
		if param.Index != nil {
			index = shell.Cut(r.text, param.Index)
		}
		switch name := shell.Cut(r.text, param.Param); {
		case name == "PIPESTATUS":
			edits.Splice(from-offset, to-offset, "__vr_pipe")
		case name == "BASH_SOURCE" && r.source != "" && (index == "" || index == "0"):
			edits.Splice(from-offset, to-offset, r.source)
		case index == "" || index == "@" || index == "*" || param.Length || param.Excl:
		// The script runs under bash -c, whose call stack has no frame for it.
		case name == "BASH_SOURCE":
			edits.Splice(from-offset, shell.EndOf(param.Index)+len("]")-offset, "0")
		case name == "FUNCNAME" && shell.EndOf(param) == shell.EndOf(param.Index)+len("]}"):
			edits.Insert(shell.EndOf(param)-len("}")-offset, "-main")
		}
	}
}

func (r *rewriter) newSite(node syntax.Node, k kind, c context) *site {
	s := &site{context: c, number: len(r.sites), line: int(node.Pos().Line()), kind: k}
	r.sites = append(r.sites, s)
	return s
}

func (r *rewriter) list(stmts []*syntax.Stmt, c context) {
	for len(stmts) > 0 {
		if n := r.neighbours(stmts, c); n > 1 {
			r.overlapNeighbours(stmts[:n], c)
			stmts = stmts[n:]
			continue
		}
		r.statement(stmts[0], c)
		stmts = stmts[1:]
	}
}

func (r *rewriter) statement(stmt *syntax.Stmt, c context) {
	if r.Preview {
		r.disarm(stmt, c)
	}
	if isShellHook(stmt) {
		return
	}
	k, start := r.kindOf(stmt, c), shell.StartOf(stmt)
	if stmt.Negated {
		start, c.tested = start+len("!"), true
	}
	if k == plain && !stmt.Background {
		r.inside(stmt, c, nil)
		r.keepValue(stmt, c)
		return
	}
	s := r.newSite(stmt, cmp.Or(k, opens), c)
	r.describe(s, stmt)
	s.background, s.awaited = stmt.Background, stmt.Background && r.isAwaited(stmt)
	s.last = s.kind == acts && wordsOf(stmt) != nil && !stmt.Negated && (stmt.Background || nameOf(stmt) == "exec")
	c.sharesFile = c.sharesFile || s.appends || s.replaces
	copies, effects := r.copies(s, stmt)
	r.edits.Insert(start, " "+r.opening(s, copies))
	for i, stage := range shell.Stages(stmt) {
		r.prefix(stage, i, s)
		r.inside(stage, c, s)
	}
	r.edits.Insert(shell.EndOf(stmt), "; "+r.closing(s, effects))
	if stmt.Background {
		r.edits.Insert(int(stmt.Semicolon.Offset())+len("&"), fmt.Sprintf(" { __vr_tell fork %d \"$!\"; } 2>/dev/null;", s.number))
	}
}

// opening and closing go around a site's statement. `&& :` keeps a status from counting twice for set -e and traps.
func (r *rewriter) opening(s *site, copies string) string {
	last, resume, onlyPrints := "", "", ""
	if r.readsLast {
		last, resume = ` "$_"`, ` "$__vr_last"`
	}
	if s.kind == prints && !s.background {
		onlyPrints = " prints"
	}
	return fmt.Sprintf("{ { __vr_pre%s; } 2>/dev/null; %s%sif __vr_begin %d%s; then { __vr_go%s && :%[6]s; } 2>/dev/null; ", last, loopValues(s.loops), copies, s.number, onlyPrints, resume)
}

func (r *rewriter) closing(s *site, effects string) string {
	last := ""
	if r.readsLast {
		last = ` "$_"`
	}
	if effects != "" {
		effects = "else :" + effects + "; "
	}
	return fmt.Sprintf("%sfi; { __vr_end %d%s && :%[3]s; } 2>/dev/null; }", effects, s.number, last)
}

func loopValues(loops []loopVariable) string {
	var names []string
	for _, variable := range loops {
		names = append(names, variable.name)
	}
	return section("loops", valuesOf(names))
}

func valuesOf(names []string) (text string) {
	for _, name := range names {
		if syntax.ValidName(name) {
			name += "[*]"
		}
		text += ` "${` + name + `-}"`
	}
	return text
}

func section(name, words string) string {
	if words == "" {
		return ""
	}
	return "__vr_words " + name + words + "; "
}

// prefix has a command's program start through vramrun. The hooks leave the prefix empty for a function or a builtin.
func (r *rewriter) prefix(stmt *syntax.Stmt, index int, s *site) {
	if words := programWords(stmt); words != nil && r.isPrefixed(stmt, s) && !slices.Contains(r.aliases, nameOf(stmt)) {
		r.edits.Insert(shell.StartOf(words[0]), prefixOf(index))
	}
	for _, redirect := range stmt.Redirs {
		empties := (redirect.Op == syntax.RdrOut || redirect.Op == syntax.RdrAll) && writesFile(redirect) && !shell.Has[*syntax.ProcSubst](redirect.Word)
		// Whether an earlier run's output is to be kept is known only once the step has begun.
		if empties && !r.Preview && (s.kind != acts || r.hasRole(stmt, shell.Work)) {
			r.edits.Insert(int(redirect.OpPos.Offset())+len(redirect.Op.String()), `> "$(__vr_to `)
			r.edits.Insert(shell.EndOf(redirect.Word), `)"`)
		}
	}
}

func prefixOf(index int) string { return fmt.Sprintf(`"${__vr_%d[@]}" `, index) }

func (r *rewriter) isPrefixed(stmt *syntax.Stmt, s *site) bool {
	return s.kind != prints && r.roleOf(stmt) != shell.SetUp && !loadsCode(stmt)
}

// programWords are a simple command's, without an exec or a `command` before them.
func programWords(stmt *syntax.Stmt) []*syntax.Word {
	words := wordsOf(stmt)
	if words == nil {
		return nil
	}
	args := stmt.Cmd.(*syntax.CallExpr).Args
	at := 0
	if shell.Among(" exec command ", words[0]) && !shell.AnyAmong(" -v -V ", words[:min(2, len(words))]) {
		for at = 1; at < len(words) && (strings.HasPrefix(words[at], "-") || words[at-1] == "-a"); {
			at++
		}
	}
	return args[at%len(args):]
}

// inside rewrites what is nested in a command, which is part of this site, if any.
func (r *rewriter) inside(stmt *syntax.Stmt, c context, s *site) {
	tested, rescuing := c, c
	tested.tested, rescuing.rescues = true, true
	switch cmd := stmt.Cmd.(type) {
	case *syntax.Block:
		r.list(cmd.Stmts, c)
	case *syntax.Subshell:
		r.list(cmd.Stmts, c)
	case *syntax.FuncDecl:
		r.statement(cmd.Body, context{main: c.main, repeats: true, takesArguments: shell.AnyAmong(" 1 @ * ", shell.Reads(cmd))})
	case *syntax.TimeClause:
		if cmd.Stmt != nil {
			r.statement(cmd.Stmt, c)
		}
	case *syntax.CoprocClause:
		if cmd.Stmt.Cmd != nil && cmd.Stmt.Pos().After(cmd.Stmt.Cmd.Pos()) {
			cmd.Stmt.Position = cmd.Stmt.Cmd.Pos() // the parser first took the program for the name
		}
		r.statement(cmd.Stmt, c)
	case *syntax.BinaryCmd:
		if stages := shell.Stages(stmt); len(stages) > 1 {
			for _, stage := range stages {
				r.inside(stage, c, s)
			}
			break
		}
		r.statement(cmd.X, tested)
		if cmd.Op == syntax.OrStmt {
			r.statement(cmd.Y, rescuing)
		} else {
			r.statement(cmd.Y, c)
		}
	case *syntax.IfClause:
		for branch, then := cmd, c; branch != nil; branch, then = branch.Else, rescuing {
			r.list(branch.Cond, tested)
			if len(branch.Cond) > 0 && branch.Cond[len(branch.Cond)-1].Negated {
				then = rescuing
			}
			r.list(branch.Then, then)
		}
	case *syntax.CaseClause:
		r.substitutions(cmd.Word, cmd.Word, c, nil)
		for _, item := range cmd.Items {
			r.list(item.Stmts, c)
		}
	case *syntax.ForClause:
		r.substitutions(cmd.Loop, cmd.Loop, c, nil)
		r.loop(stmt, cmd.Do, c)
	case *syntax.WhileClause:
		r.list(cmd.Cond, tested)
		r.loop(stmt, cmd.Do, c)
	case *syntax.CallExpr:
		r.call(cmd, c, s)
	case nil:
	default:
		r.substitutions(cmd, cmd, c, s)
	}
	for _, redirect := range stmt.Redirs {
		r.substitutions(redirect, redirect.Word, c, s)
	}
}

func (r *rewriter) loop(stmt *syntax.Stmt, body []*syntax.Stmt, c context) {
	turn, id := c, len(r.sites)
	r.newSite(stmt, plain, c) // only to give the loop a number
	turn.loops, turn.repeats, turn.rescues = slices.Clip(c.loops), true, false
	for _, name := range loopNames(stmt) {
		turn.loops = append(turn.loops, loopVariable{id, name, slices.Contains(r.indices, name)})
	}
	if r.turnsOverlap(stmt, body, c) {
		r.overlapTurns(stmt, body, turn)
	} else {
		r.list(body, turn)
	}
}

// loopNames are the variables that tell a loop's turns apart.
func loopNames(stmt *syntax.Stmt) (names []string) {
	switch cmd := stmt.Cmd.(type) {
	case *syntax.ForClause:
		names = shell.Writes(cmd.Loop)
	case *syntax.WhileClause:
		condition, changed := &syntax.Block{Stmts: cmd.Cond}, shell.Writes(cmd)
		names = append(shell.Writes(condition), slices.DeleteFunc(shell.Reads(condition), func(name string) bool { return !slices.Contains(changed, name) })...)
	}
	var distinct []string
	for _, name := range names {
		if !slices.Contains(distinct, name) && (len(names) == 1 || !shell.Among(" REPLY OPTIND ", name)) {
			distinct = append(distinct, name)
		}
	}
	return distinct
}

// call sees to the commands whose words are code.
func (r *rewriter) call(call *syntax.CallExpr, c context, s *site) {
	words := shell.Literals(call)
	if len(words) < 2 {
		r.substitutions(call, call, c, s)
		return
	}
	switch first, last := call.Args[1], call.Args[len(call.Args)-1]; words[0] {
	case "eval":
		r.edits.Insert(shell.StartOf(first), `"$(__vr_code eval `)
		defer r.edits.Insert(shell.EndOf(last), `)"`)
	case "source", ".":
		// The file's word moves into a redirection, and the words after it stay its arguments.
		r.edits.Insert(shell.StartOf(first), `/dev/fd/47 47<<<"$(__vr_code source `)
		defer r.edits.Insert(shell.EndOf(first), `)"`)
	case "trap":
		hasCode := !strings.HasPrefix(words[1], "-") && len(shell.Cut(r.text, first)) > len(`""`)
		if hasCode && shell.AnyAmong(" 0 1 2 15 EXIT HUP INT TERM SIGHUP SIGINT SIGTERM ", words[2:]) {
			r.edits.Insert(shell.StartOf(first), `'{ __vr_trap && :; } 2>/dev/null; '`)
			defer r.edits.Insert(shell.EndOf(first), `$'\n''{ __vr_trapped=; } 2>/dev/null'`)
		}
	case "alias":
		if name, value, _ := strings.Cut(words[1], "="); shell.RoleOf(strings.Fields(value)) == shell.Work && strings.Contains(r.text, "expand_aliases") {
			r.aliases = append(r.aliases, name)
			r.edits.Insert(shell.StartOf(first)+len(name+"="), "'"+prefixOf(0)+"'")
		}
	case "kill":
		return // an earlier run's PID must not be replayed
	}
	r.substitutions(call, call, c, s)
}

// isShellHook is true of `eval "$(conda shell.bash hook)"` and the like, whose code is another program's.
func isShellHook(stmt *syntax.Stmt) bool {
	if !loadsCode(stmt) {
		return false
	}
	for inner := range shell.NodesOf[*syntax.Stmt](stmt.Cmd) {
		if shell.AnyAmong(" hook init shell.bash shell.posix shellenv ssh-agent dircolors getopt modulecmd ", wordsOf(inner)) {
			return true
		}
	}
	return false
}

// substitutions rewrites the commands in a node's words. Their output is a value of the taker.
func (r *rewriter) substitutions(root, taker syntax.Node, c context, s *site) {
	c.capture, c.inStep, c.rescues = shell.Cut(r.text, taker), s != nil && s.kind == acts, false
	syntax.Walk(root, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CmdSubst:
			// After a backslash in backquotes, the parser's offsets are not the text's.
			if inner := shell.Cut(r.text, node); !node.Backquotes || !strings.Contains(inner, `\`) {
				r.list(node.Stmts, c)
			} else if r.hasRole(node, shell.Work) || r.hasRole(node, shell.Writer) || strings.Contains(inner, "date") {
				code := strings.NewReplacer(`\\`, `\`, "\\`", "`", `\$`, `$`).Replace(inner[1 : len(inner)-1])
				if code, err := r.rewrite(code, "", context{capture: c.capture, inStep: c.inStep, loops: c.loops, repeats: true}); err == nil {
					r.edits.Replace(node, "$( "+code+" )")
				}
			}
		case *syntax.ProcSubst:
			// What reads a step's output, as tee does, is part of that step.
			if node.Op == syntax.CmdIn || r.hasRole(node, shell.Work) || r.Preview {
				r.list(node.Stmts, c)
			}
		default:
			return true
		}
		return false
	})
}
