package launch_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"vramrun/internal/proc"
	"vramrun/internal/simtest"
)

// fence is a signal that tests send last. Once the probe has reported it, any
// copy of an earlier signal would have been reported too.
const fence = syscall.Signal(60)

// A way runs commands either bare or wrapped.
type way struct {
	*testing.T
	machine *simtest.Machine
	prefix  []string
}

// bothWays holds the bare command and the wrapped one to the same expectations.
func bothWays(t *testing.T, test func(w way)) {
	t.Helper()
	t.Run("bare", func(t *testing.T) { test(way{t, simtest.New(t, "gpu"), nil}) })
	t.Run("wrapped", func(t *testing.T) { test(wrapped(t, "gpu")) })
}

func wrapped(t *testing.T, machine string) way {
	t.Helper()
	return way{t, simtest.New(t, machine), []string{"vramrun", "-q", "-m", "1G"}}
}

// aloud lets vramrun write to stderr.
func (w way) aloud() way {
	w.prefix = slices.DeleteFunc(slices.Clone(w.prefix), func(word string) bool { return word == "-q" })
	return w
}

// shell returns the words to put before a command in a shell script.
func (w way) shell() string { return strings.Join(w.prefix, " ") }

// command prepares args, in a session of its own, with default signals and
// then the settings of `probe with`.
func (w way) command(settings string, args ...string) *exec.Cmd {
	return w.unwrapped(settings, slices.Concat(w.prefix, args)...)
}

// unwrapped is command for an outer program, such as the shell of a test.
func (w way) unwrapped(settings string, args ...string) *exec.Cmd {
	cmd := w.machine.Command(probe(w.T), slices.Concat([]string{"with"}, strings.Fields(settings), []string{"--"}, args)...)
	editPath(cmd, func(path string) string { return filepath.Dir(probe(w.T)) + ":" + path })
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

func editPath(cmd *exec.Cmd, edit func(string) string) {
	for i, entry := range cmd.Env {
		if path, ok := strings.CutPrefix(entry, "PATH="); ok {
			cmd.Env[i] = "PATH=" + edit(path)
		}
	}
}

func (w way) pipe() (r, wr *os.File) {
	r, wr, err := os.Pipe()
	check(w.T, err)
	w.Cleanup(func() { _, _ = r.Close(), wr.Close() })
	return r, wr
}

// A job is a started command. What its streams were not given goes to pipes.
type job struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdin          *os.File
	stdout, stderr *stream
	done           chan struct{}
}

func (w way) start(cmd *exec.Cmd) *job {
	w.Helper()
	j := &job{t: w.T, cmd: cmd, done: make(chan struct{})}
	theirs := slices.Clone(cmd.ExtraFiles)
	if cmd.Stdin == nil {
		var r *os.File
		r, j.stdin = w.pipe()
		cmd.Stdin, theirs = r, append(theirs, r)
	}
	output := func(to *io.Writer) *stream {
		if *to != nil {
			return nil
		}
		r, wr := w.pipe()
		*to, theirs = wr, append(theirs, wr)
		return follow(w.T, r)
	}
	j.stdout, j.stderr = output(&cmd.Stdout), output(&cmd.Stderr)
	check(w.T, cmd.Start())
	for _, f := range theirs {
		_ = f.Close() // ExtraFiles may have gaps
	}
	go func() {
		_ = cmd.Wait() // the status says it all
		close(j.done)
	}()
	w.Cleanup(func() { <-j.done }) // the test's context has killed it
	return j
}

// run runs cmd to its end, and checks its ending and its stdout.
func (w way) run(cmd *exec.Cmd, ending, stdout string) *job {
	w.Helper()
	j := w.start(cmd)
	j.wantEnding(ending)
	equal(w.T, "stdout", j.stdout.rest(), stdout)
	return j
}

func exited(code int) string           { return fmt.Sprint("exit ", code) }
func killed(sig syscall.Signal) string { return fmt.Sprint("killed by signal ", int(sig)) }

func (j *job) wantEnding(want string) {
	j.t.Helper()
	simtest.Await(j.t, "the end of "+j.cmd.String(), func() bool { return closed(j.done) })
	status := j.cmd.ProcessState.Sys().(syscall.WaitStatus)
	got := exited(status.ExitStatus())
	if status.Signaled() {
		got = killed(status.Signal())
	}
	equal(j.t, "ending", got, want)
}

func (j *job) signal(sig syscall.Signal) {
	j.t.Helper()
	check(j.t, j.cmd.Process.Signal(sig))
}

func (j *job) send(text string) {
	j.t.Helper()
	_, err := j.stdin.WriteString(text)
	check(j.t, err)
}

// ready waits for `probe signals` to start, and returns its process.
func (j *job) ready() proc.Info {
	j.t.Helper()
	pid, err := strconv.Atoi(j.stdout.skipTo(`ready (\d+)\n`)[1])
	check(j.t, err)
	info, err := proc.Stat(pid)
	check(j.t, err)
	return info
}

// order has `probe signals` do something.
func (j *job) order(letter string) {
	j.t.Helper()
	j.send(letter + "\n")
	j.stdout.wantLine("ok")
}

// wantSignals checks that the probe has got these signals and no others. top is
// the process that a shell would know it as.
func (j *job) wantSignals(top int, signals ...syscall.Signal) {
	j.t.Helper()
	for _, sig := range signals {
		j.stdout.wantLine(fmt.Sprint("signal ", int(sig)))
	}
	check(j.t, syscall.Kill(top, fence))
	j.stdout.wantLine(fmt.Sprint("signal ", int(fence)))
}

func awaitStopped(t *testing.T, pid int, stopped bool) {
	t.Helper()
	simtest.Await(t, fmt.Sprintf("pid %d to have stopped=%t", pid, stopped), func() bool {
		info, err := proc.Stat(pid)
		return err == nil && info.Stopped() == stopped
	})
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// A stream is output that a test reads as it arrives.
type stream struct {
	t   *testing.T
	eof chan struct{}

	mu   sync.Mutex
	text string
}

func follow(t *testing.T, r io.Reader) *stream {
	s := &stream{t: t, eof: make(chan struct{})}
	go func() {
		_, _ = io.Copy(s, r) // a terminal ends with EIO
		close(s.eof)
	}()
	t.Cleanup(func() {
		if text := s.unread(); t.Failed() && text != "" {
			t.Logf("unread output: %.2000q", text)
		}
	})
	return s
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text += string(p)
	return len(p), nil
}

func (s *stream) unread() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text
}

// skipTo consumes the output up to a match, and returns the match and its groups.
func (s *stream) skipTo(pattern string) (match []string) {
	s.t.Helper()
	re := regexp.MustCompile(pattern)
	simtest.Await(s.t, fmt.Sprintf("output that matches %q", pattern), func() bool {
		ended := closed(s.eof)
		s.mu.Lock()
		defer s.mu.Unlock()
		if match = re.FindStringSubmatch(s.text); match != nil {
			s.text = s.text[re.FindStringIndex(s.text)[1]:]
		}
		return match != nil || ended
	})
	if match == nil {
		s.t.Fatalf("the output ended without %q", pattern)
	}
	return match
}

func (s *stream) wantLine(want string) {
	s.t.Helper()
	if got := s.skipTo(`(.*)\n`)[1]; got != want {
		s.t.Fatalf("got the line %q, want %q", got, want)
	}
}

// rest waits for EOF and returns what has not been consumed.
func (s *stream) rest() string {
	s.t.Helper()
	simtest.Await(s.t, "EOF", func() bool { return closed(s.eof) })
	return s.unread()
}
