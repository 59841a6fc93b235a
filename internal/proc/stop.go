package proc

import (
	"context"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// killTimeout is how long Stop waits after KILL. A process outlasts it if
	// it is stuck in the driver or belongs to another user.
	killTimeout = 5 * time.Second
	// drainTime lets a filter such as tee pass on a trainer's last words.
	drainTime = 200 * time.Millisecond
	// lastWord is the grace of those whose turn never came, once the ones ahead of them have been killed.
	lastWord = time.Second

	firstPause   = time.Millisecond
	longestPause = 25 * time.Millisecond
)

// Signal sends sig to the process, and never to a later one with its PID. If
// the process is gone the error is syscall.ESRCH.
func Signal(id ID, sig syscall.Signal) error {
	// Opened first, so that the check below is about the process it refers to.
	pidfd, pidfdErr := unix.PidfdOpen(id.PID, 0)
	if pidfdErr == nil {
		defer func() { _ = unix.Close(pidfd) }()
	}
	if info, err := Stat(id.PID); err != nil || info.ID != id {
		return syscall.ESRCH
	}
	if pidfdErr == nil && unix.PidfdSendSignal(pidfd, sig, nil, 0) == nil {
		return nil
	}
	// Old kernels and seccomp filters refuse either call.
	if info, err := Stat(id.PID); err != nil || info.ID != id {
		return syscall.ESRCH
	}
	return unix.Kill(id.PID, sig)
}

// Stop is the ending of some processes: TERM to each in its turn, and KILL to what outlasts the grace.
type Stop struct {
	// Targets lists them, parents first. It is asked again and again, so as to catch those forked meanwhile.
	Targets func() []Info
	Grace   time.Duration
	// Holders are the PIDs that the driver lists with memory. Without any among the targets, an open GPU has to do.
	Holders []int
	// Resumed is set if somebody else has sent the first wave its TERM. A second could interrupt a save.
	Resumed bool
	// BeforeDeath, if set, is given processes before a signal that they can't handle.
	BeforeDeath func([]ID)
	// BeforeSignal, if set, is called just before each TERM or KILL.
	BeforeSignal func()
	// Overdue, if set, is given those that have had TERM and are about to get KILL.
	Overdue func([]ID)

	asked, killed map[ID]bool
}

// Run returns nil as soon as no target is left, or those that are left a few seconds after KILL. The end of ctx ends the grace.
func (s Stop) Run(ctx context.Context) (survivors []ID) { return s.run(ctx, killTimeout) }

func (s Stop) run(ctx context.Context, timeout time.Duration) []ID {
	s.asked, s.killed = map[ID]bool{}, map[ID]bool{}
	left := s.untilGone(ctx, s.Grace, s.inWaves())
	if len(left) == 0 {
		return nil
	}
	overdue := slices.DeleteFunc(slices.Clone(left), func(info Info) bool { return !s.asked[info.ID] })
	if s.Overdue != nil && len(overdue) > 0 {
		s.Overdue(idsOf(overdue))
	}
	if len(overdue) < len(left) && s.Grace > 0 && ctx.Err() == nil {
		s.kill(overdue)
		s.untilGone(ctx, min(s.Grace, lastWord), s.terminate)
	}
	return idsOf(s.untilGone(context.Background(), timeout, s.kill))
}

// inWaves returns what to do at each look during the grace.
func (s Stop) inWaves() func([]Info) {
	var onGPU, awaited map[ID]bool
	var lastAwaited time.Time
	prepared, suspended := map[ID]bool{}, map[ID]bool{}
	return func(targets []Info) {
		if onGPU == nil {
			onGPU = s.onGPU(targets)
		}
		// A launcher may pass TERM on to any of these.
		s.prepare(slices.DeleteFunc(slices.Clone(targets), func(info Info) bool { return info.CatchesTERM || s.asked[info.ID] }), prepared)
		if slices.ContainsFunc(targets, func(info Info) bool { return awaited[info.ID] }) {
			lastAwaited = time.Now()
			return
		}
		members := make([]role, len(targets))
		for i, info := range targets {
			members[i] = roleOf(info, onGPU[info.ID])
			members[i].suspended = suspended[info.ID]
		}
		next := nextWave(members, s.asked)
		if next.last && time.Since(lastAwaited) < drainTime {
			return
		}
		for _, member := range next.suspend {
			suspended[member.ID] = true
			_ = Signal(member.ID, syscall.SIGSTOP)
		}
		for _, info := range targets {
			if info.State == 'T' && !suspended[info.ID] { // somebody has paused it, and the trainer may need it
				_ = Signal(info.ID, syscall.SIGCONT)
			}
		}
		askedBefore := s.Resumed && awaited == nil
		awaited = map[ID]bool{}
		for _, member := range next.ask {
			awaited[member.ID], s.asked[member.ID] = member.saves, member.saves && askedBefore
			s.terminate([]Info{member.Info})
		}
	}
}

func (s Stop) onGPU(targets []Info) map[ID]bool {
	listed := func(info Info) bool { return slices.Contains(s.Holders, info.PID) }
	anyListed, onGPU := slices.ContainsFunc(targets, listed), map[ID]bool{}
	for _, info := range targets {
		onGPU[info.ID] = listed(info) || !anyListed && OpenedGPU(info.PID)
	}
	return onGPU
}

// prepare passes BeforeDeath the targets that are not in done, and adds them to it.
func (s Stop) prepare(targets []Info, done map[ID]bool) {
	fresh := slices.DeleteFunc(idsOf(targets), func(id ID) bool { return done[id] })
	for _, id := range fresh {
		done[id] = true
	}
	if s.BeforeDeath != nil && len(fresh) > 0 {
		s.BeforeDeath(fresh)
	}
}

// signal drops the error: the process is either gone or will be returned.
func (s Stop) signal(id ID, sig syscall.Signal) {
	if s.BeforeSignal != nil {
		s.BeforeSignal()
	}
	_ = Signal(id, sig)
}

func (s Stop) terminate(targets []Info) {
	for _, info := range targets {
		if !s.asked[info.ID] {
			s.asked[info.ID] = true
			s.signal(info.ID, syscall.SIGTERM)
			_ = Signal(info.ID, syscall.SIGCONT) // a stopped process can't act on TERM
		}
	}
}

func (s Stop) kill(targets []Info) {
	s.prepare(targets, s.killed) // again, since any may have got to the GPU during the grace
	for _, info := range targets {
		s.signal(info.ID, syscall.SIGKILL)
	}
}

// untilGone passes the targets to act, at least once, until none is left or
// timeout has passed or ctx has ended. It returns those of the last round.
func (s Stop) untilGone(ctx context.Context, timeout time.Duration, act func([]Info)) []Info {
	var deadline time.Time
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		targets := s.Targets()
		if len(targets) == 0 {
			return nil
		}
		act(targets)
		if deadline.IsZero() { // from the first signal, however long the listing took
			deadline = time.Now().Add(timeout)
		}
		remaining := time.Until(deadline)
		if remaining <= 0 || ctx.Err() != nil {
			return targets
		}
		time.Sleep(min(pause, remaining))
	}
}

func idsOf(infos []Info) (ids []ID) {
	for _, info := range infos {
		ids = append(ids, info.ID)
	}
	return ids
}
