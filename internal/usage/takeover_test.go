package usage

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestAJobThatWasTakenOverCountsOnce(t *testing.T) {
	s := At(t.TempDir())
	upTo := func(ran, used time.Duration) Record {
		record := running("a")
		record.Ran, record.Used = ran, used
		return record
	}
	waiter, first, successor := s.Writer(), s.Writer(), s.Writer()
	must(t, waiter.Draft(Record{Job: "a", Began: running("a").Began, Waited: time.Second}))
	kill(waiter)
	hour := upTo(time.Hour, 10*time.Minute)
	must(t, first.Append(hour))
	must(t, first.Draft(upTo(90*time.Minute, 15*time.Minute).After(hour)))
	kill(first)
	twoHours := upTo(2*time.Hour, 5*time.Minute) // the successor has measured only its own half hour
	must(t, successor.Append(twoHours))
	must(t, successor.Append(twoHours))
	must(t, successor.Append(upTo(3*time.Hour, 6*time.Minute).After(twoHours)))

	all, _ := readAll(t, s)
	var sum Record
	jobs := 0
	for _, part := range all {
		if sum.Waited, sum.Ran, sum.Used = sum.Waited+part.Waited, sum.Ran+part.Ran, sum.Used+part.Used; !part.Continued {
			jobs++
		}
	}
	if jobs != 1 || sum != (Record{Waited: time.Second, Ran: 3 * time.Hour, Used: 21 * time.Minute}) {
		t.Errorf("%d jobs and %+v, from %v", jobs, sum, all)
	}
}

func TestAJobThatWasTakenOverIsListedOnce(t *testing.T) {
	jobs, now := JobsIn(t.TempDir(), "here"), time.Now()
	expect := func(outcome string, ran float64) {
		t.Helper()
		got, _, err := jobs.Ended(now)
		if err != nil || len(got) != min(len(outcome), 1) || len(got) > 0 && (got[0].Outcome != outcome || got[0].RanSeconds != ran) {
			t.Errorf("got %+v and %v, want %q", got, err, outcome)
		}
	}
	after := func(ran float64, outcome string) Job {
		return Job{ID: "a", Host: "here", EndedAt: now.Add(time.Duration(ran) * time.Second), RanSeconds: ran, Outcome: outcome}
	}
	w := jobs.Writer()
	for _, ran := range []float64{1, 2, 3} {
		must(t, w.Draft(after(ran, "")))
		expect("", 0)
		kill(w)
		expect(OutcomeKilled, ran)
	}
	for _, ran := range []float64{2, 5} {
		must(t, w.Append(after(ran, "finished")))
		expect("finished", ran)
	}
}

func TestAFinalRecordThatCannotBeAppendedIsKept(t *testing.T) {
	jobs := JobsIn(t.TempDir(), "here")
	w := jobs.Writer()
	must(t, w.Draft(Job{ID: "a", Host: "here"}))
	must(t, os.Symlink("/dev/full", filepath.Join(jobs.dir, "on-here.log")))
	if w.Append(Job{ID: "a", Host: "here", Outcome: "finished"}) == nil {
		t.Error("a link was followed")
	}
	kill(w)
	if got, _, err := jobs.Ended(time.Now()); err != nil || len(got) != 1 || got[0].Outcome != "finished" {
		t.Errorf("got %+v and %v", got, err)
	}
}

func TestStoredCommandsAndBatchesOpen(t *testing.T) {
	own := Jobs{"../../testdata/formats/jobs-1-commands", "lab"}
	for jobs, want := range map[Jobs]string{own: "gpujob alloc 1G", own.Batches(): "sweep.txt"} {
		ended, unread, err := jobs.Ended(time.Now())
		if err != nil || len(unread) > 0 || len(ended) == 0 {
			t.Fatalf("got %v, %v and %v", ended, unread, err)
		}
		if last := ended[len(ended)-1]; strings.Join(last.Command, " ") != want || last.Directory == nil || *last.ExitCode != 0 {
			t.Errorf("got %+v, want %s", last, want)
		}
	}
}

func TestStoredDraftsOpen(t *testing.T) {
	const samples = "../../testdata/formats/"
	s := At(t.TempDir())
	must(t, os.CopyFS(ownDir(s), os.DirFS(samples+"usage-1-drafts")))
	all, unread := readAll(t, s)
	states := map[State]int{}
	for _, record := range all {
		states[record.state]++
	}
	if states[Final] != 1 || states[Killed] != 1 || len(unread) > 0 {
		t.Errorf("got %v and %v", all, unread)
	}
	jobs, unread, err := Jobs{samples + "jobs-1-drafts", "lab"}.Ended(time.Now().AddDate(100, 0, 0))
	if err != nil || len(unread) > 0 || len(jobs) != 2 || jobs[0].Outcome != "finished" || jobs[1].Outcome != OutcomeKilled || *jobs[1].Devices[0].PeakBytes == 0 {
		t.Errorf("got %+v, %v and %v", jobs, unread, err)
	}
}
