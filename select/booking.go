package selector

import (
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
)

// Booking is the memory that a job was given. It lasts until Release.
// One from Preview books nothing, and its methods do nothing.
type Booking struct {
	Shares []Share
	// Pool is how many GPUs an inherited CUDA_VISIBLE_DEVICES or --devices
	// offered, or 0 if neither was given.
	Pool int
	// Shown is nil unless the command's words chose the GPUs. It then has those that the command must see, booked or not, for its numbers to hold.
	Shown []gpu.Device
	// NeedsUUIDs is set where an index could mean another GPU to CUDA.
	NeedsUUIDs bool
	// Renumbered is set if it would, because a GPU was lost during the wait.
	Renumbered bool
	// Queued is set if the job had to wait.
	Queued bool
	// Nested is set if it is a part of the booking of the job that this one runs inside.
	Nested bool

	// Ticket is the booking's ledger entry. One from Preview has none.
	Ticket *ledger.Ticket
}

// Share is a Booking's part of one GPU.
type Share struct {
	gpu.Device
	Booked int64
	Whole  bool
	// Fraction is how much of a GPU it counts as, for a user's cap and usage.
	Fraction float64
	// Memory is the GPU's, just before the job starts.
	Memory gpu.Memory
	// Processes were on it then, or is nil if they were not listed.
	Processes *[]gpu.Process
}

// Refresh puts the booking back if the ledger has been deleted, and says so. A job calls it about once a second.
func (b *Booking) Refresh() (rebuilt bool, err error) {
	if b.Ticket == nil {
		return false, nil
	}
	return b.Ticket.Refresh()
}

// Publish tells other jobs which of the driver's PIDs are this job's, and whether that is in doubt.
func (b *Booking) Publish(pids []int, unmeasured bool) error {
	return b.update(func(record *ledger.Record) { record.PIDs, record.Unmeasured = pids, unmeasured })
}

// PublishEnd tells other jobs when the time limit runs out, counted from the command's start.
func (b *Booking) PublishEnd(endsBy time.Time) error {
	return b.update(func(record *ledger.Record) { record.EndsBy = endsBy })
}

// PublishRest tells other jobs since when this one has not worked on its GPUs. The zero time says that it works.
func (b *Booking) PublishRest(since time.Time) error {
	return b.update(func(record *ledger.Record) { record.Resting, record.IdleSince = !since.IsZero(), since })
}

func (b *Booking) update(change func(*ledger.Record)) error {
	if b.Ticket == nil {
		return nil
	}
	return b.Ticket.Update(change)
}

// Release ends the booking. Peaks has the most that the job held, by the UUID of each GPU.
func (b *Booking) Release(peaks map[string]int64) {
	if b.Ticket != nil {
		b.Ticket.Release(peaks)
	}
}
