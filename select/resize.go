package selector

import (
	"slices"

	"vramrun/internal/ledger"
)

// Resize books this much of each of the job's GPUs from now on. That is a guess, so only its own batch may use the rest.
// It is for a booking that nobody else shares a GPU with: a whole one, or an earlier guess.
func (b *Booking) Resize(bytes int64) error {
	return b.update(func(record *ledger.Record) {
		record.Booked, record.Guessed = slices.Clone(record.Booked), true
		for i, share := range record.Booked {
			record.Booked[i].Bytes, record.Booked[i].Whole = min(bytes, share.Usable), false
		}
	})
}
