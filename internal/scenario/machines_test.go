package scenario

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"vramrun/internal/report"
	"vramrun/internal/simtest"
)

const wouldWait = 75

// knownMachine is a file of testdata/machines, whose figures are from real nvidia-smi outputs.
func knownMachine(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(simtest.Root(t), "testdata", "machines", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func decode[T any](t *testing.T, text []byte, err error) (value T) {
	t.Helper()
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	if err != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	return value
}

// mustRunOn runs a job that holds 1 GiB until it has been measured, and checks its report.
func mustRunOn(t *testing.T, m *simtest.Machine, index int, options ...string) {
	t.Helper()
	words := slices.Concat(options, strings.Fields("-w 0 --fail-on all --report r.json gpujob alloc 1G await go"))
	job := begin(t, m.Command("vramrun", words...))
	job.awaitOutput(t, "vramrun: ")
	if output := job.output.String(); !strings.HasPrefix(output, fmt.Sprintf("vramrun: GPU %d ", index)) {
		t.Fatalf("want a start on GPU %d:\n%s", index, output)
	}
	simtest.Await(t, "the job to be measured", func() bool {
		status, _ := m.Command("vramrun", "--status", "--json").Output() // an error shows no job
		return strings.Contains(string(status), `"held_bytes": 1388314624`)
	})
	m.Touch("go")
	job.mustExit(t, 0, "peak 1.3 GiB")
	text, err := os.ReadFile(m.Path("r.json"))
	if got := decode[report.Report](t, text, err); len(got.Findings) > 0 {
		t.Errorf("findings: %+v", got.Findings)
	}
	if err := os.Remove(m.Path("go")); err != nil {
		t.Fatal(err)
	}
}

func TestKnownMachines(t *testing.T) {
	t.Parallel()
	machines := map[string]struct {
		// index is the GPU that a job gets, and busy is set if a job with no size must wait.
		index int
		busy  bool
		// troubled are the GPUs that --doctor warns of.
		troubled []string
	}{
		"h100":                   {},
		"h100-empty":             {},
		"h100-old-ecc-error":     {},
		"h100x4-failing-queries": {index: 2, troubled: []string{"GPU 0", "GPU 3"}},
		"h100x8":                 {index: 7},
		"l4-server":              {busy: true},
		"rtx4090-remote-desktop": {},
		"rtx4090-trainer":        {busy: true},
		"rtx5060ti-container":    {},
		"rtx5060ti-desktop":      {},
		"rtx5090-desktop":        {},
		"rtxpro6000-trainer":     {busy: true},
	}
	for name, want := range machines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := simtest.New(t, knownMachine(t, name))
			if want.busy {
				begin(t, m.Command("vramrun", "-w", "0", "true")).mustExit(t, wouldWait, "pid 4000001")
				begin(t, m.Command("vramrun", "-w", "0", "-m", "2G", "--exclusive", "true")).mustExit(t, wouldWait, "pid 4000001")
			} else {
				mustRunOn(t, m, want.index)
			}
			mustRunOn(t, m, want.index, "-m", "2G", "-l", "2G")
			begin(t, m.Command("vramrun", "-m", "1G", "-l", "1G", "-w", "0", "gpujob", "alloc", "1500M", "await", "never")).mustExit(t, 123, "ceiling")

			text, err := m.Command("vramrun", "--doctor", "--json").Output()
			doctor := decode[struct {
				Checks []struct{ Name, Result, Message string }
			}](t, text, err)
			var troubled []string
			busy := false
			for _, c := range doctor.Checks {
				busy = busy || c.Name == "idle"
				// The other checks are of the machine that runs this test.
				if c.Result != "ok" && slices.Contains([]string{"gpu", "pool", "idle"}, c.Name) {
					subject, _, _ := strings.Cut(c.Message, ":")
					troubled = append(troubled, subject)
				}
			}
			if busy != want.busy || !slices.Equal(troubled, want.troubled) {
				t.Errorf("want warnings of %v, and that no GPU is idle: %v; got\n%s", want.troubled, want.busy, text)
			}
		})
	}
}

func TestPercentagesThatMakeAWholeFitTogether(t *testing.T) {
	t.Parallel()
	machines := map[string]string{"a desktop with no display": "gpu memory=24G\nprocess gpu=0 pid=4000001 memory=1500M kind=graphics"}
	for _, name := range []string{"h100", "h100-empty", "rtx4090-remote-desktop", "rtx5060ti-container"} {
		machines[name] = knownMachine(t, name)
	}
	for name, machine := range machines {
		for _, count := range []int{2, 10} {
			t.Run(fmt.Sprint(count, " on ", name), func(t *testing.T) {
				t.Parallel()
				m := simtest.New(t, machine)
				var jobs []*background
				// Each asks when the earlier ones are on the card, and the last takes the second's place.
				for i := range count + 1 {
					if i == count {
						m.Touch("go1")
						jobs[1].mustSucceed(t)
					}
					words := fmt.Sprintf("-m %d%% -w 1m --report r%d.json gpujob alloc 1G touch up%[2]d await go%[2]d", 100/count, i)
					jobs = append(jobs, begin(t, m.Command("vramrun", strings.Fields(words)...)))
					m.AwaitFile(fmt.Sprint("up", i))
				}
				var booked []int64
				for i, job := range jobs {
					if m.Touch(fmt.Sprint("go", i)); i != 1 {
						job.mustSucceed(t)
					}
					text, err := os.ReadFile(m.Path(fmt.Sprintf("r%d.json", i)))
					booked = append(booked, decode[struct {
						Devices []struct {
							Booked int64 `json:"booked_bytes"`
						}
					}](t, text, err).Devices[0].Booked)
				}
				if len(slices.Compact(slices.Clone(booked))) != 1 {
					t.Errorf("one percentage booked %v bytes", booked)
				}
			})
		}
	}
}

func TestAProgramThatNamesNoGPUMissesTheJob(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, knownMachine(t, "h100x8"))
	job := begin(t, m.Command("vramrun", "-m", "60G", "gpujob", "alloc", "59G", "touch", "up", "await", "go"))
	m.AwaitFile("up")
	begin(t, m.Command("gpujob", "alloc", "40G", "touch", "go")).mustSucceed(t)
	m.Touch("go")
	job.mustSucceed(t)
}
