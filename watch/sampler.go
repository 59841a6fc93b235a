package watch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/proc"
)

// Driver is the part of the GPU driver that a Sampler uses.
type Driver interface {
	List(ctx context.Context, uuid string, lists gpu.Lists) ([]gpu.Process, error)
	Memory(ctx context.Context, uuid string) (gpu.Memory, error)
	Utilization(ctx context.Context, uuid string) (int, error)
	WorkersSince(ctx context.Context, uuid string, mark uint64) (gpu.Workers, error)
	Costs() gpu.Costs
	Busy(uuid string) bool
}

const (
	quickestInterval = 10 * time.Millisecond
	// A ceiling is held a sample late, so a job with one is sampled more often.
	guardedInterval = 100 * time.Millisecond
	relaxedInterval = 500 * time.Millisecond
	// A survey reads the job's activity, and the GPUs that it isn't known to use.
	surveyInterval = 2 * time.Second
	// A young job is sampled this many times in its age, so that short ones are seen too.
	samplesPerAge = 8
	// othersTime is when a sample leaves the rest of the other GPUs to the next one.
	othersTime = 10 * time.Millisecond
	// otherTimeout keeps a sick GPU that isn't the job's from holding up its samples.
	// On a slow driver it is otherTimeoutFactor times the slowest answer so far.
	otherTimeout       = 250 * time.Millisecond
	otherTimeoutFactor = 4
)

// Interval is the adaptive time between samples.
func Interval(age time.Duration, guarded bool) time.Duration {
	slowest := relaxedInterval
	if guarded {
		slowest = guardedInterval
	}
	return min(max(age/samplesPerAge, quickestInterval), slowest)
}

// Sampler measures one job. It is not safe for concurrent use.
//
// Only a process list says what the job holds, and lists are costly. So a sample
// reads each GPU's memory, which is cheap, and asks for a list if that has
// changed and a budget allows. Otherwise the last list stands.
type Sampler struct {
	driver Driver
	attributor
	gpus    []*gpuState
	budgets budgets

	nextSurvey time.Duration
	// unread are the other GPUs that this survey has yet to read.
	unread  []*gpuState
	hurried bool
	// openers are the members that had a GPU open when the job was last in no list.
	openers []proc.ID
	// listings counts the lists taken, and doubted is set if the last sample had a doubt.
	listings int
	doubted  bool
	// began is just before the command did.
	began time.Time
	// opened is set once the job is seen to have opened a GPU, and ended if none of its processes is left.
	opened, ended bool
	// label marks the clients of the containers that the tree adopts, and adoptions is its count of those.
	label     string
	adoptions int
	treeState
	quiet quietClock
	// orphans are as of orphansAt. namedKeepers are the PIDs of those that have been given as keeping abandoned memory.
	orphans      []*orphan
	orphansAt    time.Duration
	namedKeepers []int
}

// NewSampler is called just before the command starts, and notes who is on its GPUs already.
func NewSampler(ctx context.Context, driver Driver, devices []gpu.Device, job Job, tree *proc.Tree) *Sampler {
	s := &Sampler{driver: driver, began: time.Now(), label: job.Label, budgets: newBudgets(float64(len(job.Grants)))}
	s.quiet = quietClock{job: job, members: tree.Members}
	s.attributor = attributor{tree: tree, inHostNamespace: proc.InHostNamespace(), procVisible: proc.Visible(), pids: map[int]*listedPID{}}
	for _, share := range job.Grants {
		w := newGPUState(share.Device, share.Limit)
		w.Granted, w.Memory, w.before = true, share.Memory, share.Memory
		s.gpus = append(s.gpus, w)
		s.noteEarlier(ctx, w, share.Processes)
	}
	for _, device := range devices {
		if !slices.ContainsFunc(s.gpus, func(w *gpuState) bool { return w.Device.SharesMemory(device) }) {
			s.gpus = append(s.gpus, newGPUState(device, job.Grants[0].Limit))
		}
	}
	return s
}

// noteEarlier marks as strangers those who were on a GPU before the job. It lists them unless the caller has.
func (s *Sampler) noteEarlier(ctx context.Context, w *gpuState, listed *[]gpu.Process) {
	var processes []gpu.Process
	if listed != nil {
		processes = *listed
	} else {
		processes, w.err = s.driver.List(ctx, w.Device.UUID, gpu.Compute)
	}
	if ctx.Err() != nil {
		w.err = nil // the driver may only be busy, and the first sample asks again
		return
	}
	w.processes, w.usedAtList = processes, w.Memory.Used()
	w.unlisted.add(processes, w.usedAtList, w.usedAtList)
	for _, process := range processes {
		s.pids[process.PID] = &listedPID{owner: stranger, server: proc.IsMPSDaemon(process.PID)}
		if s.pids[process.PID].server {
			w.serverBytesBefore += process.Bytes
			w.lists |= gpu.MPS
		}
	}
	s.noteStrangers(w)
}

