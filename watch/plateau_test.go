package watch

import (
	"testing"
	"time"

	"vramrun/internal/units"
)

func TestAPlateauTakesHalfAMinuteOfWorkAtOneSize(t *testing.T) {
	type phase struct {
		seconds  int
		gib      float64
		activity Activity
	}
	for name, c := range map[string]struct {
		phases []phase
		steady float64
	}{
		"steady":           {[]phase{{31, 6, Working}}, 6},
		"too short":        {[]phase{{29, 6, Working}}, 0},
		"loading its data": {[]phase{{100, 1, Resting}, {10, 1, Working}}, 0},
		"growing":          {[]phase{{20, 4, Working}, {20, 5, Working}, {20, 6, Working}}, 0},
		"creeping":         {[]phase{{20, 8, Working}, {20, 8.25, Working}}, 8.25},
		"a late peak":      {[]phase{{40, 6, Working}, {40, 9, Working}}, 6},
		"under MIG":        {[]phase{{31, 6, Untold}}, 6},
		"off the GPU":      {[]phase{{60, 0, Untold}}, 0},
	} {
		var p Plateau
		at := time.Duration(0)
		for _, phase := range c.phases {
			for range phase.seconds {
				at += time.Second
				p.Observe(Sample{At: at, GPUs: []Usage{{Granted: true, Activity: phase.activity, Holders: []Holder{{Bytes: int64(phase.gib * float64(units.GiB))}}}}})
			}
		}
		if want := int64(c.steady * float64(units.GiB)); p.Steady != want {
			t.Errorf("%s: steady at %d, want %d", name, p.Steady, want)
		}
	}
}
