package scenario

import (
	"io"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"vramrun/internal/simtest"
)

// screen collects what a command writes to its terminal.
type screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screen) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(data)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *screen) await(t *testing.T, text string) {
	t.Helper()
	simtest.Await(t, text, func() bool { return strings.Contains(s.String(), text) })
}

func onTerminal(t *testing.T, cmd *exec.Cmd, variables ...string) *screen {
	t.Helper()
	cmd.Env = append(append(cmd.Env, "TERM=xterm"), variables...)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 80})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = terminal.Close() })
	s := &screen{}
	go func() { _, _ = io.Copy(s, terminal) }() // ends with the command
	return s
}

func TestStatusHasColourOnATerminalUnlessRefused(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	for variable, want := range map[string]bool{"NO_COLOR=": true, "NO_COLOR=1": false, "TERM=dumb": false} {
		s := onTerminal(t, m.Command("vramrun", "--status"), variable)
		s.await(t, "Nobody is waiting")
		if got := strings.Contains(s.String(), "\x1b["); got != want {
			t.Errorf("with %s, colour is %v", variable, got)
		}
	}
}

func TestWaitingIsALiveLineOnATerminal(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	watcher := onTerminal(t, m.Command("vramrun", "--status", "--watch", "--interval", "20ms"))
	watcher.await(t, "Nobody is waiting")
	holder := begin(t, m.Command("vramrun", "gpujob", "touch", "up", "await", "go"))
	m.AwaitFile("up")

	s := onTerminal(t, m.Command("vramrun", "-m", "1G", "true"))
	s.await(t, "the rest is held by")
	s.await(t, "1st in the queue after")
	watcher.await(t, "1 GiB on 1 GPU")
	m.Touch("go")
	holder.mustSucceed(t)
	s.await(t, "booked after")
	if before, _, _ := strings.Cut(s.String(), "vramrun: GPU 0"); strings.Count(before, "\n") != 1 || !strings.HasSuffix(before, "\r\x1b[K") {
		t.Errorf("the waiting line was not replaced in place: %q", s)
	}
}
