package ledger

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const sampleRequest = "../../testdata/formats/ledger-request-1"

// listen returns a job's bell, and what takes its requests after a ring.
func listen(t *testing.T, l *Ledger, id string) func() []*Request {
	t.Helper()
	rung := make(chan struct{}, 1)
	bell, err := l.NewBell(id, rung)
	check(t, err)
	t.Cleanup(bell.Close)
	return func() []*Request {
		l.ring(id, requestRing)
		for !bell.asked.Load() {
			<-rung
		}
		return bell.Requests()
	}
}

func TestARequestIsTakenOrWithdrawnButNeverBoth(t *testing.T) {
	l, ticket := join(t, Record{State: Waiting})
	take := listen(t, l, ticket.id)
	withdrawn, err := l.Ask(ticket.id, os.Geteuid(), "withdrawn")
	check(t, err)
	defer withdrawn.Close()
	asking, err := l.Ask(ticket.id, os.Geteuid(), "question")
	check(t, err)
	defer asking.Close()
	var question, answer string
	if !withdrawn.Withdraw() || asking.Answered(&answer) {
		t.Fatal("nobody has taken either yet")
	}
	requests := take()
	if len(requests) != 1 || requests[0].Read(&question) != nil || question != "question" || asking.Withdraw() {
		t.Fatalf("took %d, and read %q", len(requests), question)
	}
	if requests[0].Answer("yes"); !asking.Answered(&answer) || answer != "yes" {
		t.Errorf("the answer is %q", answer)
	}
}

func TestOnlyTheOwnersLiveRequestIsTaken(t *testing.T) {
	for name, spoil := range map[string]func(*Asking) error{
		"its asker has died":    func(a *Asking) error { return a.file.Close() },
		"others could write it": func(a *Asking) error { return a.file.Chmod(0o666) },
		"it has a second name":  func(a *Asking) error { return os.Link(a.file.Name(), a.ledger.dir+"-link") },
		"it is another user's":  func(a *Asking) error { return a.file.Chown(os.Geteuid()+1, -1) },
	} {
		l, ticket := join(t, Record{State: Waiting})
		asking, err := l.Ask(ticket.id, os.Geteuid(), "question")
		check(t, err)
		if err := spoil(asking); err == nil && len(listen(t, l, ticket.id)()) > 0 {
			t.Errorf("a request was taken though %s", name)
		}
		asking.Close()
	}
}

func TestAStoredRequestAndItsAnswerOpen(t *testing.T) {
	paths, _ := filepath.Glob(sampleRequest + "/*" + requestSuffix)
	if len(paths) != 1 {
		t.Fatalf("the samples are %q", paths)
	}
	content, err := os.ReadFile(paths[0])
	check(t, err)
	l, ticket := join(t, Record{State: Waiting})
	asking, err := l.Ask(ticket.id, os.Geteuid(), nil)
	check(t, err)
	defer asking.Close()
	_, err = asking.file.WriteAt(content, 0)
	check(t, err)
	asking.size = int64(strings.LastIndex(string(content), magic))
	var question struct{ Flags []string }
	var answer struct{ Notes []string }
	requests := listen(t, l, ticket.id)()
	if len(requests) != 1 || requests[0].Read(&question) != nil || len(question.Flags) != 1 || !asking.Answered(&answer) || len(answer.Notes) != 1 {
		t.Errorf("took %d, and read %v and %v", len(requests), question, answer)
	}
}

func TestAStoredHeldJobAndBatchOpen(t *testing.T) {
	const samples = "../../testdata/formats/ledger-held-1"
	entries, err := At(samples).Scan()
	if err != nil || len(entries) != 1 || entries[0].State != Held || len(entries[0].After) != 1 || len(entries[0].Booked) > 0 {
		t.Errorf("got %+v and %v", entries, err)
	}
	paths, _ := filepath.Glob(samples + "/*" + batchSuffix)
	content, err := os.ReadFile(strings.Join(paths, ""))
	check(t, err)
	l, _ := plantBatch(t, content)
	if batches, _ := l.Batches(); len(batches) != 1 || batches[0].File != "sweep.txt" || len(batches[0].After) != 1 {
		t.Errorf("got %+v", batches)
	}
}
