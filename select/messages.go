package selector

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/select/internal/rule"
)

func (a *acquisition) timeoutError(ctx context.Context, e *evaluation) error {
	hint := "try again later, or allow longer with --wait"
	if size := a.sizeHint(e); size != "" {
		hint += "; " + size
	}
	return voice.WithHint(fmt.Errorf("%w %s", ErrWaitOver, a.describeWait(ctx, e)), "%s", hint)
}

// sizeHint is for a request that waits for whole GPUs only because it gave no size. It is empty unless there is much room.
func (a *acquisition) sizeHint(e *evaluation) string {
	share := e.bottleneck()
	g := e.GPUs[share.UUID].SeenBy(e.self)
	if !a.request.Mem.IsZero() || a.request.Exclusive || a.record.ServerTaken || e.mine.Status == rule.Capped || e.displacing() || g.Exclusive || g.Fits(share) || g.Room() < share.Usable/4 {
		return ""
	}
	return fmt.Sprintf("with no size, a job waits for a whole GPU; if %s is enough, give its size with -m to share one", units.Bytes(g.Room()))
}

func (a *acquisition) warnLost(lost *reading) {
	a.voice.WarnOnce(lost.device.UUID, "%s: %v", lost.device.Label(), lost.fault())
}

func lostError(lost *reading) error {
	return voice.WithHint(fmt.Errorf("too few of the allowed GPUs still work: %s: %w", lost.device.Label(), lost.fault()), "see what nvidia-smi says of them")
}

// describeWait says what a job waits for, and who is in its way.
func (a *acquisition) describeWait(ctx context.Context, e *evaluation) string {
	if a.record.ServerTaken {
		return fmt.Sprintf("waiting for the MPS server, which serves one user at a time and has %s's programs", a.serverUser)
	}
	parts := []string{"waiting for " + describeNeed(&a.record)}
	if e.now.Sub(a.record.Arrived) >= time.Second {
		parts[0] += " (" + since(a.record.Arrived, e.now) + ")"
	}
	if e.mine.Status == rule.Capped {
		return parts[0] + "; " + e.whyHeld // the GPUs' room is beside the point
	}
	if e.displacing() {
		return parts[0] + "; it starts when the fillers in its way have stopped"
	}
	share := e.bottleneck()
	g, read := e.GPUs[share.UUID].SeenBy(e.self), e.readings[share.UUID]
	room := "the most room is %s on %s"
	if a.record.Count > 1 {
		room = "the most room is %s each, limited by %s"
	}
	parts = append(parts, fmt.Sprintf(room, units.Bytes(g.Room()), read.device.Label()))
	if e.mine.Place > 0 {
		parts = append(parts, voice.Ordinal(e.mine.Place)+" in the queue")
	}
	if start := a.describeStart(e); start != "" {
		parts = append(parts, start)
	}
	if e.mine.AwaitsServer {
		parts = append(parts, "the MPS server serves one user at a time, and it is another's turn")
	} else if ahead := e.all[e.mine.YieldsTo]; ahead != nil {
		parts = append(parts, fmt.Sprintf("the room is kept for %s, which waits for %s", describeJob(ahead), describeNeed(&ahead.Record)))
		if a.record.TimeLimit == 0 && ahead.StartsBy.After(e.now) {
			parts = append(parts, "a job whose --time is over before that one starts may use it")
		}
	} else if holders := describeHolders(ctx, e, read); len(holders) > 0 {
		parts = append(parts, "the rest is held by "+voice.List(holders, 3))
	}
	if e.whyHeld != "" {
		parts = append(parts, e.whyHeld)
	}
	a.warnOfOtherLedger(e)
	if g.ServerFull {
		parts = append(parts, fmt.Sprintf("the MPS server takes %d clients there", rule.MPSClientLimit))
	} else if g.Exclusive && !g.Fits(share) {
		parts = append(parts, "that GPU takes one process at a time")
	} else if g.Barred || a.record.Guessed && g.HasOutsider {
		parts = append(parts, "a line whose size is a guess shares its GPU only with its own batch")
	}
	return strings.Join(parts, "; ")
}

// describeHolders names who has a GPU's memory, largest first. It lists the GPU to name the outsiders.
func describeHolders(ctx context.Context, e *evaluation, read *reading) (names []string) {
	type holder struct {
		name  string
		bytes int64
	}
	var all []holder
	g := e.GPUs[read.device.UUID]
	for _, job := range g.Jobs {
		all = append(all, holder{describeJob(job.Entry), job.Size()})
	}
	if e.outer == nil {
		e.list(ctx, read, false)
		jobs, unnamed := bookedOn(e.jobs, read.device.UUID), g.Outsiders()
		for _, process := range read.processes {
			if process.Bytes > 0 && (len(jobs) == 0 || isOutsider(process.PID, jobs)) {
				all = append(all, holder{proc.Describe(process.PID), process.Bytes})
				unnamed -= process.Bytes
			}
		}
		if unnamed >= smallestContext {
			all = append(all, holder{"other programs", unnamed})
		}
	}
	slices.SortStableFunc(all, func(a, b holder) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, h := range all {
		names = append(names, h.name+" with "+units.Bytes(h.bytes))
	}
	return names
}

func describeJob(entry *ledger.Entry) string {
	const longestName = 40
	if entry.Deleted {
		return "a job whose ledger entry was deleted"
	}
	return fmt.Sprintf("%s's %s", proc.UserName(entry.UID), voice.Clip(voice.Printable(entry.Name), longestName))
}

// describeNeed says what a waiter wants: "20 GiB on 1 GPU", "2 idle GPUs".
func describeNeed(record *ledger.Record) string {
	if len(record.Candidates) == 0 {
		return "a GPU"
	}
	least := slices.MinFunc(record.Candidates, func(a, b ledger.Share) int { return cmp.Compare(a.Bytes, b.Bytes) })
	switch {
	case least.Whole:
		return voice.Count(record.Count, "idle GPU")
	case least.Bytes == 0:
		return "a part of " + voice.Count(record.Count, "GPU")
	case record.Count == 1:
		return units.Bytes(least.Bytes) + " on 1 GPU"
	default:
		return fmt.Sprintf("%s on each of %d GPUs", units.Bytes(least.Bytes), record.Count)
	}
}

// explainChoice says, for --verbose, why each candidate was or was not chosen.
func (a *acquisition) explainChoice(e *evaluation) {
	for _, share := range e.self.Candidates {
		g := e.before[share.UUID]
		verdict := "has room, but another suits the policy, the topology or the queue better"
		switch {
		case slices.Contains(e.mine.Shares, share):
			verdict = "is chosen"
		case !g.Fits(share) && g.Room() >= share.Bytes:
			verdict = "is not idle"
		case !g.Fits(share):
			verdict = "has too little room"
		}
		a.voice.Explain("%s %s: %s free, room for %s, %s", e.readings[share.UUID].device.Label(), verdict,
			units.Bytes(g.Free), units.Bytes(g.Room()), voice.Count(len(g.Jobs), "booking"))
	}
}
