package report

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestAWeekIsThinnedWithoutLosingAPeak(t *testing.T) {
	const samples, interval = 1_209_600, 500 * time.Millisecond
	random := rand.New(rand.NewPCG(1, 2))
	spikes := map[time.Duration]int64{}
	var timeline Timeline
	for i := range samples {
		at, held := time.Duration(i)*interval, 1000+random.Int64N(100)
		if random.IntN(20_000) == 0 {
			held += 1000 + random.Int64N(1000)
			spikes[at] = held
		}
		timeline.Add(at, held)
	}
	if size := cap(timeline.columns); size > 2*timelineColumns || len(timeline.columns) < timelineColumns/2 || len(spikes) < 10 {
		t.Fatalf("%d columns in room for %d, and %d spikes", len(timeline.columns), size, len(spikes))
	}
	for at, held := range spikes {
		if !slices.ContainsFunc(timeline.columns, func(c column) bool { return c.first <= at && at <= c.last && c.most >= held }) {
			t.Errorf("the spike at %s is lost", at)
		}
	}
}
