package script

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/shell"
)

// kind is what the batch does about a site.
type kind int

const (
	// plain has no hook.
	plain kind = iota
	// acts may be skipped whole, unless it turns out to have steps inside.
	acts
	// prints only prints its words.
	prints
	// opens is always entered, since it has steps inside or may change the shell.
	opens
	// redirects is an exec with no command.
	redirects
	waits
	// turns is what --parallel runs beside others.
	turns
	// assigns sets a variable to what would be different another time.
	assigns
	// looks is only in a preview: it reads files, but runs no program.
	looks
)

// site is a statement of the script's text that calls the hooks. Each time that bash reaches it, it is a unit.
type site struct {
	context
	number, line int
	kind         kind
	// text has what the copies of its words leave out.
	text string
	// reads are the variables in that text. DocumentReads are the script's own in its here-document, which release 0.1.0 put in a key.
	reads, documentReads []string
	hasDocument          bool
	stages               []stage
	// last is set if its program replaces the shell, and so must end the step itself.
	last bool
	// appends is set if its output is added to a file, and replaces if that takes a file's place.
	appends, replaces bool
	// awaited is set for a background statement that the batch must outlast.
	awaited bool
}

// context is what the statements around a site say of it.
type context struct {
	// main is set in the script's own file, whose lines the table shows.
	main bool
	// loops are those around it in its function, and repeats is set in any loop or function.
	loops   []loopVariable
	repeats bool
	// capture is the text of the statement that takes its output as a value. With inStep, that is a step's word.
	capture string
	inStep  bool
	// tested is set if the script acts on its status, and rescues if it runs because something has failed.
	tested, rescues bool
	background      bool
	// takesArguments is set in a function that does, and sharesFile inside a redirection.
	takesArguments, sharesFile bool
}

type loopVariable struct {
	// loop is the same for the variables of one loop.
	loop int
	name string
	// index is set if it only numbers the values, so that it changes when one is put in front.
	index bool
}

// stage is one command of a site's pipeline.
type stage struct {
	// public are the words that its text spells out.
	public []string
	// input is set if the statement gives it one, and finite if that surely ends.
	input, finite bool
}

// stage is zero for a place that the pipeline lacks.
func (s *site) stage(place int) stage {
	if place < len(s.stages) {
		return s.stages[place]
	}
	return stage{}
}

// wordsOf is nil unless the statement is a simple command with words.
func wordsOf(stmt *syntax.Stmt) []string {
	if call, ok := stmt.Cmd.(*syntax.CallExpr); ok && len(call.Args) > 0 {
		return shell.Literals(call)
	}
	return nil
}

// nameOf is the command's first word, or "".
func nameOf(stmt *syntax.Stmt) string { return append(wordsOf(stmt), "")[0] }

// loadsCode is true of a command whose words or file the shell runs itself.
func loadsCode(stmt *syntax.Stmt) bool { return shell.Among(" eval source . ", nameOf(stmt)) }

func writesFile(redirect *syntax.Redirect) bool {
	target := shell.Text(redirect.Word)
	if redirect.Op == syntax.DplOut {
		return strings.Trim(target, "0123456789-\x00") != ""
	}
	return strings.Contains(redirect.Op.String(), ">") && !shell.Among(" /dev/null /dev/stdout /dev/stderr /dev/tty ", target)
}

func isHere(redirect *syntax.Redirect) bool { return strings.HasPrefix(redirect.Op.String(), "<<") }

// testsFiles is true of [ -f x ] and its kin.
func testsFiles(stmt *syntax.Stmt) bool {
	const operators = " -e -f -d -s -r -w -x -L -h -nt -ot "
	for node := range syntax.Preorder(stmt) {
		switch node := node.(type) {
		case *syntax.UnaryTest:
			if shell.Among(operators, node.Op.String()) {
				return true
			}
		case *syntax.BinaryTest:
			if shell.Among(operators, node.Op.String()) {
				return true
			}
		}
	}
	return shell.AnyAmong(operators, wordsOf(stmt))
}

// roleOf is Work for whatever may have work in it.
func (r *rewriter) roleOf(stmt *syntax.Stmt) shell.Role {
	_, isTest := stmt.Cmd.(*syntax.TestClause)
	switch words, name := wordsOf(stmt), nameOf(stmt); {
	case isTest || name == "[" || name == "test":
		if testsFiles(stmt) {
			return shell.Reader
		}
		return shell.SetUp
	case words == nil:
		return shell.SetUp
	case r.functions[name] != nil, name == "source", name == ".":
		return shell.Work
	default:
		return shell.RoleOf(words)
	}
}

