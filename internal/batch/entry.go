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
	l := ledger.At(b.options.LedgerDir)
	b.entry = l.NewBatch(ledger.Batch{
		ID: b.id, Name: b.name(), File: filepath.Base(b.fileName()), PID: launch.PID(), Namespace: proc.Namespace(), Arrived: b.began,
		ToCome: b.toCome(), After: b.after.Labels(),
	})
	b.rung = make(chan struct{}, 1)
	refresh := func() error {
		made, err := b.entry.Refresh()
		if made {
			b.bell.Load().Close()
			bell, _ := l.NewBell(b.id, b.rung) // without one, it answers no requests
			b.bell.Store(bell)
		}
		return err
	}
	if err := refresh(); err != nil {
		b.voice.Say("warning: --status and --cancel will not find this batch: %v", err)
	}
	b.recorder.begin(b)
	leaving := make(chan struct{})
	go func() {
		for tick, slowTick := time.Tick(refreshEvery), time.Tick(recordEvery); ; {
			select {
			case <-leaving:
				return
			case <-tick:
				_ = refresh() // its lines tell of a ledger that has broken
			case <-slowTick:
				b.recorder.draft()
			}
		}
	}()
	return func() {
		leaving <- struct{}{}
		b.bell.Load().Close()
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
func (b *batch) publishToCome(queued int) { b.entry.Show(max(0, b.toCome()-queued), b.after.Labels()) }