// Started names the command's process, and returns the sample from just before it.
func (s *Sampler) Started(pid int) Sample {
	s.command = pid
	s.nextSurvey = quickestInterval
	return s.assemble(0)
}

// Hurry makes the next sample list the job's GPUs, whatever that costs.
func (s *Sampler) Hurry() { s.hurried = true }

// Sample measures the job, at this time since its start.
func (s *Sampler) Sample(ctx context.Context, at time.Duration) Sample {
	costs, listings := s.driver.Costs(), s.listings
	s.budgets.ownReads.fill(at, costs.Query)
	s.budgets.otherReads.fill(at, costs.Query)
	s.budgets.ownLists.fill(at, costs.List)
	s.budgets.otherLists.fill(at, costs.List)
	s.budgets.confirmLists.fill(at, costs.List)

	s.noticeGuests()
	survey := at >= s.nextSurvey
	own, others := s.split()
	if survey && !s.listed() {
		s.noticeOpeners(own)
	}
	for _, w := range own {
		s.sampleOwn(ctx, w, at)
		if survey {
			s.readActivity(ctx, w)
		}
	}
	if survey {
		s.nextSurvey = at + min(at/samplesPerAge, surveyInterval)
		if len(s.unread) == 0 {
			s.unread = others
		}
	}
	s.surveyOthers(ctx, at)
	if survey || s.listings > listings {
		s.inspectTree()
	}
	s.hurried = false
	return s.assemble(at)
}

// noticeGuests looks again at the listed processes when the tree has adopted a container, since they may have passed for strangers.
func (s *Sampler) noticeGuests() {
	adoptions := s.tree.Adoptions()
	if adoptions == s.adoptions {
		return
	}
	s.adoptions = adoptions
	for pid, seen := range s.pids {
		if _, member := s.tree.Contains(pid); member && seen.owner != ours {
			seen.unsure = true
			for _, w := range s.gpus {
				if hasPID(w.processes, pid) || hasPID(w.extra.strangers, pid) {
					w.recheck, w.usedAtList, w.extra = true, 0, extraLists{} // so that it is listed again, granted or not
				}
			}
		}
	}
}

// split separates the GPUs that the job was given or is seen on from the others.
func (s *Sampler) split() (own, others []*gpuState) {
	for _, w := range s.gpus {
		if w.Granted || w.Held() > 0 {
			own = append(own, w)
		} else {
			others = append(others, w)
		}
	}
	// The one that has waited longest has first call on the budgets.
	slices.SortStableFunc(own, func(a, b *gpuState) int { return cmp.Compare(min(a.readAt, a.wantedAt), min(b.readAt, b.wantedAt)) })
	return own, others
}

// noticeOpeners has the GPUs listed when another of the job's processes opens one.
// In a sweep of like jobs, it may well take exactly what an ended neighbour gave back.
func (s *Sampler) noticeOpeners(own []*gpuState) {
	var openers []proc.ID
	for _, member := range s.tree.Members() {
		if known := slices.Contains(s.openers, member.ID); known || openedWithCUDA(member) {
			openers = append(openers, member.ID)
			for _, w := range own {
				w.recheck = w.recheck || !known
			}
		}
	}
	s.openers = openers
}

// sampleOwn reads one of the job's GPUs, and lists it if that is needed and the budget allows.
func (s *Sampler) sampleOwn(ctx context.Context, w *gpuState, at time.Duration) {
	defer s.attribute(w, at)
	if w.Stale = !s.hurried && !s.budgets.ownReads.allows(0); w.Stale {
		return
	}
	s.budgets.ownReads.spend(1)
	if !s.readMemory(ctx, w, at) {
		return
	}
	reserve, wanted := s.need(w, at)
	unconfirmed := w.err == nil && !w.memoryUnknown() && w.unlisted.needsList(at >= w.extra.next)
	switch {
	case s.hurried || wanted && s.budgets.ownLists.allows(reserve):
		s.budgets.ownLists.spend(s.list(ctx, w, at))
	case unconfirmed && s.budgets.confirmLists.allows(0):
		s.budgets.confirmLists.spend(s.list(ctx, w, at))
	case wanted:
		w.wantedAt = min(w.wantedAt, at)
	}
}

