package cancel

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/voice"
)

const (
	// mostListed is how many of an ambiguous name's matches are shown.
	mostListed = 20
	// rebuildTimeout is how long jobs get to put back deleted entries, which they look for every second.
	rebuildTimeout = 3 * time.Second
)

// target is a live job, or a batch in the same shape.
type target struct {
	ledger.Entry
	isBatch bool
}

func (t target) String() string {
	if t.isBatch {
		return fmt.Sprintf("batch %s (%s)", t.ID, t.Name)
	}
	return fmt.Sprintf("job %s (%s)", t.ID, cmp.Or(t.InBatch.Label, t.Name))
}

func targets(l *ledger.Ledger) (all []target, err error) {
	batches, err := l.Batches()
	if err != nil {
		return nil, err
	}
	for _, b := range batches {
		all = append(all, target{ledger.Entry{ID: b.ID, UID: b.UID, Record: ledger.Record{State: ledger.Running, Name: b.Name, PID: b.PID, Namespace: b.Namespace}}, true})
	}
	entries, err := l.Scan()
	for _, entry := range entries {
		if entry.Live {
			all = append(all, target{Entry: entry})
		}
	}
	return all, err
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

// find returns the one target that the word names.
func find(l *ledger.Ledger, word string) (target, error) {
	awaitRebuild(l)
	all, err := targets(l)
	if err != nil {
		return target{}, err
	}
	found := match(all, word, os.Geteuid())
	if len(found) == 1 {
		return found[0], nil
	}
	if len(found) == 0 {
		return target{}, notFound(all, word)
	}
	var choices []string
	for _, t := range found {
		choices = append(choices, fmt.Sprintf("%s of %s, %s", t, proc.UserName(t.UID), t.State))
	}
	return target{}, ambiguous{word, choices}
}

// ambiguous is a word that names several jobs.
type ambiguous struct {
	word    string
	choices []string
}

func (a ambiguous) Error() string {
	return fmt.Sprintf("%q matches %d jobs, so nothing was cancelled", a.word, len(a.choices))
}

func (a ambiguous) tell(v *voice.Voice) {
	v.Announce("%v:", a)
	for _, choice := range a.choices[:min(len(a.choices), mostListed)] {
		v.Announce("  %s", choice)
	}
	if more := len(a.choices) - mostListed; more > 0 {
		v.Announce("  and %d more", more)
	}
	v.Announce("hint: give --cancel one of the ids")
}

func keep(from []target, wanted func(target) bool) []target {
	return slices.DeleteFunc(slices.Clone(from), func(t target) bool { return !wanted(t) })
}

// asID is the word as it would stand in an id.
func asID(word string) string { return strings.ToLower(strings.TrimSpace(word)) }

// hasPID reports whether the word is the PID of the target's vramrun, or of one of its processes on a GPU.
func (t target) hasPID(word string) bool {
	pid, err := strconv.Atoi(asID(word))
	return err == nil && pid > 0 && t.visible() && (t.PID == pid || slices.Contains(t.PIDs, pid))
}

// match lets a whole id win, since anybody can choose a name, and then the caller's own jobs of that name.
func match(all []target, word string, caller int) []target {
	id := asID(word)
	name := string([]rune(word)) // as JSON stores text that is not UTF-8
	named := func(t target) bool { return t.Name == name || t.InBatch.Label == name }
	if exact := keep(all, func(t target) bool { return t.ID == id }); len(exact) > 0 {
		return exact
	}
	byID := func(t target) bool { return len(id) >= ledger.ShortestID && strings.HasPrefix(t.ID, id) }
	// A PID names no job. But if it is also the start of another job's id, either may be meant.
	maybeID := slices.ContainsFunc(all, byID)
	found := keep(all, func(t target) bool { return named(t) || byID(t) || maybeID && t.hasPID(word) })
	if slices.ContainsFunc(found, func(t target) bool { return named(t) && t.UID == caller }) {
		found = keep(found, func(t target) bool { return t.UID == caller })
	}
	// A batch's --name is its lines' too.
	return keep(found, func(t target) bool {
		return !named(t) || !slices.ContainsFunc(found, func(b target) bool { return b.isBatch && named(b) && b.ID == t.InBatch.ID && b.UID == t.UID })
	})
}

// byFile finds the caller's batch or line whose file has this last name. A path's directory can't be checked, so it is only a guess.
func byFile(all []target, name string) (target, bool) {
	own := keep(all, func(t target) bool { return t.UID == os.Geteuid() })
	found := keep(own, func(t target) bool {
		hasLine := func(line target) bool {
			return line.InBatch.ID == t.ID && strings.HasPrefix(line.InBatch.Label, name+":")
		}
		return t.InBatch.Label == name || t.isBatch && (t.Name == name || slices.ContainsFunc(own, hasLine))
	})
	if len(found) != 1 {
		return target{}, false
	}
	return found[0], true
}

// guess finds the one target that the word may have meant: by its file, too little of its id, a PID or a line's number.
func guess(all []target, word string) (target, bool) {
	if t, found := byFile(all, filepath.Base(word)); found {
		return t, true
	}
	found := keep(all, func(t target) bool {
		return asID(word) != "" && strings.HasPrefix(t.ID, asID(word)) || t.hasPID(word) || strings.HasSuffix(t.InBatch.Label, ":"+word)
	})
	if len(found) != 1 {
		return target{}, false
	}
	return found[0], true
}

func notFound(all []target, word string) error {
	err := fmt.Errorf("no running or waiting job has the id or name %q", word)
	if len(asID(word)) < ledger.ShortestID {
		err = fmt.Errorf("no running or waiting job has the name %q, and an id needs at least %d characters", word, ledger.ShortestID)
	}
	if t, found := guess(all, word); found {
		return voice.WithHint(err, "if you mean %s, run `vramrun --cancel %s`", t, t.ID)
	}
	if at := strings.LastIndex(word, ":"); at > 0 {
		file := word[:at]
		if slices.ContainsFunc(all, func(t target) bool {
			return t.isBatch && t.Name == file || strings.HasPrefix(t.InBatch.Label, file+":")
		}) {
			return voice.WithHint(fmt.Errorf("%s is neither running nor in the queue", word),
				"a line can be cancelled from when it joins the queue until it ends; --batch FILE --status shows where it is")
		}
	}
	return voice.WithHint(err, "`vramrun --status` lists them, and `vramrun --history` those that have ended")
}
