// Package detach moves a run to the background.
//
// The foreground starts vramrun again, with the same arguments, in a session of its own and with a
// log as its stdout and stderr. That one makes every check that any run makes. Its messages come
// back through a pipe until it is in the ledger; if it ends before that, so does the foreground.
package detach

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
)

const (
	// idVariable marks the background. Its name must be none that a user would guess for --detach.
	idVariable = "VRAMRUN_AS_BACKGROUND_ID"
	pipeFD     = 3
	// readyByte is in no message, since those show control characters as text.
	readyByte = 0
)

// Request is a run that is to be detached.
type Request struct {
	// BatchFile is empty for a command, and "-" for stdin.
	BatchFile string
	// Logs is empty for the working directory.
	Logs, LedgerDir string
	// Outputs are the paths that it is to write or read.
	Command, Outputs []string
}

// Run is one that has its id, its log and its stdin, and has yet to start.
type Run struct {
	id, noun string
	stdin    *os.File
	log      *os.File
	// headerSize is how much of the log was written here, and made has the directories made for it, deepest first.
	headerSize int64
	made       []string
}

// Prepare leaves nothing behind if it fails.
func Prepare(request Request, v *voice.Voice) (r *Run, err error) {
	words := slices.Concat(request.Command, request.Outputs)
	if at := slices.IndexFunc(words, namesDescriptor); at >= 0 {
		return nil, voice.WithHint(fmt.Errorf("%s is a descriptor of this shell's, which a detached job does not keep", words[at]), "use a file")
	}
	r = &Run{id: ledger.NewID(), noun: "job"}
	if request.BatchFile != "" {
		r.noun = "batch"
	}
	if r.stdin, err = openStdin(request.BatchFile, v); err != nil {
		return nil, err
	}
	if err := r.createLog(request.Logs, cmp.Or(request.BatchFile, strings.Join(request.Command, " "))); err != nil {
		r.removeLog()
		where, _ := filepath.Abs(request.Logs) // the message can do without
		return nil, voice.WithHint(fmt.Errorf("cannot write a log in %s: %w", where, cause(err)), "choose another directory with --logs")
	}
	if outer := os.Getenv(proc.JobVariable); outer != "" {
		if entry, _ := ledger.At(request.LedgerDir).Peek(outer); entry.Live {
			v.Say("warning: this runs inside job %s, so it shares that job's booking, and stops if that is stopped", outer)
		}
	}
	return r, nil
}

// namesDescriptor knows what <(…) expands to, also as the value in --input=<(…).
func namesDescriptor(word string) bool {
	dir, name := filepath.Split(word[strings.Index(word, "=")+1:])
	fd, err := strconv.Atoi(name)
	return err == nil && fd > unix.Stderr && (dir == "/dev/fd/" || dir == "/proc/self/fd/")
}

// LogName is that of the log of the detached job or batch with this id.
func LogName(id string) string { return "vramrun-" + id + ".log" }

// createLog also writes a first line, which a full disk refuses.
func (r *Run) createLog(dir, title string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	for missing := dir; ; missing = filepath.Dir(missing) {
		if _, err := os.Lstat(missing); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		r.made = append(r.made, missing)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if r.log, err = os.OpenFile(filepath.Join(dir, LogName(r.id)), os.O_RDWR|os.O_APPEND|os.O_CREATE|os.O_EXCL, report.PrivateMode); err != nil {
		return err
	}
	size, err := fmt.Fprintf(r.log, "vramrun: %s %s, %s: %s\n", r.noun, r.id, time.Now().Format(time.DateTime), voice.Printable(title))
	r.headerSize = int64(size)
	return err
}

// removeLog leaves a directory that has anything else in it.
func (r *Run) removeLog() {
	if r.log != nil {
		_, _ = r.log.Close(), os.Remove(r.log.Name())
	}
	for _, dir := range r.made {
		_ = unix.Rmdir(dir)
	}
}

// Start returns once the run is in the background, or has ended with that status.
func (r *Run) Start(v *voice.Voice) (launch.Status, error) {
	supervisor := launch.NewSupervisor()
	process, messages, err := r.spawn(supervisor)
	if err != nil {
		r.removeLog()
		return launch.Status{}, err
	}
	go func() {
		for sig := range supervisor.Interrupted() {
			process.Signal(sig)
		}
	}()
	v.Flush()
	if !relay(messages) {
		status := process.Status()
		_, _ = r.log.Seek(r.headerSize, io.SeekStart) // a plain file can
		out := os.Stderr
		if status.Code == 0 {
			out = os.Stdout // it has handed its lines to a running batch, and has printed that one's id
		}
		_, _ = io.Copy(out, r.log) // there is nowhere to report a failure
		r.removeLog()
		return status, nil
	}
	v.Say("%s %s is detached; its log is %s", r.noun, r.id, r.log.Name())
	v.Flush()
	if _, err := fmt.Println(r.id); err != nil {
		v.Announce("warning: %s %s goes on, but its id could not be printed: %v", r.noun, r.id, cause(err))
		v.Flush()
	}
	return launch.Status{}, nil
}

func (r *Run) spawn(supervisor *launch.Supervisor) (*launch.Process, *os.File, error) {
	messages, theirs, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer theirs.Close()
	command := launch.Command{Path: launch.OwnProgram(), Args: os.Args, Env: launch.Env(os.Environ()).With(idVariable, r.id)}
	process, err := supervisor.StartDetached(command, int(r.stdin.Fd()), int(r.log.Fd()), int(r.log.Fd()), int(theirs.Fd()))
	return process, messages, err
}

// relay copies the background's messages to stderr, and reports whether they end in readyByte.
func relay(messages io.Reader) (ready bool) {
	for reader := bufio.NewReader(messages); ; {
		if next, err := reader.Peek(1); err != nil || next[0] == readyByte {
			return err == nil
		}
		line, _ := reader.ReadBytes('\n') // the next Peek meets the error again
		_, _ = os.Stderr.Write(line)      // there is nowhere to report a broken stderr
	}
}

// cause leaves out a path that the message names already.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
