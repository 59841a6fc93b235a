package guard

import (
	"testing"
	"time"
)

func TestVerdicts(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	type sample struct {
		seconds float64
		uuid    string
		excess  int64
		want    Action
	}
	strict := func(action Action) []sample {
		return []sample{{0, "a", 0, Allow}, {1, "a", 1, action}, {2, "a", gib, Allow}, {2, "b", 1, action}}
	}
	for _, tc := range []struct {
		name    string
		mode    Mode
		limit   int64
		samples []sample
	}{
		{"poll stops at one byte, once a GPU", Poll, 10 * gib, strict(Stop)},
		{"auto is poll", Auto, 10 * gib, strict(Stop)},
		{"warn only reports", Warn, 10 * gib, strict(Report)},
		{"alloc allows 512 MiB", Alloc, 10 * gib, []sample{
			{0, "a", 512 * mib, Allow}, {60, "a", 512 * mib, Allow},
			{61, "a", 512*mib + 1, Allow}, {62.9, "a", 512*mib + 1, Allow}, {63, "a", 512*mib + 1, Stop}, {64, "a", gib, Allow},
		}},
		{"alloc allows 2%", Alloc, 50 * gib, []sample{
			{0, "a", gib, Allow}, {60, "a", gib, Allow}, {61, "a", gib + 1, Allow}, {63, "a", gib + 1, Stop},
		}},
		{"alloc starts again after a dip", Alloc, 10 * gib, []sample{
			{0, "a", gib, Allow}, {1, "a", 0, Allow}, {2, "a", gib, Allow}, {3, "a", gib, Allow}, {4, "a", gib, Stop},
		}},
		{"alloc times each GPU", Alloc, 10 * gib, []sample{
			{0, "a", gib, Allow}, {1, "b", 0, Allow}, {2, "b", gib, Allow}, {2, "a", gib, Stop}, {4, "b", gib, Stop},
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			ceiling := NewCeiling(tc.mode)
			for _, s := range tc.samples {
				at := time.Duration(s.seconds * float64(time.Second))
				if got := ceiling.Judge(at, s.uuid, tc.limit+s.excess, tc.limit); got != s.want {
					t.Errorf("%+v: got %v", s, got)
				}
			}
		})
	}
}
