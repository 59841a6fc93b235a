// Package watch measures a job's GPU memory and explains it.
//
// A Sampler asks the driver and /proc, and charges the job only with what is
// provably its own. Detectors turn its Samples into Findings; they are pure
// functions of those plain values, with time passed in.
package watch

import (
	"cmp"
	"slices"
	"time"

	"vramrun/internal/gpu"
)

// Sample is a job's footprint at one moment.
type Sample struct {
	// At is the time since the command started.
	At time.Duration
	// GPUs has each granted GPU, and any other on which the job is listed.
	GPUs []Usage
	// Doubt is set if the job may hold memory that the sample leaves out.
	Doubt *Doubt
	// CallTime is how long the driver usually takes over a call, or took to start if that is longer.
	CallTime time.Duration
	// Quiet is how long the job has held no GPU memory and its processes have been seen to do nothing.
	Quiet time.Duration
}

// Usage is a job's footprint on one GPU.
type Usage struct {
	Device  gpu.Device
	Granted bool
	Holders []Holder
	// Stale is set if the holders are an earlier sample's, and may have changed since.
	Stale bool
	// Memory is the whole GPU's, and so is Utilization, in percent, which is 0
	// unless the job alone is Working. That and Activity are read less often.
	Memory      gpu.Memory
	Activity    Activity
	Utilization int
	// Peak is the most that the job is known to have held between samples, or 0. A Sampler leaves it to its caller.
	Peak int64
	// Strangers are the others on a granted GPU, and Overhead what is in use there that is no process's.
	Strangers []Stranger
	Overhead  int64
}

// Activity is whether a job has lately worked on a GPU.
type Activity int

// The activities.
const (
	// Untold: the job held nothing there, or the driver doesn't say, as under MIG.
	Untold Activity = iota
	Resting
	// Working includes work that can't be told from a stranger's.
	Working
)

// Holder is one of the job's processes on one GPU.
type Holder struct {
	PID  int
	Name string
	// Bytes is 0 where Unknown is set.
	Bytes   int64
	Unknown bool
	// Gone is set once the process has ended, and Lingering unless a forked
	// worker is then seen to keep its memory: the driver is just slow to free it.
	Gone, Lingering bool
	// Named is set for a process that a leak finding has told of already.
	Named bool
	// Working is set if the driver has lately seen this very process work.
	Working bool
	// GraphicsOnly is set if the driver lists it here for graphics, and not for compute.
	GraphicsOnly bool
	// Visible and Order are the CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER that it was started with.
	// They are read only on a GPU that was not granted, and are nil if they could not be.
	Visible, Order *Variable
}

// HasContext reports whether the process holds as much as a context takes.
func (h Holder) HasContext() bool { return h.Bytes >= leastRealUse }

// Variable is an environment variable's value, or its absence.
type Variable struct {
	Value string
	Set   bool
}

// Doubt is a reason why a job cannot be measured.
type Doubt struct {
	Cause, Remedy string
	// Device is the UUID of the GPU that it is about, if there is one.
	Device string
	// Certain is unset where the same could be seen, briefly, in a measurable job.
	Certain bool
	// Lasting, if set, is how long it must then last, in place of the usual second. If it is never, the doubt
	// counts only at the end of a job that was not measured at all.
	Lasting time.Duration
	// Partial is set if what the driver lists for the job is still checked.
	Partial bool
	// Client names the container's client that it is about, if any.
	Client string
}

// Held is the job's memory on the GPU. What an ended process is about to give
// back is left out, or its successor would seem to hold double.
func (u Usage) Held() int64 {
	var held int64
	for _, holder := range u.Holders {
		if !holder.Lingering {
			held += holder.Bytes
		}
	}
	return held
}

// live returns the holders that count in Held.
func (u Usage) live() []Holder {
	return slices.DeleteFunc(slices.Clone(u.Holders), func(h Holder) bool { return h.Bytes == 0 || h.Lingering })
}

// PIDs lists the processes that hold memory on the GPU.
func (u Usage) PIDs() []int {
	var pids []int
	for _, holder := range u.Holders {
		if holder.Bytes > 0 || holder.Unknown {
			pids = append(pids, holder.PID)
		}
	}
	return pids
}

// Held is the job's memory on all GPUs.
func (s Sample) Held() int64 {
	var held int64
	for _, usage := range s.GPUs {
		held += usage.Held()
	}
	return held
}

// Stale reports whether a granted GPU's holders are an earlier sample's.
func (s Sample) Stale() bool {
	return slices.ContainsFunc(s.GPUs, func(usage Usage) bool { return usage.Granted && usage.Stale })
}

// staleFor reports whether the sample has nothing new to say about a doubt.
func (s Sample) staleFor(doubt *Doubt) bool {
	return slices.ContainsFunc(s.GPUs, func(usage Usage) bool {
		return usage.Granted && usage.Stale && (doubt.Device == "" || doubt.Device == usage.Device.UUID)
	})
}

func (s Sample) fullest() Usage {
	return slices.MaxFunc(s.GPUs, func(a, b Usage) int { return cmp.Compare(a.Held(), b.Held()) })
}
