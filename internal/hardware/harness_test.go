//go:build gpu

package hardware

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/job"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/launch"
)

//go:embed programs
var programs embed.FS

var python = cmp.Or(os.Getenv("PYTHON"), "python3")

// patience allows for a first import of a large framework from a cold disk.
const patience = 3 * time.Minute

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "vramrun" {
		launch.Exit(job.Run(cli.Parse(os.Args[1:], os.Getenv)))
	}
	os.Exit(m.Run())
}

// bench is a work directory with the programs and a ledger of its own.
type bench struct {
	t   testing.TB
	dir string
}

// newBench skips the test unless these Python modules are installed.
func newBench(t testing.TB, modules ...string) *bench {
	t.Helper()
	for _, module := range modules {
		probe := "import importlib.util, sys; sys.exit(importlib.util.find_spec('" + module + "') is None)"
		if exec.Command(python, "-c", probe).Run() != nil {
			t.Skipf("%s has no module %s; set PYTHON to one that does", python, module)
		}
	}
	b := &bench{t, t.TempDir()}
	self, err := os.Executable()
	b.must(err)
	b.must(os.CopyFS(b.dir, programs))
	b.must(os.Symlink(self, b.path("vramrun")))
	return b
}

func (b *bench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bench) touch(name string) { b.must(os.WriteFile(b.path(name), nil, 0o644)) }

func (b *bench) await(what string, happened func() bool) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (b *bench) awaitFile(name string) {
	b.t.Helper()
	b.await(name, func() bool { _, err := os.Stat(b.path(name)); return err == nil })
}

// run is one vramrun, started with a --report.
type run struct {
	*bench
	cmd    *exec.Cmd
	prefix string
}

// start takes vramrun's arguments as one string, in which "python" stands for the interpreter.
func (b *bench) start(arguments string) *run {
	b.t.Helper()
	dir, err := os.MkdirTemp(b.dir, "run")
	b.must(err)
	r := &run{bench: b, prefix: dir + "/"}
	args := strings.Fields(arguments)
	if at := slices.Index(args, "python"); at >= 0 {
		args[at] = python
	}
	r.cmd = exec.Command(b.path("vramrun"), append([]string{"--wait", "2m", "--report", r.prefix + "report"}, args...)...)
	r.cmd.Dir = b.dir
	r.cmd.Env = append(os.Environ(), "VRAMRUN_DIR="+b.path("ledger"), "XDG_STATE_HOME="+b.path("state"))
	// Files, since a survivor would hold a pipe open.
	stdout, err := os.Create(r.prefix + "stdout")
	b.must(err)
	stderr, err := os.Create(r.prefix + "stderr")
	b.must(err)
	r.cmd.Stdout, r.cmd.Stderr = stdout, stderr
	b.must(r.cmd.Start())
	b.t.Cleanup(func() {
		if r.cmd.ProcessState == nil {
			_, _ = r.cmd.Process.Kill(), r.cmd.Wait()
		}
		b.t.Logf("vramrun %s\n%s%s", arguments, r.read("stdout"), r.read("stderr"))
		_, _ = stdout.Close(), stderr.Close()
	})
	return r
}

func (r *run) read(name string) []byte {
	content, _ := os.ReadFile(r.prefix + name)
	return content
}

// finish waits for the run, which must end with this status.
func (r *run) finish(status int) report.Report {
	r.t.Helper()
	giveUp := time.AfterFunc(patience, func() { _ = r.cmd.Process.Kill() })
	defer giveUp.Stop()
	_ = r.cmd.Wait() // the report has the status
	var result report.Report
	r.must(json.Unmarshal(r.read("report"), &result))
	if result.ExitCode != status {
		r.t.Fatalf("exit status %d, want %d", result.ExitCode, status)
	}
	return result
}

// training is what train.py prints.
type training struct {
	FirstLoss      float64 `json:"first_loss"`
	LastLoss       float64 `json:"last_loss"`
	StepsPerSecond float64 `json:"steps_per_second"`
}

func (r *run) training() training {
	r.t.Helper()
	var result training
	r.must(json.Unmarshal(r.read("stdout"), &result))
	if result.LastLoss >= result.FirstLoss {
		r.t.Errorf("the model learnt nothing: %+v", result)
	}
	return result
}

func kinds(result report.Report) []string {
	var found []string
	for _, finding := range result.Findings {
		found = append(found, finding.Kind)
	}
	return found
}

// computeMemory is what nvidia-smi says that all compute processes hold. The
// suite wants the machine to itself, since PIDs may not be comparable.
func (b *bench) computeMemory() int64 {
	b.t.Helper()
	output, err := exec.Command("nvidia-smi", "--query-compute-apps=used_memory", "--format=csv,noheader,nounits").Output()
	b.must(err)
	var total int64
	for _, field := range bytes.Fields(output) {
		mib, err := strconv.ParseInt(string(field), 10, 64)
		b.must(err)
		total += mib * units.MiB
	}
	return total
}
