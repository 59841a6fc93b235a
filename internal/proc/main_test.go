package proc

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	roleVariable = "PROC_TEST_ROLE"
	timeout      = 30 * time.Second
)

// Keeps TestMain on the first thread, for the role that ends it.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "first-thread-exits":
		_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
	case "look-around":
		lookAround()
		return
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		panic(err)
	}
	m.Run()
}

// lookAround prints what can be seen of one child.
func lookAround() {
	tree := NewTree(nil)
	child := exec.Command("sleep", "60") // ends with our PID namespace
	if err := child.Start(); err != nil {
		panic(err)
	}
	_, contained := tree.Contains(child.Process.Pid)
	fmt.Printf("visible=%t host=%t contained=%t members=%d\n", Visible(), InHostNamespace(), contained, len(tree.Members()))
}

// A script is a shell, and all that it starts, for the length of a test.
type script struct {
	t     *testing.T
	ID    ID
	cmd   *exec.Cmd
	stdin io.Writer
	out   *os.File
	lines *bufio.Reader
}

// start runs a script. Its background jobs find its stdin at descriptor 3.
func start(t *testing.T, text string, args ...string) *script {
	t.Helper()
	tree := NewTree(nil)
	cmd := exec.Command("sh", append([]string{"-c", "exec 3<&0; " + text}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdin, err := cmd.StdinPipe()
	check(t, err)
	out, theirs, err := os.Pipe()
	check(t, err)
	cmd.Stdout = theirs
	check(t, cmd.Start())
	check(t, theirs.Close())
	t.Cleanup(func() {
		Stop{Targets: tree.Members}.Run(context.Background())
		_, _ = cmd.Wait(), out.Close()
		for _, pid := range newChildLister()(os.Getpid()) {
			if _, adopted := tree.Contains(pid); adopted {
				_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil) // or they pile up under -count
			}
		}
	})
	info, err := Stat(cmd.Process.Pid)
	check(t, err)
	return &script{t, info.ID, cmd, stdin, out, bufio.NewReader(out)}
}

func (s *script) line() string {
	s.t.Helper()
	check(s.t, s.out.SetReadDeadline(time.Now().Add(timeout)))
	line, err := s.lines.ReadString('\n')
	check(s.t, err)
	return strings.TrimSpace(line)
}

func (s *script) pid() int {
	s.t.Helper()
	pid, err := strconv.Atoi(s.line())
	check(s.t, err)
	return pid
}

func (s *script) proceed() {
	s.t.Helper()
	_, err := io.WriteString(s.stdin, "\n")
	check(s.t, err)
}

func (s *script) status() syscall.WaitStatus {
	_ = s.cmd.Wait() // the status says it all
	return s.cmd.ProcessState.Sys().(syscall.WaitStatus)
}

// await polls, since /proc announces nothing.
func await(t *testing.T, pid int, what string, holds func(Info) bool) {
	t.Helper()
	for deadline := time.Now().Add(timeout); ; time.Sleep(time.Millisecond) {
		info, err := Stat(pid)
		if err == nil && holds(info) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("pid %d never %s: %+v, %v", pid, what, info, err)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
