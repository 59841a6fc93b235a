package watch

import (
	"slices"
	"time"

	"vramrun/internal/units"
)

// A climb is judged on the floors of this many stretches. Floors ignore spikes and the teeth of a sawtooth.
const climbSteps = 9

// stretch condenses the samples of a length of time.
type stretch struct {
	began time.Duration
	floor int64
	// hard counts the samples in which the job worked hard.
	samples, hard int
}

// scale looks for a climb in stretches of one width. Its size is fixed, however long the job.
type scale struct {
	width  time.Duration
	open   stretch
	closed []stretch
	// record is the highest floor before those in closed.
	record int64
}

// add reports whether the sample closed a stretch.
func (s *scale) add(at time.Duration, held int64, hard bool) bool {
	closes := s.open.samples > 0 && at-s.open.began >= s.width
	if closes {
		if s.closed = append(s.closed, s.open); len(s.closed) > climbSteps {
			s.record = max(s.record, s.closed[0].floor)
			s.closed = slices.Delete(s.closed, 0, 1)
		}
	}
	if closes || s.open.samples == 0 {
		s.open = stretch{began: at, floor: held}
	}
	s.open.floor = min(s.open.floor, held)
	s.open.samples++
	if hard {
		s.open.hard++
	}
	return closes
}

// climb is a steady rise.
type climb struct {
	began, length time.Duration
	from, to      int64
	// underLoad is set if the job worked hard for most of it, as it doesn't while loading a model.
	underLoad bool
}

func (c climb) perSecond() float64 { return float64(c.to-c.from) / c.length.Seconds() }

// climb returns the latest stretches if they rose to a new high, in many steps, without slowing.
func (s *scale) climb() (climb, bool) {
	if len(s.closed) < climbSteps {
		return climb{}, false
	}
	first, middle, last := s.closed[0], s.closed[climbSteps/2], s.closed[climbSteps-1]
	rise := last.floor - first.floor
	slowing := 5*(last.floor-middle.floor) < 4*(middle.floor-first.floor)
	if rise < max(128*units.MiB, first.floor/20) || slowing || last.floor <= s.record || s.open.floor < last.floor {
		return climb{}, false
	}
	rises, samples, hard := 0, 0, 0
	for i, next := range s.closed[1:] {
		step := next.floor - s.closed[i].floor
		if step > rise/3 || step < -rise/20 {
			return climb{}, false
		}
		if step > rise/40 {
			rises++
		}
		samples, hard = samples+next.samples, hard+next.hard
	}
	c := climb{began: first.began, length: last.began - first.began, from: first.floor, to: last.floor, underLoad: 2*hard > samples}
	return c, rises >= climbSteps-2
}
