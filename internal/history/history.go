// Package history remembers each user's peaks, for --mem auto, and run times, for the queue's estimates.
//
// A command is a directory, named by a hash so that no command text is kept,
// and a run is one small file in it. Writers never share a file, so they need
// no lock, on NFS either.
package history

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"vramrun/internal/fileutil"
	"vramrun/internal/units"
)

const (
	// recentRuns is how many complete runs of a command count for its size, and how many successful ones for its time.
	recentRuns = 8
	// longestRun, in seconds, bounds what a damaged file can claim.
	longestRun = 10 * 365 * 24 * 60 * 60
)

// Run is what is remembered of one run.
type Run struct {
	Version int       `json:"version"`
	Ended   time.Time `json:"ended"`
	// PeakBytes is the most that it held on one of its own GPUs. 0 means that none was seen, and never that it needs none.
	PeakBytes int64 `json:"peak_bytes"`
	// Complete is unset if the run may have needed more than its peak: it failed, was held back, was unmeasured or used another GPU.
	Complete bool `json:"complete"`
	// RanSeconds is 0 unless the command succeeded, and was not told to stop.
	RanSeconds float64 `json:"ran_seconds,omitempty"`

	file string
}

// Key stands for the runs that share a history.
type Key string

// CommandKey is for one command in one directory.
func CommandKey(dir string, words []string) Key {
	return keyOf(append([]string{"command", dir}, words...))
}

// NameKey is for the runs that were given one --name.
func NameKey(name string) Key { return keyOf([]string{"name", name}) }

const keyBytes = 16

func keyOf(parts []string) Key {
	hash := sha256.Sum256([]byte(strings.Join(parts, "\x00") + "\x00"))
	return Key(hex.EncodeToString(hash[:keyBytes]))
}

// History is one user's.
type History struct{ dir string }

// Locate finds the history from the XDG variables. It touches nothing.
func Locate(getenv func(string) string) (History, error) {
	state, err := fileutil.StateDir(getenv)
	if err != nil {
		return History{}, err
	}
	return History{filepath.Join(state, "history")}, nil
}

// Recall returns what the runs under these keys teach. Either figure is 0 if it is unknown.
//
// The peak is the highest recent one under any key. An incomplete run can raise it, but says nothing without a complete one.
// The typical time is the median of the recent successful runs under the first key that has any.
func (h History) Recall(keys ...Key) (peak int64, typical time.Duration) {
	known := false
	for _, key := range keys {
		runs := read(filepath.Join(h.dir, string(key)), filepath.Join(h.dir, timesDir, string(key)))
		for _, run := range sizing(runs) {
			peak, known = max(peak, run.PeakBytes), known || run.Complete
		}
		if timed := timing(runs); typical == 0 && len(timed) > 0 {
			slices.SortFunc(timed, func(a, b Run) int { return cmp.Compare(a.RanSeconds, b.RanSeconds) })
			typical = time.Duration((timed[(len(timed)-1)/2].RanSeconds + timed[len(timed)/2].RanSeconds) / 2 * float64(time.Second))
		}
	}
	if !known {
		peak = 0
	}
	return peak, typical
}

// Booking is a peak with headroom, in a round figure.
func Booking(peak int64) int64 {
	const step = 128 * units.MiB
	return (peak + max(peak/10, 256*units.MiB) + step - 1) / step * step
}

// sizing returns the runs that count for the peak: the recent complete ones, and the highest
// of the incomplete ones that came after each. It takes the runs newest first.
func sizing(runs []Run) (kept []Run) {
	complete := 0
	for _, run := range runs {
		switch last := len(kept) - 1; {
		case complete == recentRuns || run.PeakBytes <= 0 || run.PeakBytes > units.MaxBytes:
		case run.Complete:
			kept, complete = append(kept, run), complete+1
		case last < 0 || kept[last].Complete:
			kept = append(kept, run)
		case run.PeakBytes > kept[last].PeakBytes:
			kept[last] = run
		}
	}
	return kept
}

// timing returns the runs that count for the typical time. It takes the runs newest first.
func timing(runs []Run) (kept []Run) {
	for _, run := range runs {
		if len(kept) < recentRuns && run.RanSeconds > 0 && run.RanSeconds <= longestRun {
			kept = append(kept, run)
		}
	}
	return kept
}
