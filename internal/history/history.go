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
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/units"
)

const (
	formatVersion = 1
	runSuffix     = ".json"
	maxFileSize   = 4096
	// recentRuns is how many complete runs of a command count, and are kept.
	recentRuns = 8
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

func isKey(name string) bool { return len(name) == 2*keyBytes }

func keyOf(parts []string) Key {
	hash := sha256.Sum256([]byte(strings.Join(parts, "\x00") + "\x00"))
	return Key(hex.EncodeToString(hash[:keyBytes]))
}

// History is one user's.
type History struct{ dir string }

// Locate finds the history from the XDG variables. It touches nothing.
func Locate(getenv func(string) string) (History, error) {
	state, err := StateDir(getenv)
	if err != nil {
		return History{}, err
	}
	return History{filepath.Join(state, "history")}, nil
}

// StateDir is where vramrun keeps what is the user's own.
func StateDir(getenv func(string) string) (string, error) {
	state := getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		state = filepath.Join(getenv("HOME"), ".local", "state")
	}
	if !filepath.IsAbs(state) {
		return "", errors.New("neither XDG_STATE_HOME nor HOME is set to a full path")
	}
	return filepath.Join(state, "vramrun"), nil
}

// Peak is the highest recent peak under any of the keys, or 0. An incomplete
// run can raise it, but says nothing without a complete one.
func (h History) Peak(keys ...Key) int64 {
	var peak int64
	known := false
	for _, key := range keys {
		recent, _ := h.read(key)
		for _, run := range recent {
			peak, known = max(peak, run.PeakBytes), known || run.Complete
		}
	}
	if !known {
		return 0
	}
	return peak
}

// Booking is a peak with headroom, in a round figure.
func Booking(peak int64) int64 {
	const step = 128 * units.MiB
	return (peak + max(peak/10, 256*units.MiB) + step - 1) / step * step
}

// read sorts a key's runs into those that count and those that no longer do.
// An incomplete run stops counting when a later one went as high.
func (h History) read(key Key) (recent, stale []Run) {
	runs := readRuns(filepath.Join(h.dir, string(key)), Run.hasPeak)
	slices.SortFunc(runs, newestFirst)
	complete, highestIncomplete := 0, int64(0)
	for _, run := range runs {
		if complete == recentRuns || !run.Complete && run.PeakBytes <= highestIncomplete {
			stale = append(stale, run)
			continue
		}
		if recent = append(recent, run); run.Complete {
			complete++
		} else {
			highestIncomplete = run.PeakBytes
		}
	}
	return recent, stale
}

func (r Run) hasPeak() bool { return r.PeakBytes > 0 && r.PeakBytes <= units.MaxBytes }

func newestFirst(a, b Run) int { return cmp.Or(b.Ended.Compare(a.Ended), cmp.Compare(a.file, b.file)) }

func readRuns(dir string, wanted func(Run) bool) (runs []Run) {
	files, _ := os.ReadDir(dir) // unreadable is as good as empty
	for _, file := range files {
		if filepath.Ext(file.Name()) != runSuffix {
			continue
		}
		if run, ok := readRun(filepath.Join(dir, file.Name())); ok && wanted(run) {
			runs = append(runs, run)
		}
	}
	return runs
}

func readRun(path string) (Run, bool) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return Run{}, false
	}
	defer func() { _ = file.Close() }() // read-only
	content := make([]byte, maxFileSize)
	n, _ := unix.Read(int(file.Fd()), content)
	run, ok := decode(content[:max(n, 0)])
	run.file = path
	return run, ok
}

// decode takes any version, since later ones keep the meaning of these fields.
func decode(content []byte) (Run, bool) {
	var run Run
	err := json.Unmarshal(content, &run)
	return run, err == nil && run.Version >= 1
}
