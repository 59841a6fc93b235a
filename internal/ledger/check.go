package ledger

import (
	"io/fs"
	"os"
)

// Check joins and leaves the ledger as a job would, and returns the directory's mode.
func (l *Ledger) Check() (fs.FileMode, error) {
	ticket, err := l.Join(NewID(), Record{State: Ended})
	if err != nil {
		return 0, err
	}
	defer ticket.Release(nil)
	info, err := os.Stat(l.dir)
	if err != nil {
		return 0, l.failure("read", err)
	}
	return info.Mode(), nil
}
