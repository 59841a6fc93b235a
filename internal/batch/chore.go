package batch

import (
	"fmt"
	"slices"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/launch"
)

// mostChores is how many may run at once, since no booking holds them back.
const mostChores = 32

// chores runs a list's mkdir lines where the batch runs, apart from the queue for GPUs.
// Each has a vramrun that books nothing, but keeps its result and stops it if the batch dies.
type chores struct {
	queue []*line
	live  []*attempt
	// lastStart is when the latest began.
	lastStart time.Time
	backoff
}

func choreEnvironment(env launch.Env, command []string, grace time.Duration) launch.Env {
	return link.WithArguments(env, command).With(link.ChoreVariable, grace.String())
}

// choresLeft reports whether a chore runs, or is about to.
func (b *batch) choresLeft() bool {
	return len(b.chores.live) > 0 || len(b.chores.queue) > 0 && !b.closed()
}

func (b *batch) startChores() {
	for c := &b.chores; len(c.queue) > 0 && len(c.live) < mostChores && b.mayLaunch() && c.due(); {
		a := &attempt{line: c.queue[0]}
		if err := b.launch(a); err != nil {
			b.launchFailed(a.line, err, b.holdBackChores)
			return
		}
		c.queue, c.live, c.lastStart = c.queue[1:], append(c.live, a), time.Now()
		// Recorded first, so that a resumed batch looks for its result.
		if b.started(a.line, journal.Record{Log: a.log}, nil); b.broken == nil {
			a.permit(&a.began)
		} else {
			a.dismiss()
		}
	}
}

// holdBackChores is for a fault that keeps one from starting.
func (b *batch) holdBackChores(fault error) {
	if err := b.backOff(&b.chores.backoff, fault); err != nil {
		b.breakDown(err)
	}
}

// hearChore settles a chore at its last news.
func (b *batch) hearChore(n news) {
	a, l := n.attempt, n.attempt.line
	if a.hear(n.Message); !a.gone {
		return
	}
	b.chores.live = slices.DeleteFunc(b.chores.live, func(other *attempt) bool { return other == a })
	defer b.retire(a)
	if !a.ran {
		if b.takeBack(l, a.before); !a.dismissed {
			b.holdBackChores(fmt.Errorf("cannot start line %s: its vramrun ended at once; see %s", l.id(), b.logs.path(a.log)))
			b.chores.queue = insertInOrder(b.chores.queue, l)
		}
		return
	}
	b.goOn(&b.chores.backoff)
	if b.ended(l, b.result(a)) {
		b.chores.queue = insertInOrder(b.chores.queue, l)
	}
}

// dismissChores tells those that run to stop, as the batch has been told.
func (b *batch) dismissChores() {
	for _, a := range b.chores.live {
		a.dismissWith(b.stopWord())
	}
}
