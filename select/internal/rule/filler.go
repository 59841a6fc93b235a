package rule

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"vramrun/internal/ledger"
)

// Ordinary waiters are decided on a machine without its fillers, so no filler changes whose turn it is. The fillers
// that are then in an admitted waiter's way must go, and the waiting ones get whatever room is left.
// Release 0.1.0 takes a filler for an ordinary job, and waits for it.

// YieldTimeout is how long after its grace a filler is still expected to go. From then on it counts as an ordinary job.
const YieldTimeout = 10 * time.Second

// fillers are those of a Snapshot. It is nil if there are none.
type fillers struct {
	// actual has the GPUs as they are.
	actual map[string]*GPU
	// running is oldest first.
	running []*ledger.Entry
	waiting []Waiter
	// credit is the memory that each running one would free, by the GPU's UUID and its id.
	credit map[[2]string]int64
	// taken is what this run of the rule has admitted, and displaced the fillers that are in its way.
	taken     []taking
	displaced []*ledger.Entry
}

// taking is an admitted waiter's share, with the GPU as it was just before, less its fillers.
type taking struct {
	waiter Waiter
	candidate
}

// setFillersAside takes them out of the snapshot, whose GPUs must be a copy.
func (s *Snapshot) setFillersAside() *fillers {
	yields := func(job *ledger.Entry) bool {
		return job.Filler && (job.YieldsBy.IsZero() || s.Now.Sub(job.YieldsBy) < YieldTimeout)
	}
	f := fillers{running: only(s.Jobs, yields), waiting: only(s.Waiters, func(w Waiter) bool { return w.Filler })}
	found := len(f.running)+len(f.waiting) > 0
	for _, g := range s.GPUs {
		found = found || g.EndedFillers > 0
	}
	if !found {
		return nil
	}
	slices.SortFunc(f.running, func(a, b *ledger.Entry) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) })
	f.actual, f.credit = maps.Clone(s.GPUs), map[[2]string]int64{}
	s.Jobs = only(s.Jobs, func(job *ledger.Entry) bool { return !yields(job) })
	s.Waiters = only(s.Waiters, func(w Waiter) bool { return !w.Filler })
	for uuid, actual := range f.actual {
		g := *actual
		g.Jobs = only(g.Jobs, func(job Job) bool { return !yields(job.Entry) })
		if len(g.Jobs) == len(actual.Jobs) && g.EndedFillers == 0 {
			continue
		}
		// Memory in doubt counts as a filler's, except what outsiders held before it came.
		doubtful := g.Usable - g.Free
		for _, job := range actual.Jobs {
			doubtful -= job.HeldLow
		}
		for _, job := range only(actual.Jobs, func(job Job) bool { return yields(job.Entry) }) {
			var guess int64
			if job.Unattributed || !job.YieldsBy.IsZero() { // an exiting process leaves the list before its memory is free
				guess = max(0, min(job.unfilled(), doubtful-job.ShareOn(uuid).Outside))
			}
			f.credit[[2]string{uuid, job.ID}] = job.HeldLow + guess
			g.Free, doubtful = g.Free+job.HeldLow+guess, doubtful-guess
			if job.MPS.Private {
				g.ServerOwners = nil
			}
		}
		for _, share := range g.Ended {
			doubtful = min(doubtful, g.Usable-g.Free-share.Outside)
		}
		g.Free += max(0, min(g.EndedFillers, doubtful))
		g.Idle = !g.HasOutsider && (g.Unified || g.Outsiders() < g.DesktopLimit)
		s.GPUs[uuid] = &g
	}
	return &f
}

func only[T any](all []T, wanted func(T) bool) (some []T) {
	for _, one := range all {
		if wanted(one) {
			some = append(some, one)
		}
	}
	return some
}

// fitsBeside reports whether the share fits if these fillers stay.
func (f *fillers) fitsBeside(t taking, staying []*ledger.Entry) bool {
	g := *t.gpu
	g.Jobs = slices.Clip(g.Jobs)
	for _, job := range f.actual[t.UUID].Jobs {
		if slices.Contains(staying, job.Entry) {
			g.Jobs, g.Free = append(g.Jobs, job), g.Free-f.credit[[2]string{t.UUID, job.ID}]
		}
	}
	return g.SeenBy(t.waiter).Fits(t.Share)
}

