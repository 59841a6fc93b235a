package scenario

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"vramrun/internal/batch/script/scripttest"
	"vramrun/internal/simtest"
)

var generatedScripts = flag.Int("scripts", 0, "how many more sweep scripts to generate; with any, every written script runs, and is also killed in every job")

func scriptsToTry(generated int) map[string]string {
	scripts := scripttest.Scripts()
	for seed := range uint64(generated + *generatedScripts) {
		scripts[fmt.Sprint("generated-", seed)] = scripttest.Generate(1000 + seed)
	}
	return scripts
}

// Without -scripts only these and the previewed ones run, to keep the suite short.
var quickScripts = strings.Fields("arrays stages function pipe-status failure-stops failure-in-background wait-counted pools throttle" +
	" here-documents options values-of-jobs globs-of-jobs wrapped server traced")

// These change files in the most ways.
var previewedScripts = strings.Fields("unusual-calls cleaned-first children whole-log xargs comments traps redirected-set-up")

func TestBatchRunsWhatBashWould(t *testing.T) {
	t.Parallel()
	for name, text := range scriptsToTry(2) {
		if *generatedScripts == 0 && !strings.HasPrefix(name, "generated") && !slices.Contains(previewedScripts, name) && !slices.Contains(quickScripts, name) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, place := scriptMachine(t, text)
			want := place.Bash("/bin/bash")
			place.Reset()
			if *generatedScripts > 0 || slices.Contains(previewedScripts, name) {
				untouched := place.Outcome()
				if output, _ := scriptBatch(m, place, "--dry-run").CombinedOutput(); scripttest.Differences(untouched, place.Outcome(), isOneGPUOf) != nil {
					t.Fatalf("the preview has changed something: %v\n%s", scripttest.Differences(untouched, place.Outcome(), isOneGPUOf), output)
				}
			}
			var stdout, stderr bytes.Buffer
			cmd := scriptBatch(m, place, "-q")
			cmd.Stdout, cmd.Stderr = &stdout, &stderr
			err := cmd.Run()
			got := place.Outcome()
			if (err != nil) != got.Failed || len(got.Calls) == 0 {
				t.Errorf("%d programs ran, and one failed: %v; the batch ended with %v", len(got.Calls), got.Failed, err)
			}
			found := append(scripttest.Differences(want, got, isOneGPUOf), outputDifferences(m, place, want.Output, stdout.String())...)
			if found != nil || t.Failed() {
				t.Errorf("%s\nin:\n%s\n%s", strings.Join(found, "\n"), text, &stderr)
			}
		})
	}
}

// outputDifferences has each line of bash's be in the batch's own output, in order, or else in a log.
func outputDifferences(m *simtest.Machine, place *scripttest.Place, bash, batch string) (found []string) {
	logs, _ := filepath.Glob(m.Path("logs/*.log"))
	var logged []string
	for _, log := range logs {
		content, _ := os.ReadFile(log) // then a line is missed
		logged = slices.AppendSeq(logged, strings.Lines(string(content)))
	}
	left := slices.Collect(strings.Lines(batch))
	for line := range strings.Lines(bash) {
		if at := slices.Index(left, line); at == 0 || at > 0 && place.Overlaps() {
			left = slices.Delete(left, at, at+1)
		} else if at = slices.Index(logged, line); at >= 0 {
			logged = slices.Delete(logged, at, at+1)
		} else {
			found = append(found, "only bash prints "+line)
		}
	}
	for _, line := range left {
		found = append(found, "only the batch prints "+line)
	}
	return found
}

// These have no failure and no &, so a batch that is killed in a job has finished exactly those before it.
var resumedScripts = strings.Fields("cleaned-first edited-config whole-log values-of-jobs")

func TestBatchResumedAtAnyJobComesToWhatBashWould(t *testing.T) {
	t.Parallel()
	for name, text := range scriptsToTry(0) {
		if *generatedScripts == 0 && !slices.Contains(resumedScripts, name) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, place := scriptMachine(t, text)
			want := place.Bash("/bin/bash")
			if want.Failed || place.Overlaps() {
				t.Skip("what has finished at the kill is not known")
			}
			// Each run is killed in its second job, so that one batch is killed in every job but the first, and another in that.
			for _, first := range []int{1, 2} {
				place.Reset()
				if err := os.RemoveAll(m.Path("logs")); err != nil {
					t.Fatal(err)
				}
				for call, hold := first, first; call <= len(want.Calls) && (call == first || first == 2); call, hold = call+1, hold+2 {
					held, release := place.Hold(hold)
					cmd := scriptBatch(m, place, "--resume")
					if err := cmd.Start(); err != nil {
						t.Fatal(err)
					}
					simtest.Await(t, fmt.Sprint("call ", call), held)
					_, _ = cmd.Process.Kill(), cmd.Wait() // it dies of that
					release()
				}
				// The last has nothing left to do.
				for range 2 {
					output, err := scriptBatch(m, place, "--resume").CombinedOutput()
					if found := scripttest.Differences(want, place.Outcome(), isOneGPUOf); found != nil || err != nil {
						t.Fatalf("killed from call %d on: %v\n%s\nin:\n%s\n%s", first, err, strings.Join(found, "\n"), text, output)
					}
				}
			}
		})
	}
}

func TestBatchUnderParallelComesToWhatBashWould(t *testing.T) {
	t.Parallel()
	for name, text := range scriptsToTry(1) {
		// A chain's turns need one another, and set -e stops turns only once one has failed.
		isWritten := !strings.HasPrefix(name, "generated")
		if name == "chain" || isWritten && (*generatedScripts == 0 && !slices.Contains(resumedScripts, name) || strings.Contains(text, "--exit")) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, place := scriptMachine(t, text)
			place.Parallel = true
			want := place.Bash("/bin/bash")
			place.Reset()
			output, _ := scriptBatch(m, place, "--parallel").CombinedOutput()
			if found := scripttest.Differences(want, place.Outcome(), isOneGPUOf); found != nil {
				t.Errorf("%s\nin:\n%s\n%s", strings.Join(found, "\n"), text, output)
			}
		})
	}
}

// scriptBatch lets a stage last a little, so that a job that starts too early sees that.
func scriptBatch(m *simtest.Machine, place *scripttest.Place, options ...string) *exec.Cmd {
	cmd := m.Command("vramrun", slices.Concat([]string{"-m", "1G", "--logs", m.Path("logs"), "--batch", scripttest.Name}, options)...)
	cmd.Dir, cmd.Env = place.Dir, append(slices.Clip(place.Env), "STAGE_SECONDS=0.05")
	return cmd
}

// scriptMachine gives bash and the batch the same variables.
func scriptMachine(t *testing.T, text string) (*simtest.Machine, *scripttest.Place) {
	m, place := simtest.New(t, "gpu\ngpu"), scripttest.NewPlace(t, text)
	place.Env[0] += ":" + simtest.Build(t)
	for _, entry := range m.Env() {
		if !strings.HasPrefix(entry, "PATH=") && !strings.HasPrefix(entry, "HOME=") {
			place.Env = append(place.Env, entry)
		}
	}
	return m, place
}

func isOneGPUOf(pool, seen string) bool {
	return slices.Contains(strings.Split(strings.Replace(pool, "none", "0,1", 1), ","), seen)
}
