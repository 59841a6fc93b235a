package limiter

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/fnv"
	"math"
	"strings"
	"sync/atomic"
)

// These mirror src/counters.h, which says what each field is.
const (
	countersMagic = 0x76726c696d000002
	maxGPUs       = 63
	maxSlots      = 256
	keptRefusals  = 8
	noLimit       = 1 << 62
)

const unbounded = math.MaxInt64

type word = atomic.Int64

type counters struct {
	magic, otherLimit, timeout, samples, wanted, tickets, slotCount word

	owners [maxSlots]word
	gpus   [maxGPUs]gpu

	optionalOK, answered, survived, managed, keepsPeaks word

	highWaters [maxGPUs]highWater
}

type highWater struct{ bytes, doubted, steady word }

type gpu struct {
	key  word
	uuid [2]word

	limit, _, peak, trough, unseen, reconciled, refused, unmet word

	refusals [keptRefusals]struct{ number, bytes, held, pid word }
	usage    [maxSlots]struct{ pending, held, firm word }
}

func parseUUID(text string) (id []byte, ok bool) {
	_, digits, _ := strings.Cut(text, "-")
	id, err := hex.DecodeString(strings.ReplaceAll(digits, "-", ""))
	return id, err == nil && len(id) == 16
}

// gpu finds or makes an entry, in a race with the job's processes. It returns nil if there is no room.
func (c *counters) gpu(id []byte) *gpu {
	hash := fnv.New64a()
	hash.Write(id)
	key := int64(max(hash.Sum64(), 1))
	for i := range c.gpus {
		if entry := &c.gpus[i]; entry.key.CompareAndSwap(0, key) || entry.key.Load() == key {
			return entry
		}
	}
	return nil
}

// inUse returns the entries that have been made, which are always the first.
func (c *counters) inUse() (entries []*gpu) {
	for i := 0; i < maxGPUs && c.gpus[i].key.Load() != 0; i++ {
		entries = append(entries, &c.gpus[i])
	}
	return entries
}

// slots is bounded, since the job can write anything here.
func (c *counters) slots() int64 { return min(c.slotCount.Load(), maxSlots) }

// addUp returns the most and the least that the driver can have given for the library's count.
func (c *counters) addUp(entry *gpu) (held, firm int64) {
	for slot := range c.slots() {
		if usage := &entry.usage[slot]; c.owners[slot].Load() != 0 {
			held += usage.pending.Load() // First, or bytes on their way to held could be missed.
			held += usage.held.Load()
			firm += usage.firm.Load()
		}
	}
	return held, firm
}

func (g *gpu) name() string {
	var id []byte
	for i := range g.uuid {
		id = binary.NativeEndian.AppendUint64(id, uint64(g.uuid[i].Load()))
	}
	return fmt.Sprintf("GPU-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// latestRefusal skips any record that is being written.
func (g *gpu) latestRefusal() (latest Refusal, ok bool) {
	var newest int64
	for i := range g.refusals {
		record := &g.refusals[i]
		number := record.number.Load()
		r := Refusal{Bytes: record.bytes.Load(), Held: record.held.Load(), PID: int(record.pid.Load())}
		if number > newest && record.number.Load() == number {
			newest, latest = number, r
		}
	}
	latest.Count, latest.MadeGood = g.refused.Load(), g.unmet.Load() <= 0
	return latest, newest > 0
}

func raiseTo(w *word, value int64) {
	for seen := w.Load(); seen < value && !w.CompareAndSwap(seen, value); {
		seen = w.Load()
	}
}

func lowerTo(w *word, value int64) {
	for seen := w.Load(); seen > value && !w.CompareAndSwap(seen, value); {
		seen = w.Load()
	}
}
