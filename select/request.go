// Package selector gets a job its Booking.
//
// Acquire reads the ledger and the driver, runs the admission rule on what it
// read (internal/rule), waits until the rule admits the job, and claims the
// memory in the ledger. A booking never overfills a GPU, however launches race:
// where a figure is in doubt, the error is a longer wait.
package selector

import (
	"context"
	"errors"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/launcher"
	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

// Special values for a Request.
const (
	// AllGPUs, as the count, asks for every allowed GPU.
	AllGPUs = -1
	// Forever, as the wait, never gives up.
	Forever time.Duration = -1
)

// ErrWaitOver means that the request could fit, but did not before its wait ran out.
var ErrWaitOver = errors.New("gave up")

// ErrNeverFits means that every allowed GPU works, and too few are large enough.
var ErrNeverFits = errors.New("can never fit")

// Request is what a job asks for.
type Request struct {
	ID   string
	Name string
	// PID is the process by which users know the job. While that is suspended, AwaitAwake, if set, holds the request back.
	PID        int
	AwaitAwake func(context.Context) error
	// InBatch is zero unless the job is a batch's line.
	InBatch ledger.BatchLine
	// Outer is the id of the job that this one runs inside, if any.
	Outer string

	// Mem is wanted on each GPU. Zero asks for an idle GPU, whole.
	Mem units.Size
	// Least is Mem without its headroom, which an outer job's booking may trim, or 0.
	Least int64
	// Guessed is set if Mem comes from another line of the batch. The job then shares its GPUs only with that batch.
	Guessed bool
	// MemoryLimit is the job's ceiling, which no booking may exceed.
	MemoryLimit units.Size
	// MemYields has a Mem above the MemoryLimit come down to it, instead of failing.
	MemYields bool
	Exclusive bool
	Count     int
	// AtMost is set if the user gave no Count. It then comes down to what could ever be had, and gives way to the Names.
	AtMost bool
	// Names are the GPUs that the command's words ask for.
	Names launcher.Names
	// Takes is the part of each GPU that the command takes whatever Mem says, or 0.
	Takes float64
	Pack  bool
	Wait  time.Duration
	// Auto chooses GPUs by their load too. Without it or Pack, the most room wins.
	Auto bool
	// First puts the request ahead of its own user's waiters.
	First bool
	// Short lets it use room that is kept for a waiter whose start nobody can foresee.
	Short bool
	// Filler lets it take any room that is free, until an ordinary job needs that. Restarts counts how often one has, and Vacated is its last booking.
	Filler   bool
	Restarts int
	Vacated  []ledger.Share
	// TimeLimit is the longest that the job can run, grace included, and Typical how long earlier runs took. Each is 0 if unknown.
	TimeLimit, Typical time.Duration

	// Visible is the inherited CUDA_VISIBLE_DEVICES, or nil if it is unset.
	Visible *string
	// FastestFirst is set if the user's CUDA_DEVICE_ORDER asks for that order.
	FastestFirst bool
	// Allocation is Slurm's own value for it, which bounds the pool, or nil.
	Allocation *string
	Devices    DeviceList
	Model      string
	Rules      Rules
	// ByIndex allows only GPUs that an index can name.
	ByIndex bool
	// Avoid has the UUIDs of GPUs to leave out, worst first, for as long as enough others could hold the request.
	Avoid []string
	// Refuse, if set, says why a GPU can't be used.
	Refuse func(gpu.Device) error
	MPS    ledger.MPS

	// ServerUser, if set, names another user whose programs have the MPS daemon's
	// server without a booking. It gives "" if there is none. It is asked on
	// arrival, and then once a second for as long as it names someone.
	ServerUser func(context.Context) (string, error)
	// Serve, if set, is called at each wake-up in the queue, to take what the bell was rung for.
	Serve func(*ledger.Bell, Change)
	// OnQueued, if set, is called once the request has its place in the queue.
	OnQueued func()
	// OnDisplacing, if set, is called when it begins to wait only for fillers. That may take LongestDisplacing past its Wait.
	OnDisplacing func()
	// OnExplained, if set, is called when the first message says why it waits.
	OnExplained func()
}
