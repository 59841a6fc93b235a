package batch

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/container"
	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/stop"
	"vramrun/internal/voice"
	"vramrun/launch"
)

const (
	// orderTimeout is how long a booked line waits for an earlier one like it, whose booking is due too.
	orderTimeout = 250 * time.Millisecond
	// verdictTimeout is how long it waits to hear how the line before it on that GPU ended.
	verdictTimeout = 3 * time.Second
	recheckEvery   = 10 * time.Millisecond
	// stallAfter is how long a line waits, with none running, before that is worth a message.
	stallAfter = 2 * time.Second
)

// local runs the lines on this machine. Everything happens in one loop.
type local struct {
	*batch
	checker
	stopper *stop.Stopper

	queue queue
	// live are the attempts that have a process, in order of launch.
	live []*attempt

	// saidWhole is set once the batch has said that unmeasured lines take whole GPUs.
	saidWhole bool
	gpus      gpuRecords
	// probes ends, by endProbes, when the batch is interrupted.
	probes    context.Context
	endProbes context.CancelFunc

	// lastEnd is when a line last ended.
	lastEnd time.Time
	// stopAsked is when the batch was interrupted; overdue fires if its lines then take too long.
	stopAsked time.Time
	overdue   <-chan time.Time
}

// newLocal fails if the driver is broken, but not if there is none.
func newLocal(b *batch) (runner, error) {
	driver, err := gpu.Open(context.Background(), b.options.DriverTimeout)
	if err != nil && !errors.Is(err, gpu.ErrAbsent) {
		return nil, err
	}
	if err != nil && b.options.DryRun {
		b.voice.Say("%v, so nothing tells whether the jobs would fit", err)
	}
	c := checker{dryRun: b.options.DryRun, driver: driver, absent: err, silence: voice.New(os.Stderr, voice.Quiet), known: map[kind]*answers{}}
	r := &local{batch: b, checker: c, gpus: gpuRecords{}}
	r.queue = queue{groups: map[needs]*group{}, capacities: c.capacities(), serial: b.options.Batch.Jobs == 1}
	r.probes, r.endProbes = context.WithCancel(context.Background())
	return r, nil
}

func (r *local) run() {
	launch.ReserveThreads()
	spared := func(info proc.Info) bool { return stop.IsSpared(info) || container.IsHelper(info) }
	r.stopper = stop.New(proc.NewTree(spared), r.supervisor, r.env, r.options.DriverTimeout, r.voice)
	r.caller.Release(r.voice)
	redraw := time.Tick(redrawEvery)

	for r.fill(); r.script.runs(!r.busy()) || r.busy(); r.fill() {
		var recheck <-chan time.Time
		if r.admit() {
			recheck = time.After(recheckEvery)
		}
		r.publishToCome(r.queued())
		select {
		case n := <-r.news:
			r.hear(n)
		case call := <-r.script.calls():
			call()
		case sig := <-r.signals:
			r.obey(sig)
		case <-r.overdue:
			r.stopper.Stop(context.Background(), 0, stop.All)
		case <-redraw:
			r.sayStall()
			r.losePatience()
			r.showProgress()
		case <-recheck:
		case <-r.rung:
			r.serve()
		}
		// Slurm signals the lines too, and their ends must not pass for their own doing.
		for len(r.signals) > 0 {
			r.obey(<-r.signals)
		}
		if r.noticeCancel() {
			r.stopLines(syscall.SIGTERM)
		}
		r.collect()
	}
	if r.script.close(); r.interrupted != 0 {
		r.stopper.Stop(context.Background(), r.options.Grace, stop.All) // such as what an ended line left on a GPU
		ledger.At(r.options.LedgerDir).CancelWithin(r.id)               // a container is no descendant, and only its line can stop it
	}
}

func (r *local) reordered() {
	for _, g := range r.queue.open() {
		slices.SortFunc(g.lines, byPlace)
	}
}

// busy reports whether a line runs, or is about to.
func (r *local) busy() bool {
	return len(r.live) > 0 || r.choresLeft() || !r.closed() && len(r.queue.open()) > 0
}

