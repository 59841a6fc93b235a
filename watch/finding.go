package watch

import (
	"fmt"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/voice"
)

// Kind names a finding in options, messages and reports.
type Kind string

// The kinds of finding.
const (
	Leak        Kind = "leak"
	WrongDevice Kind = "wrong-device"
	Limit       Kind = "limit"
	Unmeasured  Kind = "unmeasured"
)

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
}

// Job is what the detectors know about a run before it starts.
type Job struct {
	Grants []Grant
	// Visible is the CUDA_VISIBLE_DEVICES that the command was given.
	Visible string
	// Limited is set if the job has a ceiling.
	Limited bool
}

// Grant is a job's part of one GPU.
type Grant struct {
	Device gpu.Device
	// Memory is the GPU's, just before the job started.
	Memory gpu.Memory
}

func (j Job) grantLabels() string {
	labels := make([]string, len(j.Grants))
	for i, grant := range j.Grants {
		labels[i] = grant.Device.Label()
	}
	return voice.List(labels, 8)
}

// Detector reads a job's samples in order, and gives each finding once.
type Detector interface {
	Observe(Sample) []Finding
	// Finish gives what can be judged only when the command has ended.
	Finish(ran time.Duration) []Finding
}

// Detectors returns a fresh set for a job.
func Detectors(job Job) []Detector {
	return []Detector{&wrongDevice{job: job}, &unmeasured{job: job}}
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
	return voice.List(names, 4)
}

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
