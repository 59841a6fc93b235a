package simtest_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"vramrun/internal/simtest"
)

func TestMain(m *testing.M) {
	if os.Args[0] == probeName {
		probe(os.Args[1:])
		return
	}
	simtest.Main(m)
}

func gpujob(m *simtest.Machine, script string) *exec.Cmd {
	return m.Command("gpujob", strings.Fields(script)...)
}

// finish runs a command and returns its trimmed output, both streams, and its status.
func finish(t *testing.T, cmd *exec.Cmd) (string, int) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	var exit *exec.ExitError
	if err != nil && !errors.As(err, &exit) {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(out)), cmd.ProcessState.ExitCode()
}

func expect(t *testing.T, cmd *exec.Cmd, lines ...string) {
	t.Helper()
	want := strings.Join(lines, "\n")
	if got, status := finish(t, cmd); got != want || status != 0 {
		t.Errorf("%q: status %d, output:\n%s\nwant:\n%s", cmd.Args, status, got, want)
	}
}

func expectFailure(t *testing.T, cmd *exec.Cmd, wantStatus int, wantText string) {
	t.Helper()
	if got, status := finish(t, cmd); !strings.Contains(got, wantText) || status != wantStatus {
		t.Errorf("%q: status %d, output %q; want %d and %q", cmd.Args, status, got, wantStatus, wantText)
	}
}

// start runs a command in the background until the test ends.
func start(t *testing.T, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // Killed by now, or already waited for.
	return cmd
}

func wait(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%q: %v", cmd.Args, err)
	}
}

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
}
