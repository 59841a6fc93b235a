package batch

import (
	"cmp"
	"path/filepath"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/launch"
)

// refreshEvery bounds how long a deleted ledger goes without this batch.
const refreshEvery = time.Second

// name is what other users see.
func (b *batch) name() string { return cmp.Or(b.options.Name, filepath.Base(b.fileName())) }

// label is what --status and --cancel call a line.
func (b *batch) label(l *line) string {
	return filepath.Base(b.fileName()) + ":" + l.id()
}

// enterLedger shows the batch there until leave is called. One that can't write there still runs.
func (b *batch) enterLedger() (leave func()) {
	b.entry = ledger.At(b.options.LedgerDir).NewBatch(ledger.Batch{
		ID: b.id, Name: b.name(), PID: launch.PID(), Namespace: proc.Namespace(), Arrived: b.began, ToCome: b.toCome(),
	})
	if err := b.entry.Refresh(); err != nil {
		b.voice.Say("warning: --status and --cancel will not find this batch: %v", err)
	}
	leaving := make(chan struct{})
	go func() {
		for tick := time.Tick(refreshEvery); ; {
			select {
			case <-leaving:
				return
			case <-tick:
				_ = b.entry.Refresh() // its lines tell of a ledger that has broken
			}
		}
	}()
	return func() {
		leaving <- struct{}{}
		b.entry.Release()
	}
}

// noticeCancel reports whether the batch is to stop now, because of --cancel.
func (b *batch) noticeCancel() bool {
	if b.interrupted != 0 || !b.entry.CancelAsked() {
		return false
	}
	b.cancelled = true
	return true
}

// publishToCome takes how many of the waiting lines are in the ledger themselves.
func (b *batch) publishToCome(queued int) { b.entry.SetToCome(max(0, b.toCome()-queued)) }
