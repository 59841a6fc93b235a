package ledger

import (
	"os"
	"slices"
	"testing"
	"time"
)

// queue adds a waiter for each size, in order.
func queue(t *testing.T, l *Ledger, sizes ...int64) (tickets []*Ticket) {
	t.Helper()
	for i, size := range sizes {
		ticket, err := l.Join(NewID(), Record{State: Waiting, Round: int64(i), Arrived: time.Unix(int64(1e9+i), 0), Candidates: []Share{{UUID: "GPU-1", Bytes: size}}})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { ticket.Release(nil) })
		tickets = append(tickets, ticket)
	}
	return tickets
}

// front returns the places in the queue, from 0, of the entries that are read.
func front(t *testing.T, l *Ledger, asleep ...int64) (places []int64) {
	t.Helper()
	contents, err := l.Read(Query{Awake: func(entry *Entry) bool { return !slices.Contains(asleep, entry.Round) }})
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range contents.Entries {
		places = append(places, entry.Round)
	}
	return places
}

func TestOnlyWhatMattersOfACohortIsRead(t *testing.T) {
	first := []int64{0, 1, 2, 3, 4, 5, 6, 7}
	for name, test := range map[string]struct{ back, asleep, want []int64 }{
		"alike":                     {back: []int64{90, 90, 90}},
		"some of the front stopped": {back: []int64{90, 90, 90}, asleep: []int64{0, 5}, want: []int64{8, 9}},
		"other cohorts":             {back: []int64{90, 10, 90, 200}, want: []int64{9, 11}},
		"the smallest and largest":  {back: []int64{95, 99, 80, 70, 70, 120, 110}, want: []int64{9, 11, 13}},
		"the smallest stopped":      {back: []int64{85, 80, 70}, asleep: []int64{10}, want: []int64{9, 10}},
	} {
		l := At(t.TempDir())
		queue(t, l, append(slices.Repeat([]int64{90}, FrontOfCohort), test.back...)...)
		if got, want := front(t, l, test.asleep...), slices.Concat(first, test.want); !slices.Equal(got, want) {
			t.Errorf("%s: read %v, want %v", name, got, want)
		}
	}
}

func TestAClaimFromTheBackOfACohortIsRead(t *testing.T) {
	l := At(t.TempDir())
	last := queue(t, l, slices.Repeat([]int64{90}, 12)...)[11]
	for _, state := range []State{Claiming, Waiting, Running} {
		if err := last.Update(func(record *Record) { record.State = state }); err != nil {
			t.Fatal(err)
		}
		if got := front(t, l); slices.Contains(got, 11) != (state != Waiting) {
			t.Errorf("while the last is %s, %v are read", state, got)
		}
	}
}

func TestAKilledCohortIsReadThroughAndSwept(t *testing.T) {
	l := At(t.TempDir())
	tickets := queue(t, l, slices.Repeat([]int64{90}, 20)...)
	for _, ticket := range tickets[:19] {
		ticket.closeFiles()
	}
	if got := front(t, l); !slices.Contains(got, 19) {
		t.Errorf("%v are read", got)
	}
	tickets[19].Release(nil)
	if left, _ := os.ReadDir(l.dir); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func FuzzLabel(f *testing.F) {
	f.Add(label{"0123456789ab", 1, 2, 3, 4, 5}.name())
	f.Add("0123456789ab.1.2.3.7fffffffffffffff.5.label")
	f.Add("0123456789ab.1.-2.3.4.5.6.label")
	f.Fuzz(func(t *testing.T, name string) {
		parsed, ok := parseLabel(name)
		if again, _ := parseLabel(parsed.name()); ok && (again != parsed || parsed.bytes < 0 || parsed.round > maxRound) {
			t.Fatalf("%q gives %+v, and then %+v", name, parsed, again)
		}
	})
}