// concerns reports whether the filler is on the share's GPU, or has the waiter's MPS daemon.
func (t taking) concerns(filler *ledger.Entry) bool {
	return filler.ShareOn(t.UUID).UUID != "" || areRivals(t.waiter.Entry, filler)
}

// inTheWay returns the fillers that must be told to go, oldest first. Each is spared if there is still room
// beside it and the older ones that were. The spent are taken to go in any case.
func (f *fillers) inTheWay(taken []taking, spent []*ledger.Entry) (going []*ledger.Entry) {
	var staying []*ledger.Entry
	for _, filler := range f.running {
		near := only(taken, func(t taking) bool { return t.concerns(filler) })
		if len(near) == 0 || !filler.YieldsBy.IsZero() || slices.Contains(spent, filler) {
			continue
		}
		staying = append(staying, filler)
		if slices.ContainsFunc(near, func(t taking) bool { return areRivals(t.waiter.Entry, filler) || !f.fitsBeside(t, staying) }) {
			going, staying = append(going, filler), staying[:len(staying)-1]
		}
	}
	return going
}

// toll is what a candidate costs: how many more fillers must go, how long the waiter
// must wait for those that are going, and the age of the oldest that must. Less is better.
type toll [3]int64

func (f *fillers) toll(w Waiter, c candidate, now time.Time) toll {
	t := taking{w, c}
	if going := f.inTheWay([]taking{t}, f.displaced); len(going) > 0 {
		return toll{int64(len(going)), 0, int64(now.Sub(going[0].Started))}
	}
	if f.fitsNow(t) {
		return toll{}
	}
	wait := time.Duration(1)
	for _, filler := range only(f.running, t.concerns) {
		wait = max(wait, filler.YieldsBy.Sub(now))
	}
	return toll{1: int64(wait)}
}

// fitsNow reports whether the share fits on the GPU as it is, beside the waiters that were admitted before it.
func (f *fillers) fitsNow(t taking) bool {
	return f.withAdmitted(t.UUID, t.gpu).SeenBy(t.waiter).Fits(t.Share) && len(Rivals(t.waiter.Entry, f.running)) == 0
}

// withAdmitted returns the actual GPU, with the jobs that the rule has added to g.
func (f *fillers) withAdmitted(uuid string, g *GPU) *GPU {
	actual := *f.actual[uuid]
	actual.Jobs = slices.Concat(actual.Jobs, only(g.Jobs, func(job Job) bool { return job.admitted }))
	return &actual
}

// admitted notes an ordinary waiter's shares.
func (f *fillers) admitted(w Waiter, taken []candidate) {
	if f == nil {
		return
	}
	for _, c := range taken {
		f.taken = append(f.taken, taking{w, c})
	}
	f.displaced = f.inTheWay(f.taken, nil)
}

// decide has those who were admitted wait for the fillers in their way, and then admits the fillers that fit.
func (f *fillers) decide(result *Result, mayStart bool) {
	for _, t := range only(f.taken, func(t taking) bool { return !f.fitsNow(t) }) {
		d := result.Decisions[t.waiter.ID]
		for _, filler := range only(f.running, t.concerns) {
			if (slices.Contains(f.displaced, filler) || !filler.YieldsBy.IsZero()) && !slices.Contains(d.Displaces, filler.ID) {
				d.Displaces = append(d.Displaces, filler.ID)
			}
		}
		d.Status = Displacing
		result.Decisions[t.waiter.ID] = d
	}
	s := result.after
	s.GPUs, s.Jobs = map[string]*GPU{}, slices.Concat(s.Jobs, f.running)
	for uuid, g := range result.GPUs {
		s.GPUs[uuid] = f.withAdmitted(uuid, g)
	}
	place := len(s.Waiters)
	for _, w := range InOrder(Snapshot{Now: s.Now, Jobs: f.running, Waiters: f.waiting}) {
		d := Decision{Status: Queued, AwaitsServer: w.ServerTaken || len(Rivals(w.Entry, s.Jobs)) > 0}
		if w.Stopped {
			d.Status = Stopped
		} else if mayStart && !d.AwaitsServer {
			d.Shares, _ = s.choose(w, s.candidates(w), nil, &backfill{snapshot: &s}, nil)
		}
		if d.Shares != nil {
			d.Status, mayStart = Admitted, !w.MoreBehind
			s.admit(w, d.Shares, nil)
		} else {
			place++
			d.Place = place
		}
		result.Decisions[w.ID], result.Order = d, append(result.Order, w)
	}
	result.GPUs = s.GPUs
}
