package scenario

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"vramrun/internal/report"
	"vramrun/internal/simtest"
)

// cleanedJob is a job under --enforce alloc that waits between two processes, of which the second must be refused.
type cleanedJob struct {
	*simtest.Machine
	// tmp is its TMPDIR, and the only place that a cleaner is given.
	tmp string
	cmd *exec.Cmd
	log strings.Builder
}

func startCleanedJob(t *testing.T) *cleanedJob {
	j := &cleanedJob{Machine: simtest.New(t, "gpu"), tmp: t.TempDir()}
	j.Setenv("TMPDIR", j.tmp)
	// The first process stays, so the second is refused only if they still share one budget.
	j.cmd = j.Command("vramrun", "-l", "10G", "--enforce", "alloc", "--report", "report.json", "sh", "-c",
		"gpujob alloc 6G touch up await end & gpujob await go; gpujob alloc-fails 6G; status=$?; touch end; wait; exit $status")
	j.cmd.Stderr = &j.log
	if err := j.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	j.AwaitFile("up")
	if len(j.files()) != 2 {
		t.Fatalf("the limiter's files are %q", j.files())
	}
	return j
}

func (j *cleanedJob) files() []string {
	library, _ := filepath.Glob(filepath.Join(j.tmp, "vramrun-limiter-*", "lib*")) // the patterns are sound
	counters, _ := filepath.Glob(filepath.Join(j.tmp, "vramrun-limiter-*", "job-*"))
	return append(library, counters...)
}

func (j *cleanedJob) clean(t *testing.T, command ...string) {
	if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", command, err, out)
	}
}

// finish returns whether the peak was called exact.
func (j *cleanedJob) finish(t *testing.T) bool {
	j.Touch("go")
	if err := j.cmd.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &j.log)
	}
	var r report.Report
	if err := json.Unmarshal([]byte(j.AwaitFile("report.json")), &r); err != nil {
		t.Fatal(err)
	}
	if len(r.Findings) != 1 || r.Findings[0].Kind != "limit" {
		t.Errorf("the findings are %+v, want the refusal", r.Findings)
	}
	if left := j.files(); len(left) != 1 {
		t.Errorf("%q is left, want only the library", left)
	}
	return *r.Devices[0].PeakExact
}

func TestSystemdTmpfilesLeavesTheLimiter(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("systemd-tmpfiles"); err != nil && os.Getenv("REQUIRE_TOOLS") == "" {
		t.Skip("needs systemd-tmpfiles")
	}
	j := startCleanedJob(t)
	config, litter := j.Path("clean.conf"), filepath.Join(j.tmp, "litter")
	for path, text := range map[string]string{config: fmt.Sprintf("e %s - - - 0\n", j.tmp), litter: ""} {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	j.clean(t, "systemd-tmpfiles", "--clean", config)
	if _, err := os.Stat(litter); err == nil {
		t.Error("the cleaner removed nothing")
	}
	if !j.finish(t) {
		t.Errorf("the peak is not exact\n%s", &j.log)
	}
}

func TestARemovalSpoilsTheExactPeak(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu accounting=on")
	m.Setenv("TMPDIR", t.TempDir())
	out, err := m.Command("vramrun", "-m", "10G", "--enforce", "alloc", "--report", "report.json", "sh", "-c", `gpujob alloc 1G; rm "$VRAMRUN_LIMITER"`).CombinedOutput()
	if text := m.AwaitFile("report.json"); err != nil || !strings.Contains(text, `"peak_exact": false`) {
		t.Errorf("%v\n%s\n%s", err, out, text)
	}
}