// queued counts the lines that are in the ledger, and have not started.
func (r *local) queued() (n int) {
	for _, a := range r.live {
		if (a.stage == link.Queued || a.stage == link.Booked) && !a.began {
			n++
		}
	}
	return n
}

func (r *local) hear(n news) {
	if r.script.hear(n) {
		return
	} else if n.attempt.line.Chore {
		r.hearChore(n)
		return
	}
	if n.Stage == link.Measured || n.Stage == link.Ended {
		r.learn(n.attempt, n.Message)
	}
	if n.Stage == link.Measured {
		return
	}
	n.attempt.hear(n.Message)
	if n.Stage == link.Queued || n.Stage == link.Running {
		r.gotThrough(n.attempt)
	}
	for _, a := range r.live {
		if n.InDriver && a.began {
			a.driverFault = n.attempt.fault
		}
	}
}

// fill launches the lines that are due. They start side by side, and are called to the queue one at a time, in order.
func (r *local) fill() {
	r.advance(r.queue.add)
	r.resize()
	for r.launchNext() {
	}
	if at := slices.IndexFunc(r.live, func(a *attempt) bool { return a.stage == "" && !a.dismissed }); at >= 0 && !r.live[at].called && !r.closed() {
		r.live[at].permit(&r.live[at].called)
	}
}

func (r *local) launchNext() (launched bool) {
	var waiting []*line
	onCPU := 0
	for _, a := range r.live {
		if !a.began && r.closed() {
			a.dismiss()
		}
		if !a.began {
			waiting = append(waiting, a.line)
		}
		if len(a.line.request.pool) == 0 {
			onCPU++
		}
	}
	if r.recallOutdated() {
		return false
	}
	// No booking holds back the lines that run on the CPU.
	most := r.options.Batch.Jobs
	if !r.mayLaunch() || most > 0 && len(r.live) >= most || most == 0 && onCPU >= runtime.NumCPU() {
		return false
	}
	l := r.queue.next(waiting)
	if l == nil {
		return false
	}
	a := &attempt{line: l, avoid: r.gpus.avoid(l, time.Now())}
	if l.excused < mostExcuses {
		a.probe = r.probe
	}
	r.queue.remove(l) // a new size may put it in another group
	r.size(a)
	if err := r.launch(a); err != nil {
		r.queue.add(l)
		r.launchFailed(l, err, func(err error) { r.holdBack(l, err) })
		return false
	}
	r.live = append(r.live, a)
	return true
}

// recallOutdated dismisses the waiting attempts that would now ask for another size or other GPUs, and those behind them,
// which would pass them. It reports whether any has yet to come back. They keep their order if nothing is launched until then.
func (r *local) recallOutdated() (away bool) {
	var pools []string
	for _, a := range r.live {
		if !a.began && (a.recalled || r.isOutdated(a) || !slices.Equal(a.avoid, r.gpus.avoid(a.line, time.Now())) || overlap(pools, a.line.request.pool)) {
			a.recalled, away, pools = true, true, append(pools, a.line.request.pool...)
			a.dismiss()
		}
	}
	return away
}

// losePatience lets lines have the GPUs that they avoid, if others hold all the rest.
func (r *local) losePatience() {
	for _, a := range r.live {
		if len(r.progress.running) == 0 && len(a.avoid) > 0 && a.stage == link.Queued && time.Since(a.launched) > avoidTimeout {
			a.line.impatient = true
		}
	}
}

// sayStall tells that others hold the GPUs, which a count of waiting lines does not.
func (r *local) sayStall() {
	if len(r.live) == 0 {
		return
	}
	a := r.live[0]
	if len(r.progress.running) == 0 && a.stage == link.Queued && !a.stalled && time.Since(a.heard) > stallAfter && time.Since(r.lastEnd) > stallAfter {
		a.stalled = true
		r.voice.Say("line %s is waiting for a GPU; %s says why", a.line.id(), r.logs.path(a.log))
	}
}

