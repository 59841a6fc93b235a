// Package script hands the GPU commands of a script, which bash runs, to a batch. It evaluates no shell itself.
//
// The rewriter puts hooks around each statement that acts outside the shell (hooks.bash), and vramrun before each program.
// Those run as short-lived clients, which ask the batch's Session whether a step is to run, and wait while it runs a job.
//
// A site is such a statement in the text, a unit is one run of it, and a step is the journal's record of that.
// On --resume, the past is what earlier runs have done, and the trail is how far this one has come.
package script

import (
	"crypto/rand"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/plan"
	"vramrun/internal/proc"
	"vramrun/launch"
)

//go:embed hooks.bash
var hooks string

// Host is the batch.
type Host interface {
	// Add takes a job that the script has come to. Unless that is Earlier, the host calls its End in time.
	Add(*Job)
	// Signal passes on one that the script has sent to a job.
	Signal(*Job, syscall.Signal)
	// Full reports whether enough jobs are waiting.
	Full() bool
	Record(journal.Record)
	Warn(plan.Problem)
	// Refuse ends the batch, once its running jobs have.
	Refuse(plan.Problem)
	// Suggest is told, once, of a line at which --parallel could help.
	Suggest(line int)
}

// Options describe one run of a script.
type Options struct {
	Host Host
	// Path is the script's $0.
	Path, Text string
	Args       []string
	Bash       string
	Env        launch.Env
	// Logs is the batch's directory, as an absolute path.
	Logs string
	// Serial is set for -j 1, and Remote if the jobs run on other machines.
	Parallel, Serial, Remote bool
	// Preview runs only what changes nothing.
	Preview bool

	// History is empty unless the batch is resumed. Adopted are the keys of the jobs that are still with Slurm.
	History journal.History
	Adopted []string
	// Values are those that release 0.1.0 has stored.
	Values map[string]string
}

// Session is one run of a script. Its methods, and the functions from Calls, must be called from one goroutine.
type Session struct {
	Options
	// Calls are the hooks' requests. Each must be run, and followed by Settle.
	Calls chan func()

	listener *net.UnixListener
	closed   chan struct{}
	dir      string
	// streams are the script's stdin, stdout and stderr at its start.
	streams [3]stream

	// These are what the rewriter has found. Own are the script's variables, and definitions its functions as bash would export them.
	sites              []*site
	own, aliases       []string
	functions          map[string]*syntax.Stmt
	definitions        map[string]string
	setsLimits, hinted bool
	// texts are waiting for a shell to load them, and rewritten has what has been loaded before.
	texts, rewritten map[string]string

	root   *unit
	units  map[string]*unit
	serial int
	keys   journal.Keys
	// turns counts each line's jobs, and works its commands that may be one. Latest is the key of the last step.
	turns, works map[int]int
	latest       string
	past         *past
	trail        trail
	legacy       *legacy
	preview

	// forks are the background shells that may be alive, by PID.
	forks map[int]*fork
	// waiters are tried until each reports that it is done.
	waiters  []func() bool
	stopping bool
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:8])
}

// Digest tells one version of the script from another.
func (o Options) Digest() string { return digest(o.Text + "\x00" + strings.Join(o.Args, "\x00")) }

// Check has bash look for the syntax errors that the parser lets through.
func Check(bash, text string) []plan.Problem {
	check := exec.Command(bash, "-O", "extglob", "-n")
	check.Stdin, check.Env = strings.NewReader(text), []string{"LC_ALL=C"}
	said, err := check.CombinedOutput()
	if _, refused := errors.AsType[*exec.ExitError](err); !refused {
		return nil
	}
	_, message, _ := strings.Cut(strings.SplitN(string(said), "\n", 2)[0], ": line ")
	number, message, _ := strings.Cut(message, ": ")
	line, _ := strconv.Atoi(number) // without one, the first will do
	return []plan.Problem{{Number: max(1, line), Err: fmt.Errorf("shell syntax: %s", message)}}
}

func newSession(o Options) *Session {
	return &Session{
		Options: o, Calls: make(chan func()), closed: make(chan struct{}),
		functions: map[string]*syntax.Stmt{}, definitions: map[string]string{}, texts: map[string]string{}, rewritten: map[string]string{},
		trail: trail{stages: map[string]int{}, writes: map[string]write{}, readers: map[string]*unit{}},
		root:  &unit{site: &site{}}, units: map[string]*unit{}, keys: journal.Keys{}, turns: map[int]int{}, works: map[int]int{}, forks: map[int]*fork{},
		past: newPast(o), legacy: newLegacy(o.History),
	}
}

