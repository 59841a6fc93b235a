package watch

import (
	"maps"
	"slices"
	"time"

	"vramrun/internal/proc"
)

const (
	// The processes are looked at this many times in Job.IdleAfter, within these bounds.
	looksPerIdle              = 16
	shortestLook, longestLook = 250 * time.Millisecond, 30 * time.Second
	// timerLoad is the part of a core that a waiting program's timers may use. An idle Jupyter kernel's use a tenth of it.
	timerLoad = 0.005
	// A thread that wakes only to sleep again takes about half of timerRun. One that makes a brief
	// request, over a connection that no look sees, takes twice as long or more.
	timerRun = 120 * time.Microsecond
	// wakeUpBytes is the size of each read and write of an eventfd, with which threads wake each other.
	wakeUpBytes = 8
	eventFile   = "anon_inode:[eventfd]"
)

// quietClock times how long a job that holds no GPU memory has done nothing else either.
// It must never count a job that is preparing its data, so any doubt starts it afresh.
// So a job that stays connected to a server, or has another vramrun inside it, is never quiet.
type quietClock struct {
	job     Job
	members func() []proc.Info
	// last is the latest sample's time, and sinceLook how much time has counted since efforts were read.
	last, sinceLook time.Duration
	efforts         map[proc.ID]proc.Effort
	length          time.Duration
}

// observe returns how long the job has been quiet.
func (c *quietClock) observe(sample Sample) time.Duration {
	// Nobody watched the rest of a longer gap between samples.
	c.sinceLook += min(sample.At-c.last, max(c.job.Interval, relaxedInterval))
	c.last = sample.At
	working := slices.ContainsFunc(sample.GPUs, func(u Usage) bool { return u.Activity == Working })
	switch {
	case working || sample.Doubt != nil || sample.Held() >= leastRealUse:
		c.efforts, c.sinceLook, c.length = nil, 0, 0
	case c.sinceLook >= min(max(c.job.IdleAfter/looksPerIdle, shortestLook), longestLook):
		before := c.efforts
		if c.efforts = readEfforts(c.members()); didNothing(before, c.efforts, c.sinceLook) {
			c.length += c.sinceLook
		} else {
			c.length = 0
		}
		c.sinceLook = 0
	}
	return c.length
}

// readEfforts is nil if a process can't be read, or is waiting for something that is no sign of idleness.
func readEfforts(members []proc.Info) map[proc.ID]proc.Effort {
	efforts := map[proc.ID]proc.Effort{}
	for _, member := range members {
		effort, err := proc.EffortOf(member.PID)
		if err != nil || effort.Blocked || member.Stopped() || containerClients[member.Name] != nil {
			return nil
		}
		efforts[member.ID] = effort
	}
	return efforts
}

// didNothing compares two looks that were this far apart.
func didNothing(before, after map[proc.ID]proc.Effort, apart time.Duration) bool {
	var cpu time.Duration
	var pids []int
	sameProcesses := maps.EqualFunc(before, after, func(_, _ proc.Effort) bool { return true })
	if !sameProcesses || len(after) == 0 {
		return false
	}
	for id, now := range after {
		then := before[id]
		if worked(id.PID, then, now) {
			return false
		}
		cpu, pids = cpu+now.CPU-then.CPU, append(pids, id.PID)
	}
	if cpu > part(apart, timerLoad) {
		return false
	}
	connected, err := proc.ConnectedOut(pids)
	return !connected && err == nil && !proc.WaitsForOthers(pids)
}

// worked looks for any sign of work in one process. One with an eventfd may wake its own threads, as for a heartbeat.
func worked(pid int, then, now proc.Effort) bool {
	read, written := now.Read.Bytes-then.Read.Bytes, now.Written.Bytes-then.Written.Bytes
	onlyWakeUps := read%wakeUpBytes == 0 && read <= wakeUpBytes*(now.Read.Calls-then.Read.Calls) &&
		written == wakeUpBytes*(now.Written.Calls-then.Written.Calls)
	switch {
	case !onlyWakeUps || now.ChildFaults != then.ChildFaults || now.Resident > then.Resident || ranLong(then.Main, now.Main):
		return true
	case read > 0 || written > 0 || ranLong(then.Others, now.Others):
		files, _ := proc.OpenFiles(pid) // unreadable is not proven
		return !slices.Contains(files, eventFile)
	default:
		return false
	}
}

// ranLong reports whether threads did more than timers do. A sum that has fallen means that one has ended.
func ranLong(then, now proc.Runs) bool {
	return now.Count < then.Count || now.Time-then.Time > timerRun*time.Duration(now.Count-then.Count)
}
