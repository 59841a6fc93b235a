package container

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"vramrun/internal/launcher"
	"vramrun/internal/proc"
)

const (
	// The engine is asked often at first, and less so while an image is pulled.
	shortestPause, longestPause, pausesPerAge = 50 * time.Millisecond, time.Second, 8
	// restingPause is for a line that has a container running, and may start another beside it.
	restingPause = 5 * time.Second
	// restartTime is how long Podman may call a container exited that it is about to restart.
	restartTime = 2 * time.Second
	// longestSilence is how long a container that only its engine can see is taken to run on, while that gives no answer.
	longestSilence = 10 * time.Minute
)

// IsHelper is true of the processes that Podman leaves among its caller's descendants. A container's own are
// below conmon, and the others may serve every container of their user. So none is for a job to signal.
func IsHelper(info proc.Info) bool {
	return info.Name == "podman pause" || launcher.Among("conmon catatonit pasta pasta.avx2 slirp4netns rootlessport aardvark-dns fuse-overlayfs", info.Name)
}

// Follower keeps track of a job's containers. It is safe for concurrent use, and a nil one has none.
type Follower struct {
	Engine
	job  string
	tree *proc.Tree
	// single is set if the job runs only one. Any later one with its label comes of a `docker commit`, and is not the job's.
	single bool

	mu sync.Mutex
	// known are those that ran at the last answer, each with its first process. That is zero unless it has been found here.
	known map[string]proc.ID
	// first is the first that was seen running. found is set once a process of any has been.
	first string
	found bool
	// foreign is set once the engine has given a PID that is not the container's here, and suspect after one such answer.
	foreign bool
	suspect map[string]int
	// asked is when the last look began, and answered the last that had no err.
	// emptySince is the first since which none has found a container running.
	asked, answered, emptySince time.Time
	err                         error
	// stopping is set once a stop has begun, and doomed once it has failed and is to be tried again.
	stopping, doomed bool
}

// Follower adds the processes of the job's containers to its tree, as guests.
func (e Engine) Follower(job string, tree *proc.Tree, single bool) *Follower {
	return &Follower{Engine: e, job: job, tree: tree, single: single, answered: time.Now()}
}

// Follow looks for the containers until ctx ends. The engine is left alone while /proc can tell all that matters.
func (f *Follower) Follow(ctx context.Context) {
	for began := time.Now(); f != nil; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(max(time.Since(began)/pausesPerAge, shortestPause), longestPause)):
		}
		f.mu.Lock()
		doomed, resting := f.doomed, f.anyAlive() && time.Since(f.asked) < restingPause
		f.mu.Unlock()
		if !resting {
			f.Look(ctx)
		}
		if ids := f.Running(); doomed && ids != nil {
			_, _ = f.ask(ctx, append([]string{"kill"}, ids...)...) // the stop has told of the fault
		}
	}
}

func (f *Follower) anyAlive() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(f.known)), proc.Alive)
}

// Look asks the engine which of the job's containers run, unless that is known.
func (f *Follower) Look(ctx context.Context) {
	if f == nil {
		return
	}
	f.mu.Lock()
	began, only := time.Now(), f.first
	settled := f.single && f.found && (f.anyAlive() || !f.run.restarts)
	f.mu.Unlock()
	if settled {
		return
	}
	var pids map[string]int
	var err error
	for range 2 { // one may be removed between the two questions
		var ids []string
		ids, err = f.list(ctx, f.job)
		ids, pids = slices.DeleteFunc(ids, func(id string) bool { return f.single && only != "" && id != only }), nil
		if err != nil || len(ids) == 0 {
			break
		}
		if pids, err = f.running(ctx, ids); err == nil || errors.Is(err, errHung) {
			break
		}
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if began.Before(f.asked) {
		return // a later look has overtaken this one
	}
	if f.asked, f.err = began, err; err != nil {
		return
	}
	known, suspect := map[string]proc.ID{}, map[string]int{}
	for id, pid := range pids {
		if f.first == "" {
			f.first = id
		}
		if known[id] = f.known[id]; known[id].PID != pid {
			known[id] = f.adopt(id, pid)
		}
		if known[id].PID != pid { // it may only just have ended, so that takes a second answer
			f.foreign, suspect[id] = f.foreign || f.suspect[id] == pid, pid
		}
	}
	if len(known) > 0 {
		f.emptySince = time.Time{}
	} else if f.emptySince.IsZero() {
		f.emptySince = began
	}
	if len(known) == 0 && f.run.podman && f.run.restarts && !f.stopping && began.Sub(f.emptySince) < restartTime {
		known = f.known
	}
	f.known, f.suspect, f.answered = known, suspect, began
}

// adopt returns zero unless the PID is the container's here too: it may be another machine's, or another
// namespace's. The proof is its parent, the engine's shim or conmon, which has the id in its arguments.
// All the container's processes descend from that one.
func (f *Follower) adopt(id string, pid int) proc.ID {
	first, err := proc.Stat(pid)
	shim, shimErr := proc.Stat(first.Parent)
	if err != nil || shimErr != nil || !strings.Contains(strings.Join(proc.Args(shim.PID), " "), id) {
		return proc.ID{}
	}
	f.tree.Adopt(shim.ID)
	f.found = true
	return first.ID
}

// Running returns the ids of the containers that run, as far as is known.
func (f *Follower) Running() (ids []string) {
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, first := range f.known {
		if proc.Alive(first) || (first.PID == 0 || f.run.restarts) && time.Since(f.answered) < longestSilence {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// MayRun is also true while the engine has not said whether there is a container.
func (f *Follower) MayRun() bool {
	if f == nil || f.Running() != nil {
		return f != nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err != nil && (!f.single || !f.found) && time.Since(f.answered) < longestSilence
}

// Blind says why a container's processes may be unknown, or is nil. Once the job is over, so does never having found any.
func (f *Follower) Blind(over bool) error {
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.foreign:
		return errors.New("the container's processes cannot be seen from here, as when its engine is on another host or outside vramrun's own container")
	case f.err != nil && !f.anyAlive() && (!f.single || !f.found):
		return f.err
	case over && !f.found:
		return errors.New("no container was seen while it ran")
	default:
		return nil
	}
}

// Stop has the engine send each container its stop signal, and KILL after grace or as soon as ctx ends.
// It reports whether there was any. After an error, Follow goes on trying.
func (f *Follower) Stop(ctx context.Context, grace time.Duration) (stopped bool, err error) {
	soft, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	f.mu.Lock()
	f.stopping = true
	f.mu.Unlock()
	f.Look(context.Background())
	ids := f.Running()
	if ids != nil && soft.Err() == nil {
		// The engine counts whole seconds, and would go on to KILL even if this watcher were lost.
		patient := f.Engine
		patient.timeout += grace
		_, _ = patient.ask(soft, append([]string{"stop", "-t", strconv.Itoa(int(math.Ceil(grace.Seconds())))}, ids...)...) // what counts is whether they run
		f.Look(context.Background())
	}
	if left := f.Running(); left != nil {
		_, err = f.ask(context.Background(), append([]string{"kill"}, left...)...)
		for deadline := time.Now().Add(f.timeout); f.Running() != nil && time.Now().Before(deadline); time.Sleep(shortestPause) {
			if f.Look(context.Background()); err != nil {
				break
			}
		}
	}
	if !f.MayRun() {
		return ids != nil, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.doomed = true; err == nil {
		err = f.err
	}
	if err == nil {
		err = fmt.Errorf("it has outlasted `%s kill`", f.Engine)
	}
	return ids != nil, err
}
