package script

import (
	"slices"
	"strconv"
	"syscall"
	"time"

	"vramrun/internal/batch/shell"
)

// settleTimeout is how long a & may hold up the script before its first job. It keeps the jobs in the script's order.
const settleTimeout = 200 * time.Millisecond

// fork is a shell that the script has started with &, or --parallel for a turn.
type fork struct {
	// unit is nil until it has begun. Awaited is set once the script has told of it, if the batch must outlast it.
	unit           *unit
	awaited, ended bool
}

func (s *Session) forkOf(pid int) *fork {
	if s.forks[pid] == nil {
		s.forks[pid] = &fork{}
	}
	return s.forks[pid]
}

func (s *Session) noteForkEnded(u *unit) {
	if u.background || u.kind == turns {
		s.forkOf(u.pid).ended = true
	}
}

func isAlive(pid int) bool { return pid > 0 && syscall.Kill(pid, 0) == nil }

// pace holds a shell that has forked until the fork has its place in the queue, and the queue has room for more.
// So a loop of thousands never has more than a few processes.
func (s *Session) pace(c *client, at *site, child string) {
	pid, _ := strconv.Atoi(child) // 0 is never alive
	f, began := s.forkOf(pid), time.Now()
	f.awaited = at.awaited || at.kind == turns
	tick := time.AfterFunc(settleTimeout, func() { s.call(func() {}) })
	s.waiters = append(s.waiters, func() bool {
		isQueued := f.unit != nil && f.unit.hasJob
		mayLag := at.kind != turns && (!f.awaited || time.Since(began) >= settleTimeout)
		settled := isQueued || mayLag || f.ended || !isAlive(pid)
		if !s.stopping && (!settled || f.awaited && s.Host.Full()) {
			return false
		}
		tick.Stop()
		c.send(reply{})
		return true
	})
}

// Busy reports whether a background shell may still start something.
func (s *Session) Busy() (busy bool) {
	for pid, f := range s.forks {
		if isAlive(pid) {
			busy = busy || f.awaited && !f.ended
			continue
		}
		delete(s.forks, pid)
		// A kill that is meant for a pipeline reaches only the shell around it.
		if f.unit != nil {
			for _, j := range f.unit.running {
				s.Host.Signal(j, syscall.SIGTERM)
			}
		}
	}
	return busy
}

// takeTurn lets the unit begin, once the earlier turns that write one of its files have ended.
func (s *Session) takeTurn(u *unit, begin func()) {
	if u.background || u.kind == turns {
		*s.forkOf(u.pid) = fork{unit: u, awaited: s.forkOf(u.pid).awaited}
	}
	if u.kind == turns {
		u.writes = names{}
		for _, f := range s.forks {
			if f.unit != nil && f.unit != u && f.unit.site == u.site && f.unit.parent == u.parent && !f.ended {
				u.before = append(u.before, f.unit)
			}
		}
	}
	var files []string
	for _, file := range u.step.Files {
		if file.Target {
			files = append(files, file.Path)
		}
	}
	for _, c := range u.commands {
		if words := shell.Unwrap(c.words); len(words) > 0 {
			for _, at := range filesOf(words, false) {
				files = append(files, u.absolute(words[at]))
			}
		}
	}
	var rivals []*unit
	for outer := range u.chain {
		if outer.kind == turns {
			outer.writes.add(files...)
			rivals = append(rivals, outer.before...)
		}
	}
	isInTheWay := func(turn *unit) bool { return !turn.ended && turn.writes.first(files) != "" && isAlive(turn.pid) }
	s.waiters = append(s.waiters, func() bool {
		if !s.stopping && slices.ContainsFunc(rivals, isInTheWay) {
			return false
		}
		begin()
		return true
	})
}