// Open returns the session, and the shell that is to be started with these three files.
func Open(o Options, files [3]*os.File) (*Session, launch.Command, error) {
	s := newSession(o)
	s.legacy.readScript(o.Path, o.Text)
	for i, file := range files {
		s.streams[i] = streamOf(file)
	}
	s.root.inherited = [2]stream(s.streams[1:])
	var err error
	if s.dir, err = os.Getwd(); err != nil {
		return nil, launch.Command{}, err
	}
	text, err := s.rewrite(o.Text, o.Path, context{main: true})
	if err != nil {
		return nil, launch.Command{}, err
	}
	// An abstract socket needs no directory, and goes with the batch. Each side checks the other's user.
	name := "@vramrun-" + rand.Text()
	if s.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: name, Net: "unix"}); err != nil {
		return nil, launch.Command{}, fmt.Errorf("cannot listen for the script's commands: %w", err)
	}
	go s.accept()
	program := launch.OwnProgram()
	if proc.Visible() {
		program = fmt.Sprintf("/proc/%d/exe", os.Getpid()) // this very version, even after an upgrade
	}
	env := withoutHooks(o.Env).With(programVariable, program).With(socketVariable, name).With(bashVariable, o.Bash)
	return s, launch.Command{Path: o.Bash, Args: slices.Concat([]string{"bash", "-c", loader(s.offer(text)), o.Path}, o.Args), Env: env}, nil
}

// offer keeps a text for the shell that will ask for it. The hooks take no line of their own.
func (s *Session) offer(text string) (name string) {
	prelude := hooks
	if s.Preview {
		prelude += previewHooks
	}
	s.serial++
	name = strconv.Itoa(s.serial)
	escaped := strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`).Replace(prelude)
	// Without the exit, a failure at the end would count twice for a trap.
	s.texts[name] = "eval $'" + escaped + "'; [[ $__vr_flags != *x* ]] || set -x; " + text + "\n\nexit"
	return name
}

// loader is the -c text of a shell that is to run an offered text.
func loader(name string) string {
	return `{ __vr_flags=$-; set +x; } 2>/dev/null; eval "$(printf '%s\0' load ` + name + ` | "$` + programVariable + `" ` + Flag + ` ask || echo exit 143)"`
}

// load rewrites code that a shell has come by: an eval's text, a sourced file, or a child shell's script.
func (s *Session) load(parent *unit, r request) reply {
	key, isChild := r.Words[0]+"\x00"+r.Name+"\x00"+r.Text, r.Words[0] == "shell"
	text, known := s.rewritten[key]
	if !known {
		var err error
		text, err = s.rewrite(r.Text, r.Name, context{repeats: true})
		if err != nil && (isChild || s.Preview) {
			s.warn(parent, fmt.Errorf("its script runs whole, as one job, since vramrun cannot parse it: %w", err))
			return reply{Unreadable: true}
		} else if err != nil {
			text = r.Text
			s.warn(parent, fmt.Errorf("its code runs without bookings, since vramrun cannot parse it: %w", err))
		}
		s.rewritten[key] = text
	}
	parent.step.Open = true
	if isChild {
		text = loader(s.offer(text))
	}
	return reply{Code: text}
}

func (s *Session) warn(u *unit, err error) {
	s.Host.Warn(plan.Problem{Number: u.shownLine(), Err: err})
}

// stops reports whether the shell that has asked is to exit. Only a trap may go on, to tidy up.
func (s *Session) stops(r request) bool { return s.stopping && r.Env.Get(trapVariable) == "" }

// Stop has each shell exit at its next hook.
func (s *Session) Stop() { s.stopping = true }

// Settle answers those who have been waiting for something.
func (s *Session) Settle() {
	waiters := s.waiters
	s.waiters = nil
	s.waiters = append(slices.DeleteFunc(waiters, func(done func() bool) bool { return done() }), s.waiters...)
}

// Close ends the session, and with it whatever still depends on it.
func (s *Session) Close() {
	close(s.closed)
	_ = s.listener.Close() // nothing is buffered
	if !s.Preview {
		_ = os.RemoveAll(s.path(shimsDir)) // the next run makes its own
		_ = os.Remove(s.path(""))          // only if it is empty
	}
}

// stepsDir has the output that steps may have to replay. It is private, like the logs.
const stepsDir = ".steps"

func (s *Session) path(name string) string { return filepath.Join(s.Logs, stepsDir, name) }
