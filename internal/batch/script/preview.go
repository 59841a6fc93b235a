package script

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/shell"
)

// previewHooks disarm the builtins that could change something, or that need what a skipped step would have made.
const previewHooks = `
trap() { :; }
kill() { return 1; }
pkill() { :; }
killall() { :; }
cd() { builtin cd "$@" 2>/dev/null || :; }
pushd() { builtin pushd "$@" 2>/dev/null || builtin pushd .; }
__vr_reads=0
read() { builtin read "$@" || { ((++__vr_reads < 10000)) || exit; false; }; }
`

// These end a loop that waits for what only a real run would bring.
const mostRepeats, mostSteps = 50, 20_000

// preview is what a Session has found out when it runs nothing.
type preview struct {
	// changed is set once a real run would have changed something.
	changed bool
	repeats map[string]int
	Outlook
}

// Outlook is how far a preview can be trusted.
type Outlook struct {
	// Depends are the lines that read what earlier commands would have made.
	Depends []int
	// CutAt is the line at which it gave up, or 0. Status is the script's.
	CutAt, Status int
	// Unmatched is a finished job of release 0.1.0 that the script may still have in another form, or "".
	Unmatched string
}

// Preview runs the script without its jobs, and without whatever else would change a file. Its output is dropped.
func Preview(o Options, stderr *os.File) (Outlook, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return Outlook{}, err
	}
	defer null.Close()
	o.Preview, o.Parallel, stderr = true, false, cmp.Or(stderr, null)
	s, command, err := Open(o, [3]*os.File{null, null, stderr})
	if err != nil {
		return Outlook{}, err
	}
	defer s.Close()
	s.repeats = map[string]int{}
	bash := &exec.Cmd{Path: command.Path, Args: command.Args, Env: command.Env, Stdin: null, Stdout: null, Stderr: stderr, SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}}
	if err := bash.Start(); err != nil {
		return Outlook{}, err
	}
	ended := make(chan int)
	go func() {
		_ = bash.Wait() // the state tells
		ended <- bash.ProcessState.ExitCode()
	}()
	for tick := time.Tick(20 * time.Millisecond); ended != nil || s.Busy(); s.Settle() {
		select {
		case call := <-s.Calls:
			call()
		case s.Status = <-ended:
			ended = nil
		case <-tick:
		}
	}
	slices.Sort(s.Depends)
	s.Unmatched = s.legacy.unmatched(s.CutAt > 0 || s.Status != 0)
	return s.Outlook, nil
}

func (s *Session) depends(u *unit) {
	if line := u.shownLine(); s.Preview && (s.changed || u.kind != looks) && !slices.Contains(s.Depends, line) {
		s.Depends = append(s.Depends, line)
	}
}

// foresee reports whether a preview leaves the step out.
func (s *Session) foresee(u *unit) bool {
	place := u.shownValues()
	for outer := range u.chain {
		place += fmt.Sprint(" ", outer.number)
	}
	s.repeats[place]++
	if s.repeats[place] > mostRepeats || len(s.repeats) > mostSteps {
		s.CutAt, s.stopping = u.shownLine(), true
		return true
	}
	// A builtin, or a function that the script has loaded such as conda, goes through no client that could hold it back.
	bypassesClient := func(c command) bool {
		role := shell.RoleOf(c.words)
		if c.kind == "function" {
			return s.functions[c.words[0]] == nil && role != shell.Reader && role != shell.SetUp
		}
		return c.kind == "builtin" && u.kind == acts && role == shell.Writer
	}
	isMonitor := u.runs(" tail watch top nvidia-smi gpustat ") && !u.isCaptured() && !u.step.Open && !u.hasRole(shell.Work)
	if isMonitor || slices.ContainsFunc(u.commands, bypassesClient) {
		return true
	}
	if s.changed && u.observes() && len(u.step.Files) > 0 && (u.tested || u.isCaptured() || u.step.Open) {
		s.depends(u)
	}
	s.changed = s.changed || !u.observes() && !u.step.Open && !u.runs(" sleep ")
	return false
}

// disarm keeps a statement from changing anything in a preview, and has it tell of the files that it looks at.
func (r *rewriter) disarm(stmt *syntax.Stmt, c context) {
	looksAtFiles := false
	for _, stage := range shell.Stages(stmt) {
		for _, redirect := range stage.Redirs {
			looksAtFiles = looksAtFiles || redirect.Op == syntax.RdrIn
			if writesFile(redirect) {
				r.edits.Replace(redirect.Word, "/dev/null")
			}
		}
	}
	var words []*syntax.Word
	if loop, ok := stmt.Cmd.(*syntax.ForClause); ok {
		words = slices.Collect(shell.NodesOf[*syntax.Word](loop.Loop))
	} else if call, ok := stmt.Cmd.(*syntax.CallExpr); ok && len(call.Args) == 0 && shell.Has[*syntax.ArrayExpr](call) {
		words = slices.Collect(shell.NodesOf[*syntax.Word](call))
	}
	for _, word := range words {
		looksAtFiles = looksAtFiles || slices.ContainsFunc(word.Parts, func(part syntax.WordPart) bool {
			bare, ok := part.(*syntax.Lit)
			return ok && len(bare.Value) > 1 && strings.ContainsAny(bare.Value, "*?")
		})
	}
	if looksAtFiles && !stmt.Negated && !stmt.Background && r.kindOf(stmt, c) == plain {
		r.edits.Insert(shell.StartOf(stmt), fmt.Sprintf(" { __vr_tell look %d && :; ", r.newSite(stmt, looks, c).number))
		r.edits.Insert(shell.EndOf(stmt), "; }")
	}
}
