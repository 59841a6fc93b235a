package watch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"vramrun/internal/units"
	"vramrun/internal/voice"
)

const (
	// A booking may fall short by this much, or by this part of it, as the driver's own use drifts.
	leastShortfall = 128 * units.MiB
	shortfallPart  = 0.01
	// A desktop's programs may hold this much each, or this part of the GPU, as they may on an idle one.
	leastDesktop = 2 * units.GiB
	desktopPart  = 0.1
	// askAgainAfter is how long neighbours that were within their bookings are taken to stay so.
	askAgainAfter = time.Second
)

// Neighbours is what the ledger and /proc say of the others on a GPU.
type Neighbours struct {
	Bookings []Neighbour
	// Names has "pid 4242 (python, alice)" for each process that can be seen.
	Names map[int]string
}

// Neighbour is another job's booking on a GPU.
type Neighbour struct {
	Name   string
	Booked int64
	PIDs   []int
	// Unmeasured is set if any process may be this job's.
	Unmeasured bool
	// Sibling is set for a line of the job's own batch.
	Sibling bool
}

// Crowding is the detector for a booking that others have eaten into.
type Crowding struct {
	job  Job
	ask  func(Usage) Neighbours
	gpus map[string]*crowdedGPU
}

type crowdedGPU struct {
	reported bool
	nextAsk  time.Duration
	// least is the least that each stranger has held, and came when it was first listed.
	least map[int]int64
	came  map[int]time.Duration
}

// NewCrowding takes a function that is called only once a booking falls short.
func NewCrowding(job Job, ask func(Usage) Neighbours) *Crowding {
	return &Crowding{job: job, ask: ask, gpus: map[string]*crowdedGPU{}}
}

// Observe implements Detector.
func (d *Crowding) Observe(sample Sample) []Finding {
	findings, _ := d.judge(sample, false)
	return findings
}

// Finish implements Detector.
func (*Crowding) Finish(time.Duration) []Finding { return nil }

// AfterFailure judges a sample from [Sampler.Aftermath]. Where the memory in the way
// may be the job's own, it gives a note instead of a finding: only waiting would tell.
func (d *Crowding) AfterFailure(sample Sample) (findings []Finding, notes []string) {
	return d.judge(sample, true)
}

func (d *Crowding) judge(sample Sample, ended bool) (findings []Finding, notes []string) {
	for _, usage := range sample.GPUs {
		share, granted := d.job.GrantOn(usage.Device.UUID)
		if !granted {
			continue
		}
		g := d.follow(usage, sample.At)
		if g.reported || usage.Stale || sample.Doubt != nil || !ended && sample.At < g.nextAsk {
			continue
		}
		// A process that can't be seen may be one of the job's that ended before it was listed.
		suspects, mayLinger := usage.Strangers, func(s Stranger) bool { return s.Unseen && sample.At-g.came[s.PID] < lingerTime }
		sure := slices.DeleteFunc(slices.Clone(suspects), mayLinger)
		if finding, found := d.blame(g, share, usage, sure, sample.At, false); found {
			g.reported, findings = true, append(findings, finding)
		} else if ended && len(sure) < len(suspects) {
			if finding, found := d.blame(g, share, usage, suspects, sample.At, true); found {
				notes = append(notes, finding.Message+"; that may be another program's, or this job's own and not yet freed")
			}
		}
	}
	return findings, notes
}

// follow notes who comes and goes. Those in the first sample were there before the job.
func (d *Crowding) follow(usage Usage, at time.Duration) *crowdedGPU {
	g, known := d.gpus[usage.Device.UUID]
	if !known {
		g = &crowdedGPU{}
		d.gpus[usage.Device.UUID] = g
	}
	if len(usage.Strangers)+len(g.least) == 0 {
		return g
	}
	least, came := map[int]int64{}, map[int]time.Duration{}
	for _, s := range usage.Strangers {
		if since, ok := g.came[s.PID]; ok {
			least[s.PID], came[s.PID] = min(g.least[s.PID], s.Bytes), since
		} else if least[s.PID], came[s.PID] = 0, at; !known {
			least[s.PID] = s.Bytes
		}
	}
	g.least, g.came = least, came
	return g
}

// promised leaves out what was in use before the job, which a booking of a whole GPU includes.
func (s Share) promised() int64 { return min(s.Booked, s.Memory.Free) }

func (s Share) tolerated() int64 { return max(leastShortfall, part(s.Booked, shortfallPart)) }

// culprit is an outsider, or a job over its booking. grown is how much of the shortfall it can have caused.
type culprit struct {
	text    string
	pids    []int
	grown   int64
	sibling bool
}

