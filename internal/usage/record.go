package usage

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Record is a job's wait and GPU time, or a part of those. It says nothing of the command.
type Record struct {
	Job string
	// Continued is set for each part of a long job, or run of a filler, but the first.
	Continued bool
	// Filler is --yield, and Yielded is set for a part that ended because another job needed the room.
	Filler, Yielded bool
	// Began is when the wait began, and the run follows it at once.
	Began       time.Time
	Waited, Ran time.Duration
	Stage       Stage
	// GPUs counts a share as its fraction.
	GPUs float64
	// Used and Idle are GPU time. The rest of GPUs × Ran went unmeasured.
	Used, Idle time.Duration
}

// Stage is how far a job came.
type Stage int

// The stages.
const (
	// Waiting: it has not started, and if it has ended it never did.
	Waiting Stage = iota
	Started
)

const (
	recordVersion = 1
	// millionths is the unit that GPUs are stored in.
	millionths = 1e6
	// No real record comes near these, and within them no sum overflows.
	mostGPUs    = 1024
	longestTime = 10 * 365 * 24 * time.Hour
	latestStart = 1 << 42 // in Unix milliseconds, the year 2109
)

// encode writes words, since reading JSON would take most of the time of --usage.
func (r Record) encode() []byte {
	bit := map[bool]int{true: 1}
	words := fmt.Appendf(nil, "%d %s %d %d %d %d %d %d %d %d", recordVersion, r.Job, bit[r.Continued], r.Stage, r.Began.UnixMilli(),
		milliseconds(r.Waited), milliseconds(r.Ran), int64(math.Round(r.GPUs*millionths)), milliseconds(r.Used), milliseconds(r.Idle))
	if r.Filler {
		words = fmt.Appendf(words, " filler %d", bit[r.Yielded])
	}
	return words
}

func milliseconds(d time.Duration) int64 { return max(d, 0).Round(time.Millisecond).Milliseconds() }

// decodeRecord takes any version, since later ones only add words.
func decodeRecord(body []byte) (_ Record, ok bool) {
	ok = true
	word := func() (word []byte) {
		word, body, _ = bytes.Cut(body, []byte{' '})
		return word
	}
	number := func(most int64) int64 {
		n, err := strconv.ParseInt(string(word()), 10, 64)
		ok = ok && err == nil && n >= 0 && n <= most
		return n
	}
	duration := func() time.Duration { return time.Duration(number(longestTime.Milliseconds())) * time.Millisecond }
	version := number(math.MaxInt64)
	r := Record{
		Job: string(word()), Continued: number(1) == 1, Stage: Stage(number(int64(Started))), Began: time.UnixMilli(number(latestStart)),
		Waited: duration(), Ran: duration(), GPUs: float64(number(mostGPUs*millionths)) / millionths, Used: duration(), Idle: duration(),
	}
	if r.Filler = string(word()) == "filler"; r.Filler {
		r.Yielded = number(1) == 1
	}
	return r, ok && version >= recordVersion
}

// RanFrom is when the wait ended.
func (r Record) RanFrom() time.Time { return r.Began.Add(r.Waited) }

// Ended is the last moment that the record covers.
func (r Record) Ended() time.Time { return r.RanFrom().Add(r.Ran) }

// until stretches a live job's record to this moment.
func (r Record) until(now time.Time) Record {
	if more := max(now.Sub(r.Ended()), 0); r.Stage == Waiting {
		r.Waited += more
	} else {
		r.Ran += more
	}
	return r
}

// After is the part of a job's record that an earlier one, which may be zero, does not cover.
func (r Record) After(earlier Record) Record {
	if earlier.Stage == Started {
		r.Continued, r.Began, r.Waited = true, earlier.Ended(), 0
		r.Ran, r.Used, r.Idle = r.Ran-earlier.Ran, r.Used-earlier.Used, r.Idle-earlier.Idle
	}
	return r
}

type stated struct {
	Record
	state State
}

// withoutOverlaps cuts from each record what an earlier one of its job covers. If a vramrun that recorded hours 0 to 2
// crashed, and its successor recorded hours 0 to 3, the second record becomes hours 2 to 3. So what the first had measured is kept.
func withoutOverlaps(all []stated) []stated {
	slices.SortFunc(all, func(a, b stated) int {
		if a.Job != b.Job {
			return strings.Compare(a.Job, b.Job)
		}
		return cmp.Or(cmp.Compare(a.Stage, b.Stage), a.Ended().Compare(b.Ended()))
	})
	kept := all[:0]
	for _, s := range all {
		switch last := len(kept) - 1; {
		case last < 0 || kept[last].Job != s.Job:
		case kept[last].Stage == Waiting: // the later record has that wait too
			kept = kept[:last]
		case !s.Ended().After(kept[last].Ended()):
			continue
		case s.Began.Before(kept[last].Ended()):
			from := kept[last].Ended()
			waited := max(0, s.RanFrom().Sub(from))
			s.Continued, s.Began, s.Waited, s.Ran = true, from, waited, s.Ended().Sub(from)-waited
		}
		kept = append(kept, s)
	}
	return kept
}
