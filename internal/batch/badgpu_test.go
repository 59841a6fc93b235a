package batch

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/report"
	"vramrun/internal/voice"
)

// runSweep runs 1,000 lines of a minute each on GPUs a to d, each on the one that is free first.
// It returns the GPUs that were set aside for good, and how many lines failed their last try.
func runSweep(t *testing.T, retries int, fails func(number, try int, uuid string) bool) (aside string, lost int) {
	null, err := os.Create(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer null.Close()
	h, v, pool := gpuRecords{}, voice.New(null, voice.Quiet), strings.Split("abcd", "")
	freeAt, now := map[string]time.Time{}, time.Unix(0, 0)
	for number := range 1000 {
		l := &line{request: &request{pool: pool, gpus: 1}}
		for try := 0; try <= retries; try++ {
			avoid := h.avoid(l, now)
			allowed := slices.DeleteFunc(slices.Clone(pool), func(uuid string) bool { return slices.Contains(avoid[:min(len(avoid), 3)], uuid) })
			uuid := slices.MinFunc(allowed, func(a, b string) int { return freeAt[a].Compare(freeAt[b]) })
			if now = now.Add(time.Second); freeAt[uuid].After(now) {
				now = freeAt[uuid]
			}
			job := &report.Report{Outcome: report.Finished, Devices: []report.Device{{UUID: uuid}}}
			if fails(number, try, uuid) {
				job.ExitCode = 1
			}
			h.note(l, journal.Verdict(job), now, v)
			if job.ExitCode == 0 {
				freeAt[uuid] = now.Add(time.Minute)
				break
			} else if try == retries {
				lost++
			}
		}
	}
	for _, uuid := range pool {
		if h.of(uuid).streak.rest == forGood {
			aside += uuid
		}
	}
	return aside, lost
}

func TestOnlyBadGPUsAreSetAside(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct {
		name     string
		fails    func(number, try int, uuid string) bool
		aside    string
		mostLost int
	}{
		{"one bad GPU", func(_, _ int, uuid string) bool { return uuid == "a" }, "a", 4},
		{"three bad GPUs", func(_, _ int, uuid string) bool { return uuid != "c" }, "abd", 12},
		{"a GPU that goes bad", func(number, _ int, uuid string) bool { return number > 500 && uuid == "b" }, "b", 4},
		{"broken lines", func(int, int, string) bool { return true }, "", 1000},
		{"a broken half", func(number, _ int, _ string) bool { return number >= 500 }, "", 500},
		{"broken stretches", func(number, _ int, _ string) bool { return number%100 < 10 }, "", 100},
		{"lines that need a second try", func(_, try int, _ string) bool { return try == 0 }, "", 1000},
		{"flaky lines", func(int, int, string) bool { return random.IntN(5) == 0 }, "", 300},
	} {
		for _, retries := range []int{0, 2} {
			if aside, lost := runSweep(t, retries, c.fails); aside != c.aside || lost > c.mostLost {
				t.Errorf("%s, %d retries: %q set aside and %d lines lost, want %q and at most %d", c.name, retries, aside, lost, c.aside, c.mostLost)
			}
		}
	}
}