func (d *Crowding) blame(g *crowdedGPU, share Share, usage Usage, suspects []Stranger, at time.Duration, mayBeOwn bool) (Finding, bool) {
	// The read and the list are of different moments, so both must show it.
	taken := usage.Overhead
	for _, s := range suspects {
		taken += s.Bytes
	}
	room := max(usage.Memory.Usable-taken, usage.Memory.Free+sumOf(usage.Holders))
	short := share.promised() - room
	if short < share.tolerated() || usage.Memory.Unified || usage.Memory.Usable == 0 {
		return Finding{}, false
	}
	desktop := max(leastDesktop, part(usage.Memory.Usable, desktopPart))
	suspects = slices.DeleteFunc(slices.Clone(suspects), func(s Stranger) bool { return s.Server || s.Graphics && s.Bytes < desktop })
	if !slices.ContainsFunc(suspects, func(s Stranger) bool { return s.Bytes > g.least[s.PID] }) {
		return Finding{}, false
	}
	g.nextAsk = at + askAgainAfter
	neighbours := d.ask(usage)
	overBooked, rest, unplaced := neighbours.overBooked(suspects)
	outsiders := g.outsiders(neighbours, rest, unplaced, mayBeOwn)
	culprits := slices.Concat(outsiders, overBooked)
	if grownBy(culprits) < share.tolerated() {
		return Finding{}, false
	}
	slices.SortStableFunc(culprits, func(a, b culprit) int { return cmp.Compare(b.grown, a.grown) })

	finding := Finding{Kind: CrowdedOut, At: at, Device: usage.Device.UUID, Bytes: short}
	var texts []string
	for _, c := range culprits {
		texts, finding.PIDs = append(texts, c.text), append(finding.PIDs, c.pids...)
	}
	roomText, bookedText := units.Pair(room, share.Booked)
	finding.Message = fmt.Sprintf("%s has room for only %s of the %s booked, since %s", usage.Device.Label(), roomText, bookedText, voice.List(texts, mostItems))
	cure := "ask its owner to book what it uses, with vramrun -m"
	if culprits[0].sibling {
		cure = "that is a line of this batch, so give the batch a larger -m, or -m auto"
	} else if len(finding.PIDs) == 0 {
		cure = "run nvidia-smi outside any container to see who holds it"
	}
	finding.Hint = fmt.Sprintf("an allocation that takes this job past %s fails until that is freed; %s", roomText, cure)
	return finding, true
}

// overBooked sets aside the processes of other jobs. unplaced is what jobs have booked whose processes are unknown.
func (n Neighbours) overBooked(suspects []Stranger) (culprits []culprit, rest []Stranger, unplaced int64) {
	for _, booking := range n.Bookings {
		var held int64
		var pids []int
		var names []string
		suspects = slices.DeleteFunc(suspects, func(s Stranger) bool {
			theirs := slices.Contains(booking.PIDs, s.PID)
			if theirs {
				held, pids, names = held+s.Bytes, append(pids, s.PID), append(names, n.name(s.PID))
			}
			return theirs
		})
		if booking.Unmeasured {
			unplaced += max(0, booking.Booked-held)
		}
		if held > booking.Booked {
			heldText, bookedText := units.Pair(held, booking.Booked)
			text := fmt.Sprintf("job %s holds %s against a booking of %s, in %s", voice.Printable(booking.Name), heldText, bookedText, voice.List(names, mostItems))
			culprits = append(culprits, culprit{text, pids, held - booking.Booked, booking.Sibling})
		}
	}
	return culprits, suspects, unplaced
}

// outsiders returns those that have grown. Up to unplaced of that may be within some job's booking.
func (g *crowdedGPU) outsiders(n Neighbours, strangers []Stranger, unplaced int64, mayBeOwn bool) (culprits []culprit) {
	standing := " with no booking"
	if unplaced > 0 || mayBeOwn {
		standing = ""
	}
	for _, s := range strangers {
		c := culprit{fmt.Sprintf("%s holds %s%s", n.name(s.PID), units.Bytes(s.Bytes), standing), []int{s.PID}, s.Bytes - g.least[s.PID], false}
		if s.PID == UnlistedPID {
			c.text, c.pids = fmt.Sprintf("use has risen by %s that the driver lists under no process", units.Bytes(s.Bytes)), nil
		}
		if c.grown >= leastRealUse {
			culprits = append(culprits, c)
		}
	}
	if grownBy(culprits) < unplaced+leastShortfall {
		return nil
	}
	return culprits
}

func grownBy(culprits []culprit) (bytes int64) {
	for _, c := range culprits {
		bytes += c.grown
	}
	return bytes
}

func (n Neighbours) name(pid int) string {
	return voice.Printable(cmp.Or(n.Names[pid], fmt.Sprint("pid ", pid)))
}

// Aftermath looks at the granted GPUs after the command has failed. It lists only those that are short of the booking.
func (s *Sampler) Aftermath(ctx context.Context, job Job, at time.Duration) Sample {
	ctx, cancel := context.WithTimeout(ctx, s.answerTimeout())
	defer cancel()
	sample := Sample{At: at}
	s.ended = len(s.tree.Members()) == 0
	for _, w := range s.gpus {
		share, granted := job.GrantOn(w.Device.UUID)
		if !granted || w.err != nil || !s.readMemory(ctx, w, at) || w.memoryUnknown() || share.promised()-w.Memory.Free < share.tolerated() {
			continue
		}
		if w.changed() || w.recheck || w.Stale || w.extra.overdue {
			w.extra.next = 0
			s.list(ctx, w, at)
		}
		s.attribute(w, at)
		sample.GPUs = append(sample.GPUs, w.Usage)
	}
	return sample
}
