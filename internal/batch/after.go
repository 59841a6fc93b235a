package batch

import (
	"syscall"

	"vramrun/launch"
)

// awaitOthers returns when the jobs of --after have succeeded, or the batch is closed.
func (b *batch) awaitOthers() {
	if b.after.Labels() != nil {
		b.caller.Release(b.voice)
	}
	for b.after.Labels() != nil && !b.closed() {
		b.publishToCome(0)
		select {
		case sig := <-b.signals:
			if launch.AsksToStop(sig) {
				b.interrupted = sig
			}
		case <-b.rung:
		case <-b.after.Due():
		}
		b.serve()
		err := b.after.Check()
		if b.noticeCancel() {
			b.interrupted = syscall.SIGTERM
		} else if b.interrupted == 0 {
			b.broken = err
		}
	}
}
