package ledger

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
)

// An entry is alive while any byte of it is locked. Its maker locks both, and hands the first to the job's keeper.
const (
	keeperByte  = 0
	watcherByte = 1
)

// mostSurvivors is how many an entry names.
const mostSurvivors = 64

func setLock(file *os.File, kind int16, at int64) error {
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: at, Len: 1})
}

// keeperGone reports whether an entry's keeper has ended.
func keeperGone(fd int) bool {
	lock, err := fileutil.FindLock(fd, unix.F_RDLCK, keeperByte, 1)
	return lock == nil && err == nil
}

// NoteSurvivors names the processes that keep the booking now that the command has ended. A successor may have no ticket.
func (t *Ticket) NoteSurvivors(pids []int) error {
	if t == nil {
		return nil
	}
	return t.Update(func(record *Record) { record.Survivors = pids[:min(len(pids), mostSurvivors)] })
}

// KeepersLock opens the entry again, with the keeper's lock. The entry lives for as long as that file is open, unless it is released.
func (t *Ticket) KeepersLock() (*os.File, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fd, err := unix.Openat(int(t.dir.Fd()), t.id+t.suffix, unix.O_RDWR|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "entry")
	if err := errors.Join(setLock(t.file, unix.F_UNLCK, keeperByte), setLock(file, unix.F_WRLCK, keeperByte)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Adopt makes a watcher's successor the owner of the entry that KeepersLock opened.
func (l *Ledger) Adopt(id string, file *os.File) (*Ticket, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	body, _, err := l.readBody(int(file.Fd()), info.Size())
	if err != nil {
		return nil, err
	}
	t := &Ticket{ownFile: ownFile{ledger: l, id: id, suffix: entrySuffix, file: file, size: int(info.Size())}}
	t.record, err = decode(body)
	t.dir, _ = l.open() // if it has been deleted, Refresh makes another
	return t, err
}
