// Package limiter holds a job's ceiling at the allocation. It carries the C
// library in src/, which is preloaded into the job and fails any CUDA
// allocation that would cross the limit, and it keeps the counters that all the
// job's processes share.
//
// The library counts what it sees allocated. The rest (contexts, modules,
// graphs) comes from samples: call [Limiter.BeginSample] before each, and
// [Limiter.Reconcile] with its figures. [Limiter.Requests] says when a process
// is waiting for one.
package limiter

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	preloadVariable  = "LD_PRELOAD"
	countersVariable = "VRAMRUN_LIMITER"
)

// Config is a job's ceiling, in bytes.
type Config struct {
	// Limits is by UUID, as NVML writes it for a GPU or a MIG instance.
	Limits map[string]int64
	// Other is the limit on any other GPU; 0 for none.
	Other int64
	// Peaks has the library keep what [Limiter.Peak] returns, on GPUs with no limit too.
	Peaks bool
	// SampleTimeout is the longest that a process waits for a sample. With 0, a new
	// context or module goes uncounted until the next one, and the job can be
	// over its limit by that much.
	SampleTimeout time.Duration
}

// Limiter is the counters of one job. One goroutine at a time takes its samples.
type Limiter struct {
	library  string
	kept     []*keptFile
	file     *countersFile
	requests *requests
	closed   bool
	// names has the UUIDs by key, since CUDA's lack the prefix.
	names sync.Map
	// learned is set if the latest sample changed an estimate, and incomplete if it may leave out some of the job's memory.
	learned, incomplete atomic.Bool
}

// Check says why [Start] would fail on this machine, or returns nil.
func Check() error {
	l, err := Start(Config{})
	if err != nil {
		return err
	}
	return l.Close()
}

// Start unpacks the library and opens the counters.
func Start(config Config) (*Limiter, error) {
	if library == "" {
		return nil, ErrNotBuiltIn
	}
	path, err := inPrivateDir("unpack the allocation limiter", unpack)
	if err != nil {
		return nil, err
	}
	file, err := inPrivateDir("keep the allocation limiter's books", createCounters)
	if err != nil {
		return nil, err
	}
	l := &Limiter{library: path, file: file}
	l.kept = []*keptFile{keep(path), keep(file.Name())}
	for uuid, limit := range config.Limits {
		entry, err := l.entry(uuid)
		if err != nil {
			return nil, errors.Join(err, l.Close())
		}
		entry.limit.Store(max(limit, 1)) // 0 would mean Other.
	}
	file.otherLimit.Store(config.Other)
	if config.Peaks {
		file.otherLimit.CompareAndSwap(0, noLimit)
		file.keepsPeaks.Store(1)
	}
	file.timeout.Store(int64(config.SampleTimeout))
	return l, nil
}

func (l *Limiter) entry(uuid string) (*gpu, error) {
	id, ok := parseUUID(uuid)
	if !ok {
		return nil, fmt.Errorf("the allocation limiter does not know the form of the UUID %q", uuid)
	}
	entry := l.file.gpu(id)
	if entry == nil {
		return nil, fmt.Errorf("the allocation limiter has room for %d GPUs", maxGPUs)
	}
	l.names.Store(entry.key.Load(), uuid)
	return entry, nil
}

// Variables returns the NAME=VALUE assignments for the job's environment, given
// what that holds so far. The limits of any outer vramrun stay in force.
func (l *Limiter) Variables(getenv func(string) string) []string {
	// Last, because the library calls the driver itself and would bypass any that followed.
	// Only one copy, or each allocation could be charged twice.
	preloads := strings.FieldsFunc(getenv(preloadVariable), func(r rune) bool { return r == ':' || r == ' ' })
	preloads = append(slices.DeleteFunc(preloads, isLibrary), l.library)
	counters := l.file.Name()
	if outer := getenv(countersVariable); outer != "" {
		counters += ":" + outer
	}
	return []string{preloadVariable + "=" + strings.Join(preloads, ":"), countersVariable + "=" + counters}
}

// BeginSample is called just before the driver is asked what the job holds.
func (l *Limiter) BeginSample() {
	// The driver may still list a process that has just ended, so it counts for this one sample.
	for _, entry := range l.file.inUse() {
		entry.peak.Store(0)
		held, _ := l.file.addUp(entry)
		raiseTo(&entry.peak, held)
	}
	l.file.reap()
	for _, entry := range l.file.inUse() {
		entry.trough.Store(unbounded)
		_, firm := l.file.addUp(entry)
		lowerTo(&entry.trough, firm)
	}
	l.file.samples.Add(1)
	l.learned.Store(false)
	l.incomplete.Store(false)
}

// Reconcile takes what the sample shows the job's tree to hold on one GPU, and
// charges the job with the part that the library has not counted.
func (l *Limiter) Reconcile(uuid string, held int64) {
	entry, err := l.entry(uuid)
	if err != nil {
		return // The library can't count on this GPU either.
	}
	trough, peak := entry.trough.Load(), entry.peak.Load()
	revised := unseen(entry.unseen.Load(), held, trough, peak)
	l.learned.CompareAndSwap(false, entry.unseen.Swap(revised) != revised)
	if trough == peak && held >= trough && !l.incomplete.Load() { // With less, the driver has left a process out.
		l.file.highWaterOf(entry).steady.Store(l.file.samples.Load())
	}
	entry.reconciled.Store(l.file.samples.Load())
}

// unseen revises the estimate of what only samples show. The sample was taken
// while the count was somewhere from trough to peak, so it gives only bounds,
// and an estimate between them stands.
func unseen(before, held, trough, peak int64) int64 {
	return max(min(before, held-trough), held-peak, 0)
}

// Refusal sums up the allocations that were refused on one GPU.
type Refusal struct {
	UUID  string
	Count int64
	Limit int64
	// Of the latest: its size, what the job held then, and the PID as the process saw it.
	Bytes, Held int64
	PID         int
	// MadeGood is set if each refused process has since been granted an allocation, of any size.
	MadeGood bool
}

// Refusals lists the GPUs on which this limit has refused anything so far, by UUID.
func (l *Limiter) Refusals() []Refusal {
	var refusals []Refusal
	for _, entry := range l.file.inUse() {
		r, ok := entry.latestRefusal()
		if !ok {
			continue
		}
		name, _ := l.names.LoadOrStore(entry.key.Load(), entry.name())
		r.UUID, r.Limit = name.(string), cmp.Or(entry.limit.Load(), l.file.otherLimit.Load())
		refusals = append(refusals, r)
	}
	slices.SortFunc(refusals, func(a, b Refusal) int { return strings.Compare(a.UUID, b.UUID) })
	return refusals
}

// Starved reports whether a refusal may have ended a process: it was granted
// nothing afterwards, and has not exited with 0 or over ten seconds later.
func (l *Limiter) Starved() bool {
	var unmet int64
	for _, entry := range l.file.inUse() {
		unmet += entry.unmet.Load()
	}
	return unmet > l.file.survived.Load()
}

// ManagedBy returns the PID, as the process saw it, of one that has used managed memory, or 0.
func (l *Limiter) ManagedBy() int { return int(l.file.managed.Load()) }

// Close removes the counters. Processes that already use CUDA keep their limit,
// and later ones have none. The library stays, for descendants that outlive the job.
func (l *Limiter) Close() error {
	if l.closed {
		return nil
	}
	l.closed = true
	for _, k := range l.kept {
		k.release()
	}
	l.EndSamples()
	if l.requests != nil {
		l.requests.stop()
	}
	return l.file.remove()
}