// need says whether one of the job's GPUs should be listed, and how many calls
// must be left over for a more pressing need. It marks the GPU stale if the job's figure may have changed.
func (s *Sampler) need(w *gpuState, at time.Duration) (reserve float64, wanted bool) {
	unseen := !s.listed() && !s.doubted
	if !w.changed() && !w.recheck {
		return routineReserve, at-w.listedAt >= w.listMaxAge(s.doubted)
	}
	if !s.listed() && !w.recheck && !slices.ContainsFunc(s.tree.Members(), mayHoldGPU) {
		return routineReserve, true // the change is someone else's
	}
	w.Stale = w.changed() || unseen
	switch most := w.Held() + w.Memory.Used() - w.usedAtList; {
	case unseen || w.limit > 0 && most > w.limit:
		return 0, true
	case most > w.peak && w.resting && w.limit == 0:
		return summitReserve, true
	case most > w.peak || w.recheck || w.memoryUnknown():
		return peakReserve, true
	default:
		return routineReserve, true
	}
}

func mayHoldGPU(member proc.Info) bool {
	open, err := proc.HoldsGPU(member.PID)
	return open || err != nil
}

// readMemory reports whether the GPU answers at all.
func (s *Sampler) readMemory(ctx context.Context, w *gpuState, at time.Duration) bool {
	memory, err := s.driver.Memory(ctx, w.Device.UUID)
	w.readAt, w.unreadable = at, err != nil
	switch {
	case ctx.Err() != nil:
		w.Stale = true
		return false
	case errors.Is(err, gpu.ErrHung):
		w.err = err
		return false
	case err == nil:
		w.resting = memory == w.Memory
		if w.Memory = memory; w.before.Usable == 0 {
			w.before = memory
		}
	}
	return true
}

// surveyOthers looks for the job on the GPUs that it was not given.
func (s *Sampler) surveyOthers(ctx context.Context, at time.Duration) {
	for began := time.Now(); len(s.unread) > 0 && s.budgets.otherReads.allows(0) && time.Since(began) < othersTime; {
		w := s.unread[0]
		if s.unread = s.unread[1:]; w.Held() > 0 || s.driver.Busy(w.Device.UUID) {
			continue
		}
		s.budgets.otherReads.spend(1)
		ctx, cancel := s.withTimeout(ctx, w)
		if s.readMemory(ctx, w, at) && s.worthListing(w, at) {
			s.budgets.otherLists.spend(s.list(ctx, w, at))
			s.attribute(w, at)
		}
		cancel()
	}
}

// withTimeout allows a GPU that was not granted only as long as the others' answers make likely.
func (s *Sampler) withTimeout(ctx context.Context, w *gpuState) (context.Context, context.CancelFunc) {
	if w.Granted {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, s.answerTimeout())
}

func (s *Sampler) answerTimeout() time.Duration {
	return max(otherTimeout, otherTimeoutFactor*s.driver.Costs().Slowest)
}

// worthListing decides for a GPU that the job is not known to use. Most changes
// there are strangers', so without a sign of the job the GPUs take slow turns.
func (s *Sampler) worthListing(w *gpuState, at time.Duration) bool {
	if w.empty() {
		w.processes, w.extra, w.usedAtList, w.wantedAt = nil, extraLists{}, w.Memory.Used(), never
		s.attribute(w, at)
		return false
	}
	if !w.changed() && at-w.listedAt < otherMaxAge {
		w.wantedAt = never
		return false
	}
	w.wantedAt = min(w.wantedAt, at)
	lists := &s.budgets.otherLists
	if !lists.allows(0) {
		return false
	}
	_, others := s.split()
	oldest := slices.MinFunc(others, func(a, b *gpuState) int { return cmp.Compare(a.wantedAt, b.wantedAt) })
	if oldest.wantedAt < w.wantedAt && !lists.allows(1) {
		return false // the last call is for the GPU that has waited longest
	}
	return lists.allows(otherRoutineReserve) && oldest.wantedAt == w.wantedAt ||
		w.limit > 0 && w.Memory.Used()-max(w.usedAtList, w.before.Used()) > w.limit || s.hasUnlistedMember()
}

// hasUnlistedMember reports whether a process of the job has a GPU open, and is in no list.
func (s *Sampler) hasUnlistedMember() bool {
	return slices.ContainsFunc(s.tree.Members(), func(member proc.Info) bool {
		return s.pids[member.PID] == nil && openedWithCUDA(member)
	})
}

// listed reports whether any of the job's processes is in a list.
func (s *Sampler) listed() bool {
	return slices.ContainsFunc(s.gpus, func(w *gpuState) bool { return len(w.Holders) > 0 })
}

func (s *Sampler) assemble(at time.Duration) Sample {
	costs := s.driver.Costs()
	sample := Sample{At: at, CallTime: max(costs.Query, costs.Start)}
	for _, w := range s.gpus {
		if w.Granted || len(w.Holders) > 0 {
			sample.GPUs = append(sample.GPUs, w.Usage)
		}
	}
	sample.Doubt = s.doubt(sample)
	s.doubted = sample.Doubt != nil
	sample.Quiet = s.quiet.observe(sample)
	return sample
}
