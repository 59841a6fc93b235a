package job

import (
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/stop"
	"vramrun/internal/units"
	"vramrun/launch"
	"vramrun/watch"
)

const (
	// followTime is how long processes get to follow the command out before they are survivors.
	followTime = 100 * time.Millisecond
	// longestAbsence is how long survivors keep a booking while they hold no memory. It allows for
	// a slow import, and keeps a forgotten process from costing a GPU.
	longestAbsence = 10 * time.Minute
	// survivorCheck is how late the booking may end after its last survivor.
	survivorCheck = 25 * time.Millisecond
)

// survivors are the processes that outlive the command, and may use its booking.
// Once the keeper has gone, only the watcher holds that booking, so it ends if the watcher is killed. Without /proc none can be found.
type survivors struct {
	*stopper
	// awaited is set if the job has not finished its GPU work, so that any process may be on its way there.
	// Otherwise only one with a GPU open may, and the rest are like an ssh-agent.
	awaited bool
	// blind is set if no list says who holds memory, so that an open GPU has to do.
	blind bool
	// until is when they lose the booking unless they hold memory.
	until time.Time
	// unproven keep the booking, but are never signalled.
	unproven []proc.Info
	left     []proc.ID
}

// look reports whether any is left.
func (s *survivors) look() bool {
	mark, holders, now := proc.Now(), s.Holders(), time.Now()
	s.left = nil
	members := s.Tree.Members()
	for _, member := range slices.Concat(members, s.unproven) {
		open, _ := proc.HoldsGPU(member.PID)
		open = open || slices.Contains(holders, member.PID)
		if open && (s.blind || len(holders) > 0) {
			s.until = now.Add(longestAbsence)
		}
		if (open || s.awaited) && proc.Alive(member.ID) && !slices.Contains(s.left, member.ID) {
			s.left = append(s.left, member.ID)
		}
	}
	// A member that has ended during this look may have left a child that it missed.
	unsure := mark.Shortage() != nil || slices.ContainsFunc(members, func(m proc.Info) bool { return !proc.Alive(m.ID) })
	return (len(s.left) > 0 || unsure) && now.Before(s.until) || s.containers.MayRun()
}

func (s *survivors) pids() (pids []int) {
	for _, id := range s.left {
		pids = append(pids, id.PID)
	}
	return pids
}

// noteMembers looks at the tree until ctx ends, so that it knows its members if the keeper is killed.
func noteMembers(ctx context.Context, tree *proc.Tree) {
	// Often at first, when wrappers start their workers, and later for at most a thousandth of a core.
	const firstPause, longestPause, pausePerWork = 20 * time.Millisecond, 5 * time.Second, 1000
	for began, pause := time.Now(), firstPause; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		walkBegan := time.Now()
		tree.Members()
		pause = min(max(time.Since(began)/2, firstPause), max(longestPause, pausePerWork*time.Since(walkBegan)))
	}
}

// keeperSession is read at the start, when it is still ours too.
var keeperSession, _ = unix.Getsid(os.Getppid())

// bareOrphans may be the job's, after its keeper was killed: they are new, in its session, adopted as we were, and have cleared their environment.
func bareOrphans() []proc.Info {
	self, _ := proc.Stat(os.Getpid()) // without /proc, there are none
	return slices.DeleteFunc(proc.All(), func(info proc.Info) bool {
		if info.Start < self.Start || info.Session != keeperSession || info.Parent != self.Parent || info.IsVramruns() {
			return true
		}
		_, hasPath, err := proc.Getenv(info.PID, "PATH")
		return hasPath || err != nil
	})
}

// findSurvivors sets e.survivors, and names them in the ledger.
func (e *execution) findSurvivors(result Result, cutShort bool) {
	if e.survivors = nil; len(result.Booking.Shares) == 0 || result.allGone {
		return
	}
	s := &survivors{stopper: e.stopper, awaited: cutShort || !isUse(result.highestPeak()), blind: result.unmeasured, until: time.Now().Add(longestAbsence)}
	if result.killed {
		s.Tree.Members() // first, so that a process whose parent is ending is seen in one of the two
		s.unproven = bareOrphans()
	}
	for deadline := time.Now().Add(followTime); s.look(); time.Sleep(followTime / 100) {
		if time.Now().After(deadline) {
			e.survivors = s
			e.warnUnpublished(result.Booking.Ticket.NoteSurvivors(s.pids()))
			return
		}
	}
}

// settleSurvivors stops the survivors under --reap if a signal ended the command, and tells of any that remain.
func (e *execution) settleSurvivors(ctx context.Context, result Result) {
	// A trainer that crashes or is killed is not cut short: it has been on the GPU itself, and what it leaves off the GPU are its helpers.
	signal, wasTrainer := result.Status.Signal, result.leaked || result.commandOnGPU
	cutShort := e.command.AskedToStop() || launch.AsksToStop(signal) || signal != 0 && !wasTrainer || e.stopper.cause() != stopCause{}
	if e.findSurvivors(result, cutShort); e.survivors != nil && cutShort && result.Spec.Reap {
		names := cmp.Or(stop.Describe(e.survivors.left), "the container")
		e.stopper.stopJob(ctx, result.Spec.Grace)
		if e.findSurvivors(result, cutShort); e.survivors == nil {
			e.voice.Say("reaped %s, which outlived the command", names)
		}
	}
	if e.sayKeptForContainers() || e.survivors == nil || len(e.survivors.left) == 0 {
		return
	}
	e.voice.Say("the booking is kept for %s, which outlived the command, until it has held no GPU memory for %s",
		stop.Describe(e.survivors.left), units.Duration(longestAbsence))
	switch hint := stopHint(e.survivors.pids()); {
	case slices.ContainsFunc(result.findings, func(f watch.Finding) bool { return f.Kind == watch.Leak }):
	case cutShort && !result.Spec.Reap:
		e.voice.Say("hint: %s, or add --reap next time", hint)
	default:
		e.voice.Say("hint: to free it now, %s", hint)
	}
}

// watchSurvivors holds them to the job's ceiling and time limit. Only these observers hear of them. It returns what waits for their end.
func (e *execution) watchSurvivors(result Result, listeners observers) (await func() Result) {
	if e.monitor != nil {
		e.monitor.resume(listeners)
	}
	stopTimer := func() bool { return false }
	if limit := result.Spec.Time; limit > 0 {
		stopTimer = time.AfterFunc(time.Until(result.Began.Add(limit)), func() { e.stopper.begin("", report.TimeLimit) }).Stop
	}
	return func() Result {
		s := e.survivors
		for published := s.pids(); s.look(); {
			if pids := s.pids(); !slices.Equal(pids, published) {
				published = pids
				e.warnUnpublished(result.Booking.Ticket.NoteSurvivors(pids))
			}
			next := time.Now().Add(refreshEvery)
			for time.Sleep(survivorCheck); time.Now().Before(next) && slices.ContainsFunc(s.left, proc.Alive); {
				time.Sleep(survivorCheck)
			}
		}
		stopTimer()
		e.stopper.wait(context.Background())
		if e.monitor != nil {
			result.measures = e.monitor.pause()
		}
		if outcome := e.stopper.cause().outcome; outcome != "" && !result.stopped {
			result.Outcome = outcome
		}
		result.Ran = time.Since(result.Began)
		return result
	}
}
