package ledger

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// sizeStep is the step in which an entry's file grows. The spare room lets a
// running job go on publishing when the disk fills.
const sizeStep = 4096

// ownFile is the file that a job or a batch keeps locked while it lives.
type ownFile struct {
	ledger     *Ledger
	id, suffix string

	mu   sync.Mutex
	dir  *os.File
	file *os.File // nil once released
	size int
}

func (f *ownFile) path() string { return f.ledger.path(f.id, f.suffix) }

func (f *ownFile) create(content []byte) (err error) {
	// The directory can be deleted, or replaced by a racing maker, meanwhile.
	for range 5 {
		if err = f.createOnce(content); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

// createOnce gives the file its name only when it is locked and complete, so
// that nobody takes it for a dead job's.
func (f *ownFile) createOnce(content []byte) error {
	dir, err := f.ledger.openOrMake()
	if err != nil {
		return err
	}
	at, draft := int(dir.Fd()), f.id+draftSuffix
	_ = unix.Flock(at, unix.LOCK_SH|unix.LOCK_NB) // only asks systemd-tmpfiles to keep out
	fd, err := unix.Openat(at, draft, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return errors.Join(err, dir.Close())
	}
	file := os.NewFile(uintptr(fd), draft)
	size, err := write(file, 0, content)
	if err == nil {
		err = file.Chmod(0o644) // whatever the umask
	}
	if err == nil {
		err = cmp.Or(setLock(file, unix.F_WRLCK, keeperByte), setLock(file, unix.F_WRLCK, watcherByte))
	}
	if err == nil {
		err = unix.Renameat(at, draft, at, f.id+f.suffix)
	}
	if err != nil {
		_ = unix.Unlinkat(at, draft, 0) // else a later sweep gets it
		return errors.Join(err, file.Close(), dir.Close())
	}
	f.close() // those of a deleted entry, if any
	f.dir, f.file, f.size = dir, file, size
	return nil
}

// write replaces the content of a file of this size, and returns the new size.
func write(file *os.File, size int, content []byte) (int, error) {
	if len(content) > maxFileSize-2*sizeStep {
		return size, errors.New("the entry is too large")
	}
	if len(content) > size {
		// Growing first keeps the old record whole if the disk is full.
		grown := (len(content)/sizeStep + 2) * sizeStep
		if _, err := file.WriteAt(make([]byte, grown-size), int64(size)); err != nil {
			return size, err
		}
		size = grown
	}
	_, err := file.WriteAt(content, 0)
	return size, err
}

// Touch shows that the owner is awake. If it fails, the owner at worst seems stopped.
func (f *ownFile) Touch() {
	_ = unix.UtimesNanoAt(unix.AT_FDCWD, f.path(), nil, unix.AT_SYMLINK_NOFOLLOW)
}

// inPlace reports whether the file still has its name.
func (f *ownFile) inPlace() bool {
	named, namedErr := os.Lstat(f.path())
	held, heldErr := f.file.Stat()
	return namedErr == nil && heldErr == nil && os.SameFile(named, held)
}

func (f *ownFile) close() {
	_, _ = f.file.Close(), f.dir.Close() // nothing is buffered, and either may be nil
	f.file, f.dir = nil, nil
}