// reached are the statements under the node, and those of the functions that they call.
func (r *rewriter) reached(root syntax.Node) []*syntax.Stmt {
	stmts, called := slices.Collect(shell.NodesOf[*syntax.Stmt](root)), names{}
	for i := 0; i < len(stmts); i++ {
		if name := nameOf(stmts[i]); r.functions[name] != nil && !called[name] {
			called[name], stmts = true, slices.AppendSeq(stmts, shell.NodesOf[*syntax.Stmt](r.functions[name]))
		}
	}
	return stmts
}

// hasRole reports whether any command under the node has it.
func (r *rewriter) hasRole(root syntax.Node, role shell.Role) bool {
	for _, stmt := range r.reached(root) {
		if r.roleOf(stmt) == role && r.functions[nameOf(stmt)] == nil || role == shell.Writer && slices.ContainsFunc(stmt.Redirs, writesFile) {
			return true
		}
	}
	return false
}

// filters are taken to read no file if they are given input.
const filters = " cat cut sed awk grep head tail sort uniq wc rev xargs "

// kindOf judges a simple command, a pipeline, or a compound command with its redirections.
func (r *rewriter) kindOf(stmt *syntax.Stmt, c context) kind {
	stages, name := shell.Stages(stmt), nameOf(stmt)
	var has [shell.Writer + 1]bool
	writes, compound := false, false
	for i, stage := range stages {
		role := r.roleOf(stage)
		isFed := i > 0 || slices.ContainsFunc(stage.Redirs, isHere)
		if role == shell.Reader && isFed && shell.Among(filters, nameOf(stage)) {
			role = shell.Printer
		}
		_, isTest := stage.Cmd.(*syntax.TestClause)
		has[role], writes = true, writes || slices.ContainsFunc(stage.Redirs, writesFile)
		compound = compound || stage.Cmd != nil && !isTest && wordsOf(stage) == nil || r.functions[nameOf(stage)] != nil
	}
	piped := len(stages) > 1
	hasStepsInside := compound && (piped || writes || name != "" || stmt.Background)
	isRedirectedSetUp := writes && !piped && has[shell.SetUp] && !shell.Among(" : true ", name) && stmt.Cmd != nil
	switch {
	case name == "exec" && len(wordsOf(stmt)) == 1 && writes:
		return redirects
	case name == "wait":
		return waits
	case hasStepsInside, isRedirectedSetUp, loadsCode(stmt):
		return opens
	case writes || has[shell.Work] || has[shell.Writer]:
		return acts
	case has[shell.SetUp] || c.capture != "" && !has[shell.Reader]:
		if piped && r.readsPipeStatus {
			return opens
		}
		return plain
	case has[shell.Reader]:
		return acts
	}
	return prints
}

// describe fills in what a site's own text says of it.
func (r *rewriter) describe(s *site, stmt *syntax.Stmt) {
	stages := shell.Stages(stmt)
	for i, part := range stages {
		st := stage{public: wordsOf(part), input: i > 0}
		st.finite = i > 0 && (r.roleOf(stages[i-1]) == shell.Work || shell.Among(" echo printf ", nameOf(stages[i-1])))
		for _, redirect := range part.Redirs {
			if op := redirect.Op.String(); op[0] == '<' && redirect.N == nil {
				st.input, st.finite = true, isHere(redirect)
			} else if writesFile(redirect) && (redirect.N == nil || redirect.N.Value == "1") {
				adds := strings.HasSuffix(op, ">>") || strings.Contains(shell.Cut(r.text, redirect.Word), "tee -a")
				s.appends, s.replaces = s.appends || adds, s.replaces || !adds
			}
		}
		if path.Base(nameOf(part)) == "tee" {
			adds := shell.AnyAmong(" -a -ai -ia --append ", st.public)
			s.appends, s.replaces = s.appends || adds, s.replaces || !adds
		}
		if s.main && r.roleOf(part) == shell.Work {
			r.works[s.line]++
		}
		s.stages = append(s.stages, st)
	}
}

// isAwaited is false of a monitor, or a watchdog, that bash would leave running for ever.
func (r *rewriter) isAwaited(stmt *syntax.Stmt) bool {
	endless := nameOf(stmt) == "sleep" || slices.ContainsFunc(r.reached(stmt), func(inner *syntax.Stmt) bool {
		_, loops := inner.Cmd.(*syntax.WhileClause)
		return loops || shell.AnyAmong(" tail watch top nvidia-smi gpustat nvitop vmstat iostat mpstat sar dstat ping tensorboard kill ssh ", wordsOf(inner))
	})
	return r.hasRole(stmt, shell.Work) || !endless
}
