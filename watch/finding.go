package watch

import (
	"fmt"
	"slices"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

// These thresholds are common to the detectors. Each has its own at the top of its file.
const (
	// leastRealUse is less than any CUDA context. A process can be listed with
	// nothing, or with a few MiB for graphics, on a GPU that it doesn't use.
	leastRealUse = 32 * units.MiB
	// slowStart is how long processes may take to put their GPUs to use.
	slowStart = 10 * time.Minute
	// shortestJudged is the shortest run that is judged at its end.
	shortestJudged = 10 * time.Second
	// longestGap is more than adaptive sampling ever leaves between two samples.
	longestGap = 10 * time.Second
)

// A message names at most this many GPUs, and this many longer items such as processes.
const mostLabels, mostItems = 8, 4

// Finding is something that the user should know about a job's GPU memory.
type Finding struct {
	Kind Kind
	At   time.Duration
	// Message gives the fact and its figures, and Hint what to try.
	Message, Hint string
	// Device is a UUID. It, PIDs and Bytes are empty where they don't apply or aren't known.
	Device string
	PIDs   []int
	Bytes  int64
	// Needed is the least booking or ceiling under which there would have been no finding, or 0.
	Needed int64
}

// Job is what the detectors know about a run before it starts.
type Job struct {
	// Grants are the shares of its booking.
	Grants []Share
	// Visible and Order are the CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER that the command was given.
	Visible, Order string
	// Label is the argument that marks the client of a container that is the job's.
	Label string
	// IdleAfter is how long memory may be held with no GPU work, or a job that holds none may do nothing.
	IdleAfter time.Duration
	// Interval is the chosen time between samples, or 0.
	Interval time.Duration
}

// Share is a job's part of one GPU.
type Share struct {
	Device gpu.Device
	// Memory is the GPU's, just before the job started.
	Memory gpu.Memory
	// Processes were on the GPU then. It is nil if nobody has asked. As a pointer, it lets shares be compared.
	Processes *[]gpu.Process
	// Limit is 0 for no ceiling.
	Booked, Limit int64
}

// countedTime leaves out a time between two samples in which nobody watched. The job may have worked then, or been frozen with its watcher.
func (j Job) countedTime(gap time.Duration) time.Duration {
	if gap > j.Interval+unwatchedTime {
		return 0
	}
	return gap
}

// GrantOn finds the job's share of a GPU.
func (j Job) GrantOn(uuid string) (Share, bool) {
	for _, share := range j.Grants {
		if share.Device.UUID == uuid {
			return share, true
		}
	}
	return Share{}, false
}

func (j Job) labels() string {
	labels := make([]string, len(j.Grants))
	for i, share := range j.Grants {
		labels[i] = share.Device.Label()
	}
	return voice.List(labels, mostLabels)
}

// Detector reads a job's samples in order, and gives each finding once.
type Detector interface {
	Observe(Sample) []Finding
	// Finish gives what can be judged only when the command has ended.
	Finish(ran time.Duration) []Finding
}

// Detectors returns a fresh set for a job.
func Detectors(job Job) []Detector {
	return []Detector{
		&wrongDevice{job: job}, &unmeasured{job: job}, &overBooking{job: job}, newIdle(job),
		&growth{job: job}, newContexts(job), &unusedDevice{job: job, uses: map[string]use{}},
	}
}

// NameHolders writes "pid 4242 (python) and pid 4243 (python)".
func NameHolders(holders []Holder) string {
	names := make([]string, len(holders))
	for i, holder := range holders {
		names[i] = fmt.Sprintf("pid %d", holder.PID)
		if holder.Name != "" {
			names[i] += " (" + holder.Name + ")"
		}
	}
	return voice.List(names, mostItems)
}

// distinct keeps one holder for each process, which may be on several GPUs.
func distinct(holders []Holder) []Holder {
	holders = slices.Clone(holders)
	slices.SortStableFunc(holders, func(a, b Holder) int { return a.PID - b.PID })
	return slices.CompactFunc(holders, func(a, b Holder) bool { return a.PID == b.PID })
}

// part scales a size or a time.
func part[T ~int64](whole T, fraction float64) T { return T(float64(whole) * fraction) }

func pidsOf(holders []Holder) []int {
	pids := make([]int, len(holders))
	for i, holder := range holders {
		pids[i] = holder.PID
	}
	return pids
}

func sumOf(holders []Holder) int64 {
	var sum int64
	for _, holder := range holders {
		sum += holder.Bytes
	}
	return sum
}
