package ledger

import (
	"bytes"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Bell lets any user wake one waiter. It is a FIFO beside the waiter's entry,
// so it works across containers and uses none of a user's few inotify instances.
type Bell struct {
	ledger *Ledger
	id     string
	fifo   *os.File
	// asked is set by a ring for a request.
	asked atomic.Bool
}

// The bytes that ring a bell.
const (
	plainRing   = 0
	requestRing = 1
)

// NewBell makes a bell for a job that has joined. Each ring sends on rung, unless it is full.
func (l *Ledger) NewBell(id string, rung chan<- struct{}) (*Bell, error) {
	path := l.path(id, bellSuffix)
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, err
	}
	// Being a writer too keeps reads from seeing an end of file after each ring.
	fifo, err := os.OpenFile(path, os.O_RDWR|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	bell := &Bell{ledger: l, id: id, fifo: fifo}
	if err := fifo.Chmod(0o622); err != nil {
		bell.Close()
		return nil, err
	}
	go func() {
		rings := make([]byte, 512)
		for {
			n, err := fifo.Read(rings)
			if err != nil {
				return
			}
			if bytes.IndexByte(rings[:n], requestRing) >= 0 {
				bell.asked.Store(true)
			}
			notify(rung)
		}
	}()
	return bell, nil
}

// Close removes the bell. It does nothing to a nil Bell.
func (b *Bell) Close() {
	if b != nil {
		_, _ = os.Remove(b.ledger.path(b.id, bellSuffix)), b.fifo.Close() // a leftover is swept
	}
}

// Ring wakes a waiter. It is a hint: a ring that is lost costs a tick of the waiter's timer.
func (l *Ledger) Ring(id string) { l.ring(id, plainRing) }

func (l *Ledger) ring(id string, with byte) {
	fd, err := unix.Open(l.path(id, bellSuffix), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO && stat.Nlink == 1 {
		_, _ = unix.Write(fd, []byte{with})
	}
	_ = unix.Close(fd)
}

// notify sends on a channel, unless it is full.
func notify(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
