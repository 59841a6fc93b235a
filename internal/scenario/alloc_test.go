package scenario

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"vramrun/internal/simtest"
)

// randomProgram is a list of gpujob steps. After each allocation it prints what it holds, which shows a refusal.
func randomProgram(seed uint64) []string {
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	size := func() int { return 1 + random.IntN([]int{3 << 20, 300 << 20, 3 << 30, 7 << 30}[random.IntN(4)]) }
	kind := func() string {
		return "kind " + pick("plain", "plain", "plain-async-free", "pitched", "pitched-wide", "array", "mipmap", "handle", "mapped", "async", "async", "pool", "pool")
	}
	steps := []string{"context"}
	for range 60 {
		switch roll := random.IntN(100); {
		case roll < 40:
			steps = append(steps, fmt.Sprintf("%s try-alloc %d print-held", kind(), size()))
		case roll < 47:
			steps = append(steps, fmt.Sprintf("kind module alloc %d", size()/2+1))
		case roll < 51:
			steps = append(steps, fmt.Sprintf("%s fill %d print-held", kind(), 40<<20+random.IntN(100<<20)))
		case roll < 73:
			steps = append(steps, pick("try-free", "try-free", "try-free", "free-all"))
		case roll < 85:
			steps = append(steps, "via "+pick("linked", "linked-ptsz", "dlsym", "proc-address", "ptsz"))
		case roll < 92:
			steps = append(steps, pick("sync", "sync-event", "trim"))
		default: // How much the pools keep in reserve is the driver's choice, so they are emptied first.
			steps = append(steps, "sync-event trim print-memory")
		}
	}
	return steps
}

// runOnSmallCard drops the modules that don't fit, which a ceiling is more lenient with than a card.
func runOnSmallCard(t *testing.T, card *simtest.Machine, steps []string) (script, lines []string) {
	for {
		script = nil
		for i, step := range steps {
			script = append(script, strings.Fields(fmt.Sprintf("print step-%d %s", i, step))...)
		}
		out, err := card.Command("gpujob", script...).Output()
		lines = strings.Split(strings.TrimSpace(string(out)), "\n")
		if err == nil {
			return script, lines
		}
		var failed int
		if _, err := fmt.Sscanf(lines[len(lines)-1], "step-%d", &failed); err != nil || !strings.HasPrefix(steps[failed], "kind module") {
			t.Fatalf("bare, %q printed %q", script, lines)
		}
		steps = slices.Delete(steps, failed, failed+1)
	}
}

func TestALimitActsLikeACardOfThatSize(t *testing.T) {
	const harsh = "driver pending-frees=on\n"
	for name, driver := range map[string]string{
		"exact":              "driver rounding=0\n",
		"rounding":           "",
		"pending frees":      "driver rounding=0 pending-frees=on\n",
		"costly":             harsh + simtest.Costly,
		"beside an outsider": harsh + "gpu\nprocess gpu=0 pid=4000001 memory=30G\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			settings, _, _ := strings.Cut(driver, "gpu\n")
			// A limit doesn't count the overhead, which no list shows.
			card, large := simtest.New(t, settings+"gpu memory=6G reserved=0 overhead=0"), simtest.New(t, driver+"gpu")
			for seed := range uint64(12) {
				script, want := runOnSmallCard(t, card, randomProgram(seed))
				out, err := large.Command("vramrun", append(strings.Fields("-d 0 -l 6G --enforce alloc gpujob"), script...)...).Output()
				got := strings.Split(strings.TrimSpace(string(out)), "\n")
				if err != nil || !slices.Equal(got, want) {
					same := 0
					for same < min(len(got), len(want))-1 && got[same] == want[same] {
						same++
					}
					t.Errorf("seed %d: %v; after %q it printed %q, want %q\ngpujob %s", seed, err, want[max(same-1, 0)], got[same], want[same], strings.Join(script, " "))
				}
			}
		})
	}
}
