// Package guard judges a job's memory against its ceiling. Its verdicts are
// pure functions of plain values; acting on one is the caller's business.
package guard

import "time"

// Mode is how the ceiling is held.
type Mode string

// The modes of --enforce.
const (
	// Auto is the strictest mode that is known to work.
	Auto Mode = "auto"
	// Alloc leaves the limit to the library that refuses allocations, and stops
	// the job only for a large excess that lasts.
	Alloc Mode = "alloc"
	// Poll stops the job at the first sample over the limit.
	Poll Mode = "poll"
	// Warn only says so.
	Warn Mode = "warn"
)

// Action is what a sample calls for.
type Action int

// The actions, mildest first.
const (
	Allow Action = iota
	Report
	Stop
)

// Under Alloc, a cache fills to the limit and modules then load on top of it.
const (
	leastSlack   = 512 << 20
	slackDivisor = 50 // 2%
	sustained    = 2 * time.Second
)

// Slack is how far over a limit the mode lets a job stay.
func (m Mode) Slack(limit int64) int64 {
	if m != Alloc {
		return 0
	}
	return max(limit/slackDivisor, leastSlack)
}

// Ceiling judges the samples of one job.
type Ceiling struct {
	mode      Mode
	exceeded  map[string]bool
	overSince map[string]time.Duration
}

// NewCeiling returns a Ceiling that has seen no excess.
func NewCeiling(mode Mode) *Ceiling {
	return &Ceiling{mode: mode, exceeded: map[string]bool{}, overSince: map[string]time.Duration{}}
}

// Judge takes what the job's whole tree is proven to hold on one GPU, at a
// time since its start; an estimate must never come here. It calls for an
// action once for each GPU.
func (c *Ceiling) Judge(at time.Duration, uuid string, held, limit int64) Action {
	if c.exceeded[uuid] || !c.over(at, uuid, held, limit) {
		return Allow
	}
	c.exceeded[uuid] = true
	if c.mode == Warn {
		return Report
	}
	return Stop
}

func (c *Ceiling) over(at time.Duration, uuid string, held, limit int64) bool {
	if c.mode != Alloc {
		return held > limit
	}
	if held-limit <= c.mode.Slack(limit) {
		delete(c.overSince, uuid)
		return false
	}
	if _, ok := c.overSince[uuid]; !ok {
		c.overSince[uuid] = at
	}
	return at-c.overSince[uuid] >= sustained
}
