package batch

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// The gate lets a line through as soon as, and no sooner than, every line that it waits for is over.
func TestTheGateKeepsTheOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(16, 1))
	for range 300 {
		lines := make([]*line, 1+random.IntN(12))
		for i := range lines {
			lines[i] = &line{place: i}
			if lines[i].Stage = i; random.IntN(2) == 0 {
				lines[i].Before = i + 1 + random.IntN(4)
			}
		}
		g := newGate(lines)
		for running := g.release(); len(running) > 0; running = append(running, g.release()...) {
			for _, l := range lines {
				waits := slices.ContainsFunc(lines, func(other *line) bool { return !other.over && other.Before > 0 && other.Before <= l.Stage })
				if l.released == waits {
					t.Fatalf("line %d: released is %v, and waits is %v", l.place, l.released, waits)
				}
			}
			at := random.IntN(len(running))
			running[at].over = true
			running = slices.Delete(running, at, at+1)
		}
		if slices.ContainsFunc(lines, func(l *line) bool { return !l.over }) {
			t.Fatal("a line was never let through")
		}
	}
}
