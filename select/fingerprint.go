package selector

import (
	"fmt"
	"hash"
	"hash/fnv"
)

// fingerprint condenses values into a short text that is the same in every process.
type fingerprint struct{ sum hash.Hash64 }

func newFingerprint() fingerprint { return fingerprint{fnv.New64a()} }

func (f fingerprint) add(values ...any) {
	_, _ = fmt.Fprintln(f.sum, values...) // a hash never fails to write
}

func (f fingerprint) String() string { return fmt.Sprintf("%016x", f.sum.Sum64()) }

// fingerprint changes when anything does that the rule reads from the ledger.
func (c census) fingerprint() string {
	f := newFingerprint()
	for _, entry := range c.jobs {
		f.add(entry.Checksum)
	}
	for _, entry := range c.waiters {
		f.add(entry.Checksum, c.silent[entry.ID])
	}
	return f.String()
}
