package batch

import (
	"context"
	"slices"
	"syscall"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/proc"
	"vramrun/internal/stop"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
)

const (
	// echoTime is how long after one signal another is taken for the same, sent to the group as well.
	echoTime = time.Second
	// stopAllowance is what a line's vramrun may take beyond its grace.
	stopAllowance = 10 * time.Second
)

func (r *local) obey(sig syscall.Signal) {
	switch {
	case !launch.AsksToStop(sig): // a warning of a time limit is the commands' to act on
		for _, a := range r.live {
			if a.began {
				a.process.Signal(sig)
			}
		}
	case r.interrupted == 0:
		r.stopLines(sig)
	case time.Since(r.stopAsked) > echoTime:
		r.stopper.Stop(context.Background(), 0, stop.All)
	}
}

func (r *local) signal(l *line, sig syscall.Signal) {
	switch at := slices.IndexFunc(r.live, func(a *attempt) bool { return a.line == l }); {
	case at < 0 && l.dropped:
		r.queue.remove(l)
		r.ended(l, journal.Record{Status: journal.Interrupted})
	case l.cancelled:
		r.live[at].dismissWith(link.Cancel)
	case l.dropped:
		r.live[at].dismiss()
	case at >= 0 && r.live[at].began:
		r.live[at].process.Signal(sig)
	}
}

// stopLines begins to stop the batch.
func (r *local) stopLines(sig syscall.Signal) {
	r.interrupted, r.stopAsked = sig, time.Now()
	r.endProbes()
	r.dismissChores()
	r.script.interrupt(sig)
	var grace time.Duration
	if len(r.chores.live) > 0 || r.script != nil {
		grace = r.options.Grace
	}
	for _, a := range r.live {
		a.dismissWith(r.stopWord())
		grace = max(grace, a.line.request.grace)
	}
	r.overdue = time.After(grace + stopAllowance)
	r.voice.Say("stopping %s, with %s of grace", voice.Count(len(r.progress.running), "running line"), units.Duration(grace))
}

// stopWord tells a line's vramrun why the batch is stopping.
func (b *batch) stopWord() byte {
	switch {
	case b.cancelled:
		return link.Cancel
	case b.interrupted == syscall.SIGHUP:
		return link.HangUp
	}
	return link.Dismiss
}

// stopOrphans ends what is left of an attempt whose vramrun, and so whose booking, is gone.
// Its processes are those in its session or with its id in their environment, and their descendants.
func (r *local) stopOrphans(a *attempt) {
	own := map[int]bool{}
	r.stopper.Stop(context.Background(), 0, func(member proc.Info) bool {
		own[member.PID] = own[member.PID] || own[member.Parent] || member.Session == a.process.PID || proc.InJob(member.PID, a.job.Job)
		return own[member.PID]
	})
}
