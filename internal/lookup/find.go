// Package lookup finds the job or the batch that a user's word names, asks things of it, and waits for its end.
// Nothing here signals a process: a PID from the ledger is only looked at, or named in a hint.
package lookup

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/voice"
)

const (
	checkEvery = 20 * time.Millisecond
	// mostListed is how many of an ambiguous name's matches are shown.
	mostListed = 20
	// rebuildTimeout is how long jobs get to put back deleted entries, which they look for every second.
	rebuildTimeout = 3 * time.Second
)

// Target is a job, or a batch in the same shape.
type Target struct {
	ledger.Entry
	IsBatch bool
	// Line is set if what is meant is that line of the batch, as in 7.
	Line string
	// file is what a batch's labels begin with.
	file string
}

func (t Target) String() string {
	switch {
	case t.Line != "":
		return "line " + t.Label()
	case t.IsBatch:
		return fmt.Sprintf("batch %s (%s)", t.ID, t.Name)
	}
	return fmt.Sprintf("job %s (%s)", t.ID, cmp.Or(t.InBatch.Label, t.Name))
}

// Label is the target's id, or a line's label.
func (t Target) Label() string {
	if t.Line != "" {
		return t.file + ":" + t.Line
	}
	return t.ID
}

// Finder has the live jobs and batches of one moment.
type Finder struct {
	ledger *ledger.Ledger
	// option is the one that the words were given to, as in --cancel.
	option string
	live   []Target
}

// NewFinder reads the ledger.
func NewFinder(l *ledger.Ledger, option string) (Finder, error) {
	awaitRebuild(l)
	f := Finder{ledger: l, option: option}
	batches, err := l.Batches()
	if err != nil {
		return f, err
	}
	for _, b := range batches {
		record := ledger.Record{State: ledger.Running, Name: b.Name, PID: b.PID, Namespace: b.Namespace}
		f.live = append(f.live, Target{Entry: ledger.Entry{ID: b.ID, UID: b.UID, Live: true, Record: record}, IsBatch: true, file: b.File})
	}
	entries, err := l.Scan()
	for _, entry := range entries {
		if entry.Live {
			f.live = append(f.live, Target{Entry: entry})
		}
	}
	return f, err
}

// awaitRebuild waits while a running job's entry is deleted, since a name could be that job's.
func awaitRebuild(l *ledger.Ledger) {
	for deadline := time.Now().Add(rebuildTimeout); time.Now().Before(deadline); time.Sleep(checkEvery) {
		contents, _ := l.Read(ledger.Query{}) // the search meets the error again
		if !slices.ContainsFunc(contents.Entries, func(entry ledger.Entry) bool { return entry.Deleted }) {
			return
		}
	}
}

// Live returns the one running or waiting target that the word names.
func (f Finder) Live(word string) (Target, error) {
	found := match(f.live, word, os.Geteuid())
	if len(found) == 0 {
		return Target{}, f.notFound(word, "running or waiting job")
	}
	return f.only(found, word)
}

func (f Finder) only(found []Target, word string) (Target, error) {
	if len(found) == 1 {
		return found[0], nil
	}
	lines := []error{fmt.Errorf("%q matches %d jobs:", word, len(found))} //nolint:revive,staticcheck // The list follows.
	for _, t := range found[:min(len(found), mostListed)] {
		t.Line = "" // only a line's batch tells it from the others
		lines = append(lines, fmt.Errorf("  %s of %s, %s", t, proc.UserName(t.UID), t.State))
	}
	if more := len(found) - mostListed; more > 0 {
		lines = append(lines, fmt.Errorf("  and %d more", more))
	}
	id := "one of the ids"
	if found[0].Line != "" {
		id += ", with :" + found[0].Line + " after it"
	}
	lines[len(lines)-1] = voice.WithHint(lines[len(lines)-1], "give %s %s", f.option, id)
	return Target{}, multierror.Append(nil, lines...)
}

func keep(from []Target, wanted func(Target) bool) []Target {
	return slices.DeleteFunc(slices.Clone(from), func(t Target) bool { return !wanted(t) })
}

