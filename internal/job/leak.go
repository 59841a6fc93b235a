package job

import (
	"context"
	"fmt"
	"slices"
	"time"

	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/watch"
)

const (
	// Workers get this long to follow their command out before they are a leak,
	// and the driver as long to free what was reaped.
	settleTime  = 2 * time.Second
	settleCheck = 25 * time.Millisecond
	// reapRounds allows for workers that come to light when their parent is gone.
	reapRounds = 4
)

// checkLeaks explains, and if asked reaps, what the command left on the GPUs.
func (m *monitor) checkLeaks(ctx context.Context) {
	reap := m.reaps()
	var remains watch.Remains
	var leaks []watch.Finding
	var culprits []int
	look := func() bool {
		mark := proc.Now()
		remains = m.remains(ctx)
		m.allGone = remains.GPUs == nil && mark.Shortage() == nil
		leaks, culprits = watch.Leaks(remains), nil
		for _, leak := range leaks {
			culprits = append(culprits, leak.PIDs...)
		}
		for _, keeper := range remains.Keepers {
			if (m.unmeasured || keeper.Named) && reap { // with no figures, having the device open has to do
				culprits = append(culprits, keeper.PID)
			}
		}
		return len(culprits) == 0
	}
	if settles(ctx, look) {
		return
	}
	found, before := leaks, remains
	m.leaked = true
	m.publish(remains.Sample) // or other jobs would count this memory beside the booking
	for i := range found {
		switch {
		case reap && ctx.Err() != nil:
			found[i].Hint = "a signal cut reaping short, so " + stopHint(found[i].PIDs)
		case reap:
			found[i].Hint = "have the job stop its workers before it ends; this time vramrun does"
		default:
			found[i].Hint = stopHint(found[i].PIDs) + ", or add --reap next time"
		}
	}
	m.note(found...)
	if !reap || ctx.Err() != nil {
		return
	}
	var reaped []int
	for range reapRounds {
		reaped = append(reaped, culprits...)
		if m.reap(ctx, culprits); look() || ctx.Err() != nil {
			break
		}
	}
	slices.Sort(reaped)
	m.voice.Say("reaped %s%s", namePIDs(slices.Compact(reaped)), m.awaitReturn(ctx, before, found))
}

func (m *monitor) remains(ctx context.Context) watch.Remains {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	remains := m.sampler.Remains(ctx, m.age())
	m.notePeaks(remains.Sample)
	return remains
}

// awaitReturn says what became of the leaked memory, going by each GPU's free figure.
func (m *monitor) awaitReturn(ctx context.Context, before watch.Remains, leaks []watch.Finding) string {
	text := ""
	for _, leak := range leaks {
		usage := before.GPUs[slices.IndexFunc(before.GPUs, func(u watch.Usage) bool { return u.Device.UUID == leak.Device })]
		if leak.Bytes == 0 {
			continue
		}
		returned := settles(ctx, func() bool {
			look, cancel := context.WithTimeout(ctx, lookTimeout)
			defer cancel()
			memory, err := m.booking.driver.Memory(look, leak.Device)
			return err == nil && memory.Free-usage.Memory.Free >= leak.Bytes-leak.Bytes/10
		})
		if returned {
			text += fmt.Sprintf("; %s has returned to %s", units.Bytes(leak.Bytes), usage.Device.Label())
		} else {
			text += fmt.Sprintf("; %s was not seen to return to %s, so it may still be held, or another job may have taken it", units.Bytes(leak.Bytes), usage.Device.Label())
		}
	}
	return text
}

// settles reports whether done comes true within settleTime.
func settles(ctx context.Context, done func() bool) bool {
	for deadline := time.Now().Add(settleTime); !done(); {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(settleCheck):
		}
		if time.Now().After(deadline) {
			return done()
		}
	}
	return true
}

func namePIDs(pids []int) string {
	names := make([]string, len(pids))
	for i, pid := range pids {
		names[i] = fmt.Sprint("pid ", pid)
	}
	return voice.List(names, 8)
}

// reap stops those of the job's processes that have these PIDs now.
func (m *monitor) reap(ctx context.Context, pids []int) {
	chosen := map[proc.ID]bool{}
	for _, member := range m.stopper.Tree.Members() {
		chosen[member.ID] = slices.Contains(pids, member.PID)
	}
	m.stopper.Stop(ctx, m.spec.Grace, func(member proc.Info) bool { return chosen[member.ID] })
}
