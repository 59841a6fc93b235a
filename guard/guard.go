// Package guard judges a job's memory against its ceiling. Its verdicts are
// pure functions of plain values; acting on one is the caller's business.
package guard

// Mode is how the ceiling is held.
type Mode string

// The modes of --enforce.
const (
	// Auto is the strictest mode that is known to work.
	Auto Mode = "auto"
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

// Ceiling judges the samples of one job.
type Ceiling struct {
	mode     Mode
	exceeded map[string]bool
}

// NewCeiling returns a Ceiling that has seen no excess.
func NewCeiling(mode Mode) *Ceiling { return &Ceiling{mode: mode, exceeded: map[string]bool{}} }

// Judge takes what the job's whole tree is proven to hold on one GPU; an
// estimate must never come here. It calls for an action once for each GPU.
func (c *Ceiling) Judge(uuid string, held, limit int64) Action {
	if held <= limit || c.exceeded[uuid] {
		return Allow
	}
	c.exceeded[uuid] = true
	if c.mode == Warn {
		return Report
	}
	return Stop
}
