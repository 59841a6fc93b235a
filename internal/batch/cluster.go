package batch

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/slurm"
	"vramrun/internal/job"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
)

const (
	// Slurm's controller is everybody's, so it is asked ever less often while the tasks' files show no news.
	quickestAsk = 500 * time.Millisecond
	slowestAsk  = 30 * time.Second
	// cancelTimeout is longer than Slurm's default KillWait.
	cancelTimeout = time.Minute
	// slowestRelease is how long chores may keep the caller of a detached batch waiting for the first array.
	slowestRelease = 5 * time.Second
	// gatherTimeout is how long a chore may keep lines from being submitted.
	gatherTimeout = 500 * time.Millisecond
)

// cluster runs the lines as the tasks of Slurm job arrays.
type cluster struct {
	*batch
	slurm *slurm.Cluster
	// dir is the absolute path of the logs, and program that of vramrun, both as the nodes must see them.
	dir, program string

	queue  []*line
	arrays []*array
	// unclaimed are an earlier run's tasks whose lines have yet to come, by their keys.
	unclaimed map[string]stray
	// lastArisen is when the script last came to a job.
	lastArisen time.Time
	// refused is set from a failed submission until an array ends, in case that was a limit on jobs.
	refused bool
}

// newCluster fails if there is no Slurm to submit to.
func newCluster(b *batch) (runner, error) {
	c := &cluster{batch: b}
	var err error
	if c.dir, err = filepath.Abs(b.logsDir()); err != nil {
		return nil, err
	}
	if strings.Contains(c.dir, `\`) {
		return nil, voice.WithHint(errors.New("sbatch cannot write under a path with a backslash"), "choose another directory with --logs")
	}
	if c.program, err = os.Executable(); err != nil {
		return nil, err
	}
	// Each task gets its GPUs from Slurm, and our variables from its script.
	b.env = b.env.Without(poolVariable)
	c.slurm, err = slurm.Find(slices.DeleteFunc(slices.Clone(b.env), isOurs))
	if err != nil && b.options.DryRun {
		b.voice.Say("warning: %v", err) // the jobs may be meant for another machine
		return c, nil
	}
	return c, err
}

func isOurs(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return strings.HasPrefix(name, "VRAMRUN_") && strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789") == ""
}

// check can't tell whether a size fits, since the GPUs are elsewhere.
func (c *cluster) check(spec job.Spec) (pool []string, err error) {
	_, pooled := spec.Env.Lookup(poolVariable)
	switch {
	case pooled || spec.Devices != nil:
		err = voice.WithHint(errors.New("with --slurm, Slurm chooses the GPUs, so a line cannot name its own"),
			"for one kind of GPU, set SBATCH_GRES, as in gpu:a100:1")
	case spec.GPUs == selector.AllGPUs && !slurm.GPUsChosen(c.env):
		err = voice.WithHint(errors.New("with --slurm, -n all does not tell how many GPUs to ask for"), "give a number, or set SBATCH_GRES, as in gpu:4")
	}
	return nil, err
}

// run submits the lines, and keeps their account until they are over or are left with Slurm.
func (c *cluster) run() {
	ctx := c.untilSignal()
	c.slurm.Supervisor = c.supervisor
	c.adopt(ctx)
	defer c.leave()
	if c.script == nil {
		c.disownRest(ctx)
	}
	pause, asked := quickestAsk, time.Time{}
	var giveUp time.Time
	for told := false; ; {
		if ctx.Err() != nil {
			// The lines are on other machines, and need not end with a lost connection to this one.
			if c.interrupted = <-c.signals; c.interrupted == syscall.SIGHUP {
				c.voice.Announce("leaving the lines with Slurm; --resume picks them up")
				return
			}
			ctx, giveUp, pause = context.Background(), time.Now().Add(cancelTimeout), quickestAsk
		}
		if c.noticeCancel() {
			c.interrupted, ctx, giveUp, pause = syscall.SIGTERM, context.Background(), time.Now().Add(cancelTimeout), quickestAsk
		}
		if c.interrupted != 0 && !told {
			told = true
			c.script.interrupt(c.interrupted)
		}
		c.claim(c.gate.held)
		if c.advance(c.enqueue); c.closed() {
			c.cancel()
		} else if !c.gathering() {
			c.submit(ctx)
		}
		idle := len(c.arrays) == 0 && (c.closed() || len(c.queue) == 0)
		scriptRuns := c.script.runs(idle)
		// A script that has failed, as for a missing argument, has not shown that its tasks are no longer wanted.
		if !scriptRuns && (c.script == nil || c.script.status.Code == 0 || c.interrupted != 0) {
			c.disownRest(ctx)
		}
		if len(c.arrays) > 0 || (scriptRuns || c.choresLeft()) && time.Since(c.began) > slowestRelease {
			c.caller.Release(c.voice) // not before, since sbatch may refuse
		}
		if idle && !scriptRuns && (c.interrupted != 0 || !c.choresLeft()) && ctx.Err() == nil {
			return
		}
		if c.interrupted != 0 && (time.Now().After(giveUp) || len(c.signals) > 0) {
			c.voice.Announce("not waiting for Slurm to end the tasks; --resume picks them up")
			return
		}
		c.showProgress()
		c.publishToCome(0)
		select {
		case <-ctx.Done():
			continue
		case n := <-c.news:
			if !c.script.hear(n) {
				c.hearChore(n)
			}
			if time.Since(asked) < pause {
				continue
			}
		case call := <-c.script.calls():
			arisen := len(c.lines)
			if call(); len(c.lines) > arisen {
				c.lastArisen, pause = time.Now(), quickestAsk
			}
			if time.Since(asked) < pause {
				continue
			}
		case <-c.rung:
			c.serve()
		case <-time.After(redrawEvery):
		}
		if c.readFiles() || c.interrupted != 0 {
			pause = quickestAsk
		}
		if time.Since(asked) >= pause {
			c.ask(ctx)
			pause, asked = min(pause*3/2, slowestAsk), time.Now()
		}
	}
}

func (c *cluster) leave() {
	c.script.close()
	for c.dismissChores(); len(c.chores.live) > 0; {
		c.hearChore(<-c.news)
	}
	for _, a := range c.arrays {
		for _, t := range a.tasks {
			t.line.leftWithSlurm = true
		}
	}
	c.leaveRest()
}

// untilSignal returns a context that the first signal to stop ends. From then on, c.signals has neither warnings nor echoes.
func (c *cluster) untilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	all, stops := c.signals, make(chan syscall.Signal, 2)
	c.signals = stops
	go func() {
		var last time.Time
		for sig := range all {
			if launch.AsksToStop(sig) && time.Since(last) > echoTime {
				last = time.Now()
				stops <- sig
				cancel()
			}
		}
	}()
	return ctx
}

// cancel ends every task after a signal, and otherwise those that have not begun.
func (c *cluster) cancel() {
	want, cancel := pendingCancelled, c.slurm.CancelPending
	if c.interrupted != 0 {
		want, cancel = allCancelled, c.slurm.Cancel
		c.dismissChores()
	}
	for _, a := range c.arrays {
		if a.cancelled >= want {
			continue
		}
		a.cancelled = want
		if err := cancel(a.id); err != nil {
			c.voice.Announce("warning: %v; run `scancel %s`", err, a.id.Job)
		} else if want == allCancelled && a.id.Job != "" {
			c.voice.Say("cancelled Slurm job %s", a.id.Job)
		}
	}
}

func (c *cluster) reordered() { slices.SortFunc(c.queue, byPlace) }

// signal can only stop a task.
func (c *cluster) signal(l *line, _ syscall.Signal) {
	if !l.dropped {
		return
	}
	if at := slices.Index(c.queue, l); at >= 0 {
		c.queue = slices.Delete(c.queue, at, at+1)
		c.ended(l, journal.Record{Status: journal.Interrupted})
	}
	for _, a := range c.arrays {
		if at := slices.IndexFunc(a.tasks, func(t *task) bool { return t.line == l }); at >= 0 {
			if err := c.slurm.CancelTask(a.id, a.tasks[at].record.Task); err != nil {
				c.voice.Announce("warning: line %s may still run: %v", l.id(), err)
			}
		}
	}
}

// ask settles the tasks that Slurm says are over. Their files alone won't do: Slurm may run a task again.
func (c *cluster) ask(ctx context.Context) {
	c.arrays = slices.DeleteFunc(c.arrays, func(a *array) bool {
		states, err := c.slurm.States(ctx, a.id)
		if err != nil {
			if ctx.Err() == nil {
				c.voice.WarnOnce("squeue", "%v; still trying", err)
			}
			return false
		}
		a.tasks = slices.DeleteFunc(a.tasks, func(t *task) bool { return c.settle(a, t, states[t.record.Task]) })
		if len(a.tasks) > 0 {
			return false
		}
		c.refused = false
		if !c.hasUnclaimed(a) {
			c.removeArray(a.dir)
		}
		return true
	})
}

// removeArray leaves any file that it can't remove: none of them matters any more.
func (c *cluster) removeArray(dir string) {
	_ = os.RemoveAll(dir)
	_ = os.Remove(filepath.Dir(dir))
}

// enqueue leaves to the gate a line that an earlier run had submitted, and that must now wait for others.
func (c *cluster) enqueue(l *line) {
	if l.adopted = false; l.dropped {
		c.ended(l, journal.Record{Status: journal.Interrupted})
	} else if l.released {
		c.queue = insertInOrder(c.queue, l)
	}
}

// gathering reports whether chores or a script are about to let more lines through, which could share an array with those in the queue.
func (c *cluster) gathering() bool {
	more := len(c.chores.live) > 0 && time.Since(c.chores.lastStart) < gatherTimeout || time.Since(c.lastArisen) < gatherTimeout
	return more && len(c.queue) < min(c.slurm.ArraySize, mostTasks)
}
