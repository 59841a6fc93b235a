package launch_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"vramrun/internal/simtest"
)

var (
	probeOnce sync.Once
	probeDir  string
	errProbe  error
)

func TestMain(m *testing.M) {
	// Whatever the test runner left open would show up in the command.
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	m.Run()
	simtest.Cleanup()
	if probeDir != "" {
		_ = os.RemoveAll(probeDir)
	}
}

// probe returns the path of testdata/probe, built.
func probe(t *testing.T) string {
	t.Helper()
	if path := os.Getenv(ownProcessVariable); path != "" {
		return path
	}
	source := filepath.Join(simtest.Root(t), "testdata", "probe", "probe.c")
	probeOnce.Do(func() {
		if probeDir, errProbe = os.MkdirTemp("", "vramrun-probe-"); errProbe != nil {
			return
		}
		if out, err := exec.Command("cc", "-Wall", "-o", filepath.Join(probeDir, "probe"), source).CombinedOutput(); err != nil {
			errProbe = fmt.Errorf("building the probe: %w\n%s", err, out)
		}
	})
	check(t, errProbe)
	return filepath.Join(probeDir, "probe")
}

const ownProcessVariable = "LAUNCH_TEST_PROBE"

// inOwnProcess runs a top-level test again in a new process, since a Supervisor
// takes one over for good. It reports whether this is that process. settings
// are those of `probe with`.
func inOwnProcess(t *testing.T, settings ...string) bool {
	t.Helper()
	if os.Getenv(ownProcessVariable) != "" {
		return true
	}
	args := append(append([]string{"with"}, settings...), "--", os.Args[0], "-test.v", "-test.timeout=1m", "-test.run=^"+t.Name()+"$")
	cmd := exec.Command(probe(t), args...)
	cmd.Env = append(os.Environ(), ownProcessVariable+"="+probe(t), "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}