// asID is the word as it would stand in an id.
func asID(word string) string { return strings.ToLower(strings.TrimSpace(word)) }

// asName is the word as JSON stores text that is not UTF-8.
func asName(word string) string { return string([]rune(word)) }

func (t Target) hasID(word string) bool {
	return len(asID(word)) >= ledger.ShortestID && strings.HasPrefix(t.ID, asID(word))
}

// hasPID reports whether the word is the PID of the target's vramrun, or of one of its processes on a GPU.
func (t Target) hasPID(word string) bool {
	pid, err := strconv.Atoi(asID(word))
	return err == nil && pid > 0 && t.visible() && (t.PID == pid || slices.Contains(t.PIDs, pid))
}

// visible reports whether the target's PIDs mean anything here.
func (t Target) visible() bool { return t.Namespace == proc.Namespace() }

// match lets a whole id win, since anybody can choose a name, and then the caller's own jobs of that name.
func match(all []Target, word string, caller int) []Target {
	named := func(t Target) bool { return t.Name == asName(word) || t.InBatch.Label == asName(word) || t.Line != "" }
	own := func(t Target) bool { return t.UID == caller }
	if exact := keep(all, func(t Target) bool { return t.ID == asID(word) }); len(exact) > 0 {
		return exact
	}
	// A PID names no job. But if it is also the start of another job's id, either may be meant.
	maybeID := slices.ContainsFunc(all, func(t Target) bool { return t.hasID(word) })
	found := keep(all, func(t Target) bool { return named(t) || t.hasID(word) || maybeID && t.hasPID(word) })
	if lines := linesOf(all, word); len(found) == 0 || slices.ContainsFunc(lines, own) && !slices.ContainsFunc(found, own) {
		found = lines
	}
	if slices.ContainsFunc(found, func(t Target) bool { return named(t) && own(t) }) {
		found = keep(found, own)
	}
	// A batch's --name is its lines' too.
	return keep(found, func(t Target) bool {
		return !named(t) || !slices.ContainsFunc(found, func(b Target) bool { return b.IsBatch && named(b) && b.ID == t.InBatch.ID && b.UID == t.UID })
	})
}

// linesOf returns the lines that a word like sweep.txt:7 could mean. Only their batches know whether they exist.
func linesOf(all []Target, word string) (lines []Target) {
	at := strings.LastIndex(word, ":")
	if at < 0 || at == len(word)-1 {
		return nil
	}
	for _, t := range all {
		if batch := asName(word[:at]); t.file != "" && (t.file == batch || t.Name == batch || t.hasID(batch)) {
			t.Line = word[at+1:]
			lines = append(lines, t)
		}
	}
	return lines
}

// guess finds the one target that the word may have meant: by its file, too little of its id, a PID or a line's number.
func guess(all []Target, word string) (Target, bool) {
	// A path's directory can't be checked.
	name := filepath.Base(word)
	found := keep(all, func(t Target) bool { return t.UID == os.Geteuid() && (t.InBatch.Label == name || t.file == name) })
	if len(found) != 1 {
		found = keep(all, func(t Target) bool {
			return asID(word) != "" && strings.HasPrefix(t.ID, asID(word)) || t.hasPID(word) || strings.HasSuffix(t.InBatch.Label, ":"+word)
		})
	}
	if len(found) != 1 {
		return Target{}, false
	}
	return found[0], true
}

func (f Finder) notFound(word, kind string) error {
	err := fmt.Errorf("no %s has the id or name %q", kind, word)
	if len(asID(word)) < ledger.ShortestID {
		err = fmt.Errorf("no %s has the name %q, and an id needs at least %d characters", kind, word, ledger.ShortestID)
	}
	if t, found := guess(f.live, word); found {
		return voice.WithHint(err, "if you mean %s, give %s %s", t, f.option, t.ID)
	}
	return voice.WithHint(err, "`vramrun --status` lists those that run or wait, and `vramrun --history` those that have ended")
}
