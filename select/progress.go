package selector

import (
	"context"
	"fmt"
	"slices"
	"time"

	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/select/internal/rule"
)

const (
	// A terminal's line is redrawn every liveLineInterval, and a log gets a new one every lookInterval.
	liveLineInterval = 2 * time.Second
	// The first line waits jobStartTime for a job that is starting, and any line waits unsettledDelay for a claim.
	jobStartTime   = 200 * time.Millisecond
	unsettledDelay = 50 * time.Millisecond
)

// progress prints the lines that say why a job waits. The wait doesn't depend on it.
type progress struct {
	*acquisition
	nextLine time.Time
	// spoke is set once it has printed a line, and explained once it has given the present reason in full.
	spoke, explained bool
	// hinted is set once it has suggested a size.
	hinted bool
	// rulesNamed are the site's rules that have held it. Each gets a line at once, but only the first time.
	rulesNamed []string
	// expired is from the last evaluation.
	expired bool
}

// restart has the next line come at once and in full, since the job now waits for something else.
func (p *progress) restart() { p.explained, p.nextLine = false, time.Time{} }

// lineDue reports whether a line is due. The first is put off for a moment while jobs
// are starting: it takes a process list, which would delay them and be out of date at once.
func (p *progress) lineDue(s *ledgerSnapshot) bool {
	for _, job := range s.jobs {
		if started := job.Started.Add(jobStartTime); !p.spoke && started.After(p.nextLine) && started.Before(p.record.Arrived.Add(settleTimeout)) {
			p.nextLine = started
		}
	}
	return !s.now.Before(p.nextLine)
}

// report prints whatever is due after an evaluation.
func (p *progress) report(ctx context.Context, e *evaluation) {
	if expired := e.mine.Status == rule.Expired; expired != p.expired {
		if p.expired = expired; expired {
			p.voice.Say("nothing ahead of this job has ended in %s, so later jobs may now use the memory that it kept empty; it keeps its place", units.Duration(rule.ReservationTimeout))
		} else if e.mine.Status == rule.Queued {
			p.voice.Say("a job ahead of this one has ended, so memory is kept for it again")
		}
	}
	if e.heldBy != "" && !slices.Contains(p.rulesNamed, e.heldBy) {
		p.rulesNamed = append(p.rulesNamed, e.heldBy)
		p.restart()
	}
	if !p.lineDue(e.ledgerSnapshot) {
		return
	}
	// A claim or a slot in flight, or a ledger being rebuilt, says nothing of the real queue.
	unconfirmed := !p.record.Slot.At.IsZero() && p.record.StartsBy.IsZero()
	if e.admitted() || (unconfirmed || e.claimInFlight()) && e.now.Sub(p.record.Arrived) < settleTimeout {
		p.nextLine = e.now.Add(unsettledDelay)
		return
	}
	if !p.spoke && p.request.OnExplained != nil {
		p.request.OnExplained()
	}
	// The full reason doesn't fit a live line, so a terminal gets it once.
	reason := p.describeWait(ctx, e)
	if !p.explained {
		p.voice.Say("%s", reason)
	}
	if hint := p.sizeHint(e); hint != "" && !p.hinted {
		p.hinted = true
		p.voice.Say("hint: %s", hint)
	}
	brief := fmt.Sprintf("%s in the queue after %s; room for %s", voice.Ordinal(e.mine.Place), since(p.record.Arrived, e.now), units.Bytes(e.GPUs[e.bottleneck().UUID].Room()))
	if e.mine.Status == rule.Capped {
		brief = fmt.Sprintf("held by %s after %s", CapRule, since(p.record.Arrived, e.now))
	} else if e.displacing() {
		brief = "waiting for fillers to stop"
	} else if start := p.describeStart(e); start != "" {
		brief += "; " + start
	}
	interval := lookInterval(e.mine.Place)
	switch {
	case p.record.ServerTaken: // there are no figures to follow
	case p.voice.Live(brief):
		// In a long queue lines come less often, since many may share the terminal.
		interval = liveLineInterval * time.Duration(1+(len(e.waiters)+len(e.unread))/8)
	case p.explained:
		p.voice.Say("%s", reason)
	}
	p.nextLine, p.spoke, p.explained = e.now.Add(interval), true, true
}

func since(then, now time.Time) string { return units.Duration(now.Sub(then).Round(time.Second)) }
