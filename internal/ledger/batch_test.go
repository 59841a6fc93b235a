package ledger

import (
	"os"
	"testing"
)

const sampleBatch = "../../testdata/formats/ledger-batch-1/3f9a1c07b2e4.batch"

// plantBatch gives a live batch's file this content.
func plantBatch(t *testing.T, content []byte) (*Ledger, *BatchTicket) {
	t.Helper()
	l := At(t.TempDir())
	ticket := l.NewBatch(Batch{ID: NewID()})
	_, err := ticket.Refresh()
	check(t, err)
	t.Cleanup(ticket.Release)
	check(t, os.WriteFile(ticket.path(), content, 0o644))
	return l, ticket
}

func TestAVersion1BatchStillOpensAndIsSweptOnceDead(t *testing.T) {
	content, err := os.ReadFile(sampleBatch)
	check(t, err)
	l, ticket := plantBatch(t, content)
	l.sweep()
	batches, err := l.Batches()
	if err != nil || len(batches) != 1 {
		t.Fatalf("got %v, %v", batches, err)
	}
	if b := batches[0]; b.ID != ticket.id || b.Name != "sweep.txt" || b.PID != 4242 || b.Namespace == 0 || b.ToCome != 188 || b.Arrived.IsZero() {
		t.Errorf("got %+v", b)
	}
	if entries, _ := l.Scan(); len(entries) > 0 {
		t.Errorf("it is taken for a job: %v", entries)
	}
	ticket.close()
	if batches, _ := l.Batches(); len(batches) > 0 {
		t.Errorf("a dead batch is listed: %v", batches)
	}
	if l.sweep(); !os.IsNotExist(os.Remove(ticket.path())) {
		t.Error("a dead batch's file was not swept")
	}
}

func FuzzBatch(f *testing.F) {
	f.Add(`{"name":"sweep.txt","to_come":-3,"ID":"other","UID":7}`)
	f.Add(`[`)
	f.Fuzz(func(t *testing.T, body string) {
		l, ticket := plantBatch(t, wrap(1, body))
		batches, err := l.Batches()
		check(t, err)
		for _, b := range batches {
			if b.ID != ticket.id || b.UID != os.Geteuid() || b.ToCome < 0 {
				t.Errorf("got %+v", b)
			}
		}
	})
}
