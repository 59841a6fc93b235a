package simtest

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"vramrun/internal/proc"
)

// Driver selects the NVML symbols of one driver release.
type Driver string

// The simulator's builds of NVML.
const (
	Current Driver = ""
	Old     Driver = "old"
	R535    Driver = "r535"
)

// Machine is one simulated machine, with a ledger of its own.
type Machine struct {
	Dir       string // Where commands run. Every user may write here.
	SimDir    string // VRAMSIM_DIR
	LedgerDir string // VRAMRUN_DIR, which is left for vramrun to create.
	Driver    Driver // Applies to later calls of Env and Command.

	tb    testing.TB
	extra []string
}

// New makes a machine from the text of a machine file, and removes it when the
// test ends. That also ends any gpujob that is still waiting.
func New(tb testing.TB, machineText string) *Machine {
	tb.Helper()
	Build(tb)
	return NewSimulator(tb, machineText)
}

// NewSimulator is [New] for tests that don't run vramrun, and doesn't build it.
func NewSimulator(tb testing.TB, machineText string) *Machine {
	tb.Helper()
	must(tb, buildSimulator())
	dir, err := os.MkdirTemp("", "vramrun-test-") // Other users can't enter tb.TempDir.
	must(tb, err)
	tb.Cleanup(func() {
		// Jobs that are still running can add files until they notice.
		Await(tb, "the removal of "+dir, func() bool { return os.RemoveAll(dir) == nil })
	})
	m := &Machine{Dir: dir, SimDir: simDir(dir), LedgerDir: ledgerDir(dir), tb: tb}
	must(tb, layOut(dir, machineText))
	return m
}

// Setup makes a machine in a directory that the caller owns and removes, such
// as a testscript's, and returns the environment that [Machine.Env] would.
func Setup(workDir, machineText string) ([]string, error) {
	if err := buildVramrun(); err != nil {
		return nil, err
	}
	if err := layOut(workDir, machineText); err != nil {
		return nil, err
	}
	return environment(workDir, Current), nil
}

// LibraryPath returns the LD_LIBRARY_PATH for a driver, once a machine has been made.
func LibraryPath(driver Driver) string { return filepath.Join(binDir, string(driver)) }

// WriteMachine atomically replaces the machine file in a VRAMSIM_DIR.
func WriteMachine(simDir, machineText string) error {
	draft, err := os.CreateTemp(simDir, ".machine-")
	if err != nil {
		return err
	}
	// The simulator takes an empty file for a half-written one.
	_, err = draft.WriteString(machineText + "\n")
	if err := errors.Join(err, draft.Chmod(0o644), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), filepath.Join(simDir, "machine"))
}

func simDir(workDir string) string    { return filepath.Join(workDir, ".sim") }
func ledgerDir(workDir string) string { return filepath.Join(workDir, ".ledger") }
func homeDir(workDir string) string   { return filepath.Join(workDir, ".home") }

func layOut(workDir, machineText string) error {
	for _, dir := range []string{workDir, simDir(workDir), homeDir(workDir)} {
		if err := errors.Join(os.MkdirAll(dir, 0o777), os.Chmod(dir, 0o777)); err != nil {
			return err
		}
	}
	return WriteMachine(simDir(workDir), machineText)
}

func environment(workDir string, driver Driver) []string {
	return []string{
		"PATH=" + binDir + string(os.PathListSeparator) + os.Getenv("PATH"),
		"LD_LIBRARY_PATH=" + LibraryPath(driver),
		"VRAMSIM_DIR=" + simDir(workDir),
		"VRAMRUN_DIR=" + ledgerDir(workDir),
		"VRAMRUN_CONFIG=" + os.DevNull,
		"HOME=" + homeDir(workDir),
		"XDG_STATE_HOME=" + filepath.Join(homeDir(workDir), "state"),
		"GORACE=atexit_sleep_ms=0 halt_on_error=1 log_path=" + filepath.Join(racesDir(), "race"),
	}
}

// Env returns a whole environment for the machine. Only the tail of PATH is inherited.
func (m *Machine) Env() []string { return append(environment(m.Dir, m.Driver), m.extra...) }

// Setenv adds a variable to later calls of Env and Command.
func (m *Machine) Setenv(name, value string) { m.extra = append(m.extra, name+"="+value) }

// Set replaces the machine file. Running processes see it at their next call.
func (m *Machine) Set(machineText string) {
	m.tb.Helper()
	must(m.tb, WriteMachine(m.SimDir, machineText))
}

// Command prepares a command that runs in Dir with Env. If it is still running
// when the test ends, it is killed.
func (m *Machine) Command(name string, args ...string) *exec.Cmd {
	path := name
	if name == "vramrun" || name == "gpujob" {
		path = filepath.Join(binDir, name)
	}
	cmd := exec.CommandContext(m.tb.Context(), path, args...)
	cmd.Args[0] = name
	cmd.Dir = m.Dir
	cmd.Env = m.Env()
	return cmd
}

// Path returns the path of a file in Dir.
func (m *Machine) Path(name string) string { return filepath.Join(m.Dir, name) }

// Touch creates a file in Dir, such as one that a gpujob awaits.
func (m *Machine) Touch(name string) {
	m.tb.Helper()
	must(m.tb, os.WriteFile(m.Path(name), nil, 0o644))
}

// AwaitFile waits for a file to appear in Dir and returns its text, trimmed.
func (m *Machine) AwaitFile(name string) string {
	m.tb.Helper()
	var data []byte
	Await(m.tb, "the file "+name, func() bool {
		var err error
		data, err = os.ReadFile(m.Path(name))
		return err == nil
	})
	return strings.TrimSpace(string(data))
}

// OOMs returns how many allocations the machine has refused for lack of memory.
func (m *Machine) OOMs() int {
	m.tb.Helper()
	data, err := os.ReadFile(filepath.Join(m.SimDir, "oom"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		m.tb.Fatal(err)
	}
	return bytes.Count(data, []byte("\n"))
}

// Await polls until an event has happened, and fails the test if it never does.
func Await(tb testing.TB, what string, happened func() bool) {
	tb.Helper()
	const timeout = 90 * time.Second // Under gpujob's own, so that this message comes first.
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; !happened(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up after %v waiting for %s", timeout, what)
		}
		time.Sleep(pause)
	}
}

// WatcherOf returns the PID of a keeper's watcher, or 0 if it has none.
func WatcherOf(keeper int) int {
	for _, child := range proc.Children(keeper) {
		if info, err := proc.Stat(child); err == nil && info.Name == "vram-watcher" && !info.Ended() {
			return child
		}
	}
	return 0
}
