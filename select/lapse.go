package selector

import "time"

// holdLapse is how long a waiter may keep memory empty while nothing ahead of it ends.
const holdLapse = 30 * time.Minute

// patience is what the rule remembers of a waiter's hold.
type patience struct {
	// progress is when one of its blockers last ended, or else when it arrived.
	progress time.Time
	// setbacks counts the lapses that came when only passers were left in its way.
	setbacks int
}

// hasLapsed doubles an overtaken waiter's time with each setback. Otherwise a
// stream of long jobs would slip one more in at every lapse, for ever.
func (p patience) hasLapsed(now time.Time, overtaken bool) bool {
	const mostDoublings = 12
	allowed := holdLapse
	if overtaken {
		allowed <<= min(max(p.setbacks, 0), mostDoublings)
	}
	return now.Sub(p.progress) > allowed
}

// renewed is the patience after a blocker's end, which brings a lapsed hold back.
func (p patience) renewed(now time.Time, overtaken bool) patience {
	if overtaken && p.hasLapsed(now, true) {
		p.setbacks++
	}
	p.progress = now
	return p
}
