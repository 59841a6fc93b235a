package lookback

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/usage"
	"vramrun/internal/voice"
)

type usageDocument struct {
	Version int            `json:"version"`
	Since   *time.Time     `json:"since"`
	Users   []user         `json:"users"`
	Unread  []usage.Unread `json:"unread"`
}

type user struct {
	User string `json:"user"`
	UID  int    `json:"uid"`
	// From is the earliest moment that is counted.
	From time.Time `json:"from"`
	Jobs int       `json:"jobs"`
	// NeverStarted counts the jobs that ended while they waited.
	NeverStarted int     `json:"never_started"`
	Booked       float64 `json:"booked_gpu_hours"`
	// Used and Idle are nil if none of the booked time was measured.
	Used        *float64 `json:"used_gpu_hours"`
	Idle        *float64 `json:"idle_gpu_hours"`
	Unmeasured  float64  `json:"unmeasured_gpu_hours"`
	Waited      float64  `json:"waited_seconds"`
	LongestWait float64  `json:"longest_wait_seconds"`
	// Filler is the part of Booked that fillers had, and Restarts counts how often one was stopped for another job.
	Filler   float64 `json:"filler_gpu_hours"`
	Restarts int     `json:"restarts"`
}

// sum is one user's records, in seconds.
type sum struct {
	from                                            time.Time
	jobs, neverStarted, restarts                    int
	booked, used, idle, waited, longestWait, filler float64
}

// add counts the part of a record from this time on.
func (s *sum) add(r usage.Record, state usage.State, from time.Time) {
	if began := latest(r.Began, from); s.from.IsZero() || began.Before(s.from) {
		s.from = began
	}
	// Of a long job's records, the first one in the period stands for the job.
	if !r.Continued || !r.Began.After(from) {
		s.jobs++
	}
	if r.Stage == usage.Waiting && state != usage.Live && !r.Continued {
		s.neverStarted++
	}
	if r.Yielded {
		s.restarts++
	}
	waited := max(r.RanFrom().Sub(latest(r.Began, from)), 0).Seconds()
	s.waited, s.longestWait = s.waited+waited, max(s.longestWait, waited)
	if r.Ran > 0 {
		inside := r.Ended().Sub(latest(r.RanFrom(), from)).Seconds() / r.Ran.Seconds()
		booked := r.GPUs * r.Ran.Seconds()
		used := min(r.Used.Seconds(), booked)
		s.booked, s.used, s.idle = s.booked+inside*booked, s.used+inside*used, s.idle+inside*min(r.Idle.Seconds(), booked-used)
		if r.Filler {
			s.filler += inside * booked
		}
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (s *sum) user(uid int) user {
	hours := func(seconds float64) float64 { return math.Round(max(seconds, 0)/3600*1e9) / 1e9 }
	u := user{
		User: proc.UserName(uid), UID: uid, From: s.from, Jobs: s.jobs, NeverStarted: s.neverStarted,
		Booked: hours(s.booked), Unmeasured: hours(s.booked - s.used - s.idle),
		Filler: hours(s.filler), Restarts: s.restarts,
		Waited: math.Round(s.waited*1000) / 1000, LongestWait: math.Round(s.longestWait*1000) / 1000,
	}
	if s.booked == 0 || s.used+s.idle > 0 {
		u.Used, u.Idle = new(hours(s.used)), new(hours(s.idle))
	}
	return u
}

// sumUsers returns those who booked most first.
func sumUsers(records usage.Shared, from, now time.Time) ([]user, []usage.Unread, error) {
	sums := map[int]*sum{}
	unread, err := records.Read(now, func(uid int, record usage.Record, state usage.State) {
		if !record.Ended().After(from) {
			return
		}
		if sums[uid] == nil {
			sums[uid] = &sum{}
		}
		sums[uid].add(record, state, from)
	})
	users := []user{}
	for _, uid := range slices.Sorted(maps.Keys(sums)) {
		users = append(users, sums[uid].user(uid))
	}
	slices.SortStableFunc(users, func(a, b user) int { return cmp.Compare(b.Booked, a.Booked) })
	return users, unread, err
}

// Usage prints each user's GPU-hours and waits on this machine.
func Usage(options cli.Options, v *voice.Voice) error {
	now := time.Now()
	from := since(options, now)
	users, unread, err := sumUsers(usage.At(options.LedgerDir), from, now)
	if err != nil {
		return err
	}
	defer warnOfUnread(v, unread)
	switch {
	case options.JSON:
		return report.PrintJSON(usageDocument{version, report.Known(from), users, report.List(unread)})
	case len(users) == 0:
		return printLines("There are no jobs " + period(options) + ".")
	}
	if from.IsZero() {
		from = slices.MinFunc(users, func(a, b user) int { return a.From.Compare(b.From) }).From
	}
	return printLines(append([]string{"GPU-hours and waits since " + from.Local().Format("2006-01-02 15:04")}, usageTable(users)...)...)
}

func usageTable(users []user) []string {
	hours := func(figure *float64) string {
		if figure == nil {
			return "?"
		}
		return fmt.Sprintf("%.2f", *figure)
	}
	table := voice.Table{Heading: []string{"USER", "JOBS", "BOOKED", "USED", "IDLE", "UNMEASURED", "WAITED", "LONGEST"}, Figures: 7, Width: pageWidth, Yielding: "USER"}
	var rows [][]string
	for _, u := range users {
		rows = append(rows, []string{
			u.User, strconv.Itoa(u.Jobs), hours(&u.Booked), hours(u.Used), hours(u.Idle), hours(&u.Unmeasured), duration(u.Waited), duration(u.LongestWait),
		})
	}
	lines := slices.Collect(table.Lines(slices.Values(rows)))
	for _, u := range users {
		if u.Filler > 0 {
			lines = append(lines, fmt.Sprintf("%s's fillers booked %s of those GPU-hours, with %s.", voice.Printable(u.User), hours(&u.Filler), voice.Count(u.Restarts, "restart")))
		}
	}
	return lines
}