// admit lets booked lines start, and reports whether one has to be looked at again shortly.
func (r *local) admit() (held bool) {
	for i, a := range r.live {
		if a.stage != link.Booked || a.began || a.dismissed || r.closed() {
			continue
		}
		passing := slices.ContainsFunc(r.live[:i], func(other *attempt) bool { return !other.began && other.line.request.alike(a.line.request) })
		if passing && time.Since(a.heard) < orderTimeout || r.awaitsVerdict(a) {
			held = true
			continue
		}
		r.started(a.line, journal.Record{Log: a.log}, a.job)
		if r.broken != nil {
			return true // so that it is dismissed
		}
		a.permit(&a.began)
		r.noteSharing(a)
	}
	// A start may have made room for another line to wait.
	r.fill()
	return held
}

// awaitsVerdict reports whether the booked attempt should hear how another has ended before it starts:
// a failure may halt the batch, or show a fault of that GPU or of the machine.
func (r *local) awaitsVerdict(a *attempt) bool {
	return slices.ContainsFunc(r.live, func(other *attempt) bool {
		if other.stage == link.Ended && other.job.ExitCode == 0 {
			return false
		}
		matters := r.options.Batch.Halt || time.Since(a.heard) < verdictTimeout && overlap(uuidsOf(a.job), uuidsOf(other.job))
		return matters && other.leaving()
	})
}

// leaving reports whether the attempt has given up its booking, perhaps to the
// line that is asking to start, before we know whether it failed.
func (a *attempt) leaving() bool {
	if a.stage == link.Ended || a.gone {
		return true
	}
	if !a.began || len(a.job.Devices) == 0 {
		return false
	}
	entry, found := ledger.At(a.line.request.ledgerDir).Peek(a.job.Job)
	return !found || !entry.Live || entry.State != ledger.Running
}

// collect settles the attempts whose process is gone, and has been heard out.
func (r *local) collect() {
	for {
		at := slices.IndexFunc(r.live, func(a *attempt) bool { return a.gone })
		if at < 0 {
			return
		}
		a := r.live[at]
		r.live = slices.Delete(r.live, at, at+1)
		r.lastEnd = time.Now()
		r.settle(a)
		r.retire(a)
	}
}

// settle records what an attempt came to, and queues its line again if it is owed another.
func (r *local) settle(a *attempt) {
	l := a.line
	if a.began && a.stage != link.Ended {
		r.stopOrphans(a)
	}
	end := r.result(a)
	end.InFull = a.inFull
	switch fault := r.faultOf(a, end); {
	case end.Status == journal.Cancelled && !r.cancelled:
		r.ended(l, end)
	case l.dropped && end.Status != journal.Succeeded:
		r.ended(l, end.Stopped(false))
	case a.dismissed && !a.began, a.stopped && !a.ran:
		r.withdraw(a)
	case a.stage == link.Ended && a.job.Outcome == report.Yielded && !l.isOnce():
		l.restarts++
		r.runAgain(a)
		r.sayEvent("line %s has made way for another job, and will run again", l.id())
	case fault != nil:
		r.withdraw(a)
		r.holdBack(l, fault)
	case r.isMisjudged(a, end) && !r.closed():
		r.giveMore(a)
	case a.stage == link.Ended && a.job.Outcome == report.WaitOver && len(a.avoid) > 0 && !l.impatient:
		l.impatient = true
		r.withdraw(a)
	default:
		r.gotThrough(a)
		again := r.ended(l, end)
		r.gpus.note(l, end, time.Now(), r.voice)
		if again {
			if a.began {
				r.stopOrphans(a) // they would write to the retry's files
			}
			r.queue.add(l)
		}
	}
}

// runAgain queues a line whose command has run, without counting that attempt.
func (r *local) runAgain(a *attempt) {
	r.takeBack(a.line, a.before)
	r.stopOrphans(a)
	r.queue.add(a.line)
}

// withdraw queues a line again as though the attempt had never been. Only a command's output is kept.
func (r *local) withdraw(a *attempt) {
	if a.began {
		r.takeBack(a.line, a.before)
	}
	if a.ran {
		a.line.excused++
		r.stopOrphans(a)
		r.voice.Say("line %s failed while the driver had a fault, so it will run again; see %s", a.line.id(), r.logs.path(a.log))
	} else {
		r.logs.discard(a.log)
	}
	r.queue.add(a.line)
}
