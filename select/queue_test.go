package selector

import (
	"testing"
	"time"

	"vramrun/internal/ledger"
)

func TestAWaiterPublishesTheReturnOfItsHold(t *testing.T) {
	now, id := time.Now(), ledger.NewID()
	l := ledger.At(t.TempDir())
	record := ledger.Record{State: ledger.Waiting, Progress: now.Add(-time.Hour), Blockers: []string{"passer"}}
	q := newQueuer(&acquisition{ledger: l, request: Request{ID: id}, record: record})
	published := func(passerLives bool) ledger.Entry {
		c := census{now: now, waiters: []ledger.Entry{{ID: id}}, all: map[string]ledger.Entry{"passer": {Live: passerLives}}}
		if err := q.publish(q.record); err != nil {
			t.Fatal(err)
		}
		if err := q.keepPlace(outlook{survey: &survey{census: c}, mine: decision{standing: lapsed, overtaken: true, blockers: record.Blockers}}); err != nil {
			t.Fatal(err)
		}
		entry, _ := l.Peek(id)
		return entry
	}
	if entry := published(true); !entry.Progress.Equal(record.Progress) || entry.Setbacks != 0 {
		t.Errorf("while its blocker runs: %+v", entry)
	}
	if entry := published(false); !entry.Progress.Equal(now) || entry.Setbacks != 1 {
		t.Errorf("when its blocker has ended: %+v", entry)
	}
}
