package ledger

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"math/bits"
	"os"
	"strconv"
	"strings"
	"time"
)

// A label is a second name for the entry of a waiter, or of a job that has ended. It says
// enough for a reader to tell from the directory alone that it needn't open the entry:
//
//	ID.COHORT.TIME.UID.ROUND.BYTES.label
//
// An entry without one is always read, and a waiter drops its label before it claims, takes a slot or displaces a filler.
type label struct {
	id string
	// cohort is the same for one user's waiters that ask for the same, give or take a factor of two in size and time.
	cohort uint64
	// at is when the waiter arrived or the job ended, in Unix nanoseconds.
	at, uid, round, bytes int64
}

const (
	labelSuffix = ".label"
	endedCohort = 0
	// fillerBit is set in the cohorts of fillers, which take no turns.
	fillerBit = 1 << 40
)

// labelFor returns the name of a record's label, or "" if it has none.
func labelFor(id string, record *Record) string {
	switch {
	case record.State == Ended && len(record.Booked) > 0:
		return label{id: id, cohort: endedCohort, at: time.Now().UnixNano()}.name()
	case record.State != Waiting || len(record.Candidates) == 0 || record.Arrived.IsZero() || !record.Slot.At.IsZero() || len(record.Displaces) > 0:
		return ""
	}
	uid, hash := os.Geteuid(), fnv.New64a()
	// A hash never fails to write.
	_, _ = fmt.Fprintln(hash, uid, record.Parent, record.View, record.Count, record.MPS, record.ServerTaken, record.First, record.Cap, bits.Len64(uint64(record.TimeLimit)))
	_, _ = fmt.Fprintln(hash, record.InBatch.ID, record.Guessed, record.Short)
	for _, share := range record.Candidates {
		_, _ = fmt.Fprintln(hash, share.UUID, share.Whole, bits.Len64(uint64(share.Bytes)))
	}
	cohort := hash.Sum64()>>32 + 1
	if record.Filler {
		cohort |= fillerBit
	}
	return label{id, cohort, record.Arrived.UnixNano(), int64(uid), record.Round, record.Candidates[0].Bytes}.name()
}

func (l label) name() string {
	return fmt.Sprintf("%s.%x.%x.%x.%x.%x%s", l.id, l.cohort, l.at, l.uid, l.round, l.bytes, labelSuffix)
}

func parseLabel(name string) (label, bool) {
	rest, isLabel := strings.CutSuffix(name, labelSuffix)
	id, rest, _ := strings.Cut(rest, ".")
	if !isLabel || !validID(id) {
		return label{}, false
	}
	var numbers [5]int64
	for i := range numbers {
		var field string
		field, rest, _ = strings.Cut(rest, ".")
		number, err := strconv.ParseUint(field, 16, 63)
		if err != nil {
			return label{}, false
		}
		numbers[i] = int64(number)
	}
	return label{id, uint64(numbers[0]), numbers[1], numbers[2], min(numbers[3], maxRound), numbers[4]}, rest == ""
}

// dropLabel comes before a write that would make the label untrue.
func (t *Ticket) dropLabel() error {
	if t.label != "" {
		if err := os.Remove(t.ledger.path(t.label, "")); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	t.label = ""
	return nil
}

func (t *Ticket) addLabel(name string) {
	if t.label = name; name != "" {
		_ = os.Link(t.ledger.path(t.id, entrySuffix), t.ledger.path(name, "")) // without it, the entry is read
	}
}
