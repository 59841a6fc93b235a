package limiter

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
)

// A file with this prefix is in use while the byte after the slots' is locked.
const (
	scratchPrefix = "job-"
	ownerByte     = maxSlots
)

// countersFile is the counters. They stay mapped until the process ends, so that no late use can crash it.
type countersFile struct {
	*os.File
	*counters
}

func createCounters(dir string) (*countersFile, error) {
	sweep(dir)
	file, err := createScratch(dir)
	if err != nil {
		return nil, err
	}
	// Written out, since a hole that a full disk can't fill would kill the job with SIGBUS.
	const size = int(unsafe.Sizeof(counters{}))
	var mapping []byte
	if _, err = file.Write(make([]byte, size)); err == nil {
		mapping, err = unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		_, _ = os.Remove(file.Name()), file.Close()
		return nil, err
	}
	f := &countersFile{file, (*counters)(unsafe.Pointer(&mapping[0]))}
	f.magic.Store(countersMagic)
	return f, nil
}

func (f *countersFile) remove() error {
	err := os.Remove(f.Name())
	if errors.Is(err, fs.ErrNotExist) {
		err = nil // The job may have emptied /tmp.
	}
	return errors.Join(err, f.Close())
}

// reap stops counting the processes that have ended.
func (f *countersFile) reap() {
	for slot := range f.slots() {
		if ticket := f.owners[slot].Load(); ticket != 0 && unlocked(f.File, slot) {
			f.owners[slot].CompareAndSwap(ticket, 0)
		}
	}
}

func unlocked(file *os.File, at int64) bool {
	lock, err := fileutil.FindLock(int(file.Fd()), unix.F_WRLCK, at, 1)
	return lock == nil && err == nil
}

func own(file *os.File) error {
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: ownerByte, Len: 1})
}

// createScratch makes a file that the next sweep removes if this process dies.
func createScratch(dir string) (*os.File, error) {
	for {
		file, err := os.CreateTemp(dir, scratchPrefix)
		if err != nil {
			return nil, err
		}
		if err = own(file); err == nil {
			if _, err = os.Lstat(file.Name()); err == nil {
				return file, nil
			}
		}
		_, _ = os.Remove(file.Name()), file.Close()
		// These two mean that a sweep came between the creation and the lock.
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
}

// sweep removes what crashed runs have left. What it can't remove does no harm.
func sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), scratchPrefix) {
			continue
		}
		if file, err := os.OpenFile(filepath.Join(dir, entry.Name()), os.O_RDWR, 0); err == nil {
			if own(file) == nil {
				_ = os.Remove(file.Name())
			}
			file.Close()
		}
	}
}
