package scenario

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/ledger"
	"vramrun/internal/simtest"
)

const torchrun = "torchrun --standalone --nproc-per-node 2 train.py"

// training is a machine with real PyTorch first on its PATH, and the trainer in its directory.
type training struct {
	*simtest.Machine
	t *testing.T
}

func newTraining(t *testing.T) training {
	t.Helper()
	launcher, err := exec.LookPath("torchrun")
	if dir := os.Getenv("PYTORCH_BIN"); dir != "" {
		launcher, err = exec.LookPath(filepath.Join(dir, "torchrun"))
	}
	if err != nil && os.Getenv("REQUIRE_PYTORCH") != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("PyTorch is absent: %v", err)
	}
	m := simtest.New(t, "gpu")
	m.Setenv("PATH", strings.Join([]string{simtest.Build(t), filepath.Dir(launcher), os.Getenv("PATH")}, ":"))
	m.Setenv("GLOO_SOCKET_IFNAME", "lo")
	if err := os.Symlink(filepath.Join(simtest.Root(t), "testdata", "pytorch", "train.py"), m.Path("train.py")); err != nil {
		t.Fatal(err)
	}
	return training{m, t}
}

func (m training) vramrun(arguments string) *background {
	return begin(m.t, m.Command("vramrun", strings.Fields("-m 4G "+arguments)...))
}

// awaitRanks waits until they train, and vramrun has seen them on the GPU.
func (m training) awaitRanks(ranks int) {
	m.t.Helper()
	m.AwaitFile(fmt.Sprint("training", ranks-1))
	simtest.Await(m.t, "the ranks to be measured", func() bool {
		entries, _ := ledger.At(m.LedgerDir).Scan() // an error shows as no entry
		return slices.ContainsFunc(entries, func(entry ledger.Entry) bool { return len(entry.PIDs) == ranks })
	})
}

// wantSaved checks that the checkpoint loads, and that the one log with this pattern has the line of its step.
func (m training) wantSaved(pattern string) {
	m.t.Helper()
	logs, _ := filepath.Glob(m.Path(pattern))
	if len(logs) != 1 {
		m.t.Fatalf("the logs are %v", logs)
	}
	log, _ := os.ReadFile(logs[0])
	saved, err := os.ReadFile(m.Path("saved"))
	if err != nil || !strings.Contains(string(log), string(saved)+"\n") || strings.Contains(string(log), "gets KILL") {
		m.t.Errorf("the checkpoint is of %q (%v), and the log is\n%s", saved, err, log)
	}
}

func (m training) detachAndCancel(command string, ranks int) {
	m.t.Helper()
	m.vramrun("--detach --name train " + command).mustSucceed(m.t)
	m.awaitRanks(ranks)
	begin(m.t, m.Command("vramrun", "--cancel", "train")).mustSucceed(m.t)
	m.wantSaved("vramrun-*.log")
}

func TestPyTorchSavesWhenItIsStopped(t *testing.T) {
	t.Parallel()
	newTraining(t)
	t.Run("alone, by --cancel", func(t *testing.T) { newTraining(t).detachAndCancel("python train.py", 1) })
	t.Run("spawned, by --cancel", func(t *testing.T) { newTraining(t).detachAndCancel("python train.py --spawn", 2) })
	t.Run("under torchrun, by --cancel", func(t *testing.T) { newTraining(t).detachAndCancel(torchrun, 2) })

	t.Run("under torchrun, in a batch", func(t *testing.T) {
		m := newTraining(t)
		writeLines(t, m.Machine, torchrun)
		batch := m.vramrun("--batch jobs.txt")
		m.awaitRanks(2)
		if err := batch.Process.Signal(syscall.SIGTERM); err != nil {
			t.Fatal(err)
		}
		if _ = batch.Wait(); recorded(t, m.Machine)[1] != journal.Interrupted {
			t.Errorf("the line is not recorded as interrupted:\n%s", &batch.output)
		}
		m.wantSaved("jobs.txt.logs/*.log")
	})

	// How long PyTorch takes to start depends on the machine's load, so a limit that came too soon is doubled.
	t.Run("under torchrun, by --time", func(t *testing.T) {
		for limit := 15 * time.Second; limit <= 2*time.Minute; limit *= 2 {
			m := newTraining(t)
			m.vramrun(fmt.Sprint("--detach --report r.json -t ", limit, " ", torchrun)).mustSucceed(t)
			time.Sleep(limit - time.Second)
			_, notTraining := os.Stat(m.Path("training1"))
			if report := m.AwaitFile("r.json"); notTraining == nil {
				if !strings.Contains(report, `"time-limit"`) {
					t.Errorf("the report is %s", report)
				}
				m.wantSaved("vramrun-*.log")
				return
			}
		}
		t.Error("it never began to train")
	})
}
