package launch_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"vramrun/internal/proc"
	"vramrun/internal/simtest"
	"vramrun/launch"
)

func script(text string, args ...string) launch.Command {
	return launch.Command{Path: "/bin/sh", Args: append([]string{"sh", "-c", text}, args...), Env: os.Environ()}
}

func mustStart(t *testing.T, s *launch.Supervisor, c launch.Command) *launch.Process {
	t.Helper()
	p, err := s.StartDetached(c)
	check(t, err)
	return p
}

func awaitReaped(t *testing.T, pid int) {
	t.Helper()
	simtest.Await(t, fmt.Sprint("the reaping of pid ", pid), func() bool {
		_, err := proc.Stat(pid)
		return err != nil
	})
}

func readPID(t *testing.T, file string) (pid int) {
	t.Helper()
	simtest.Await(t, "a PID in "+file, func() bool {
		text, _ := os.ReadFile(file)
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid > 0
	})
	return pid
}

func TestHelperInheritsNothing(t *testing.T) {
	if !inOwnProcess(t, "ignore=1", "block=10", "nofile=200") {
		return
	}
	s := launch.NewSupervisor()
	_, err := syscall.Open("/dev/null", syscall.O_RDONLY, 0)
	check(t, err)
	out, _, err := s.RunHelper(t.Context(), launch.Command{Path: probe(t), Args: []string{"probe", "state"}}, "")
	check(t, err)
	equal(t, "state", out, "ignored:\nblocked:\nnofile: 200\nfds: 0 1 2\n")

	out, _, err = s.RunHelper(t.Context(), script(`read _ _ _ _ _ session _ </proc/$$/stat; echo $((session == $$))`), "")
	check(t, err)
	equal(t, "leads a session", out, "1\n")
}

func TestHelpersRunSideBySide(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	s := launch.NewSupervisor()
	p := mustStart(t, s, script("exec sleep 600"))
	var helpers sync.WaitGroup
	for n := range 50 {
		helpers.Go(func() {
			out, status, err := s.RunHelper(t.Context(), script("read n; echo out $n; echo err >&2; exit $n"), fmt.Sprintln(n))
			if out != fmt.Sprintf("out %d\nerr\n", n) || status.Code != n || err != nil {
				t.Errorf("helper %d: %q, %+v, %v", n, out, status, err)
			}
		})
	}
	helpers.Wait()
	equal(t, "the detached child has ended", closed(p.Done()), false)
	p.Signal(syscall.SIGTERM)
	equal(t, "its status", p.Status(), launch.KilledBy(syscall.SIGTERM))
}

func TestHelperOutputIsBounded(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	unread := strings.Repeat("x", 1<<20)
	out, status, err := launch.NewSupervisor().RunHelper(t.Context(), script("head -c 5000000 /dev/zero"), unread)
	check(t, err)
	equal(t, "status", status, launch.Status{})
	equal(t, "bytes kept", len(out), 64<<10)
}

func TestHelpersDaemonIsNotWaitedFor(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	out, _, err := launch.NewSupervisor().RunHelper(t.Context(), script("sleep 600 & echo $!"), "")
	check(t, err)
	daemon, err := strconv.Atoi(strings.TrimSpace(out))
	check(t, err)
	check(t, syscall.Kill(daemon, syscall.SIGKILL)) // so it was still there
}

func TestHelperEndsWithItsContext(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	s := launch.NewSupervisor()
	file := filepath.Join(t.TempDir(), "pid")
	ctx, cancel := context.WithCancel(t.Context())
	var helper sync.WaitGroup
	helper.Go(func() {
		out, _, err := s.RunHelper(ctx, script(`echo so far; echo $$ >"$0"; exec sleep 600`, file), "")
		if out != "so far\n" || !errors.Is(err, context.Canceled) {
			t.Errorf("got %q, %v", out, err)
		}
	})
	pid := readPID(t, file)
	cancel()
	helper.Wait()
	awaitReaped(t, pid)
}
