// Package ledger keeps the machine's bookings and waiters in one directory
// that all users share.
//
// Each job owns one file, and is alive while it holds a kernel lock on it, so
// no crash leaves a booking behind. Nobody ever waits for a lock. Whatever else
// is in the directory is only data: it is never run, followed as a link, or
// trusted to be small or well formed.
package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/voice"
)

// DefaultDir is the ledger's place unless VRAMRUN_DIR names another.
const DefaultDir = "/tmp/vramrun"

const (
	idLength    = 12
	entrySuffix = ".job"
	batchSuffix = ".batch"
	draftSuffix = ".new"
	bellSuffix  = ".bell"
)

// Ledger is one such directory. It is safe for concurrent use.
type Ledger struct {
	dir string

	mu      sync.Mutex
	decoded map[string]Entry // from the last scan, so that unchanged JSON isn't parsed again
	crowded time.Time        // when a scan last left many waiters unread
	buffer  []byte           // shared by all reads, since a long queue's files come to megabytes
}

// At returns the ledger in dir, or in DefaultDir if dir is empty. It touches
// nothing: the first job to join makes the directory.
func At(dir string) *Ledger {
	if dir == "" {
		dir = DefaultDir
	}
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	return &Ledger{dir: dir, decoded: map[string]Entry{}}
}

// Dir returns the directory's path.
func (l *Ledger) Dir() string { return l.dir }

// ShortestID is how many characters of an id it takes to name a job. Fewer could be any small number.
const ShortestID = 4

// NewID returns an id for a job.
func NewID() string { return fmt.Sprintf("%0*x", idLength, rand.Uint64N(1<<(4*idLength))) }

func validID(id string) bool {
	return len(id) == idLength && !strings.ContainsFunc(id, func(c rune) bool { return (c < '0' || c > '9') && (c < 'a' || c > 'f') })
}

func (l *Ledger) path(id, suffix string) string { return filepath.Join(l.dir, id+suffix) }

// open opens the directory. It follows a link there only if this user or root made it.
func (l *Ledger) open() (*os.File, error) { return l.openAs(unix.O_RDONLY) }

func (l *Ledger) openAs(flags int) (*os.File, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(l.dir, &stat); err != nil {
		return nil, err
	}
	flags |= unix.O_DIRECTORY | unix.O_CLOEXEC
	if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		flags |= unix.O_NOFOLLOW
	} else if stat.Uid != 0 && int(stat.Uid) != os.Geteuid() {
		return nil, errors.New("it is another user's symbolic link")
	}
	fd, err := unix.Open(l.dir, flags, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), l.dir), nil
}

func (l *Ledger) openOrMake() (*os.File, error) {
	dir, err := l.open()
	if !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	if err := l.make(); err != nil {
		return nil, err
	}
	return l.open()
}

// make renames a finished directory into place, so that no other user ever
// finds one that still has this user's umask.
func (l *Ledger) make() error {
	parent := filepath.Dir(l.dir)
	if err := makeParents(parent); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(parent, ".vramrun-")
	if err != nil {
		return err
	}
	defer func() { _ = unix.Rmdir(draft) }() // already gone if the rename worked
	if err := unix.Chmod(draft, 0o1777); err != nil {
		return err
	}
	err = unix.Renameat2(unix.AT_FDCWD, draft, unix.AT_FDCWD, l.dir, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) {
		err = unix.Rename(draft, l.dir) // replaces at worst another's empty directory
	}
	if _, raced := os.Lstat(l.dir); raced == nil {
		return nil
	}
	return err
}

// makeParents lets every user through the directories that it makes, whatever the umask.
func makeParents(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return nil // using it will tell of any other fault
	}
	if err := makeParents(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

func (l *Ledger) failure(doing string, err error) error {
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) {
		err = pathErr.Err
	}
	hint := "it must be a directory that every user can write (chmod 1777) and reach, or set VRAMRUN_DIR to one, for everybody"
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.ENOSPC, unix.EDQUOT:
		hint = "free some space there; a job needs only a few KiB"
	case unix.EMFILE, unix.ENFILE:
		hint = "raise the limit on open files (ulimit -n), or the system's"
	case unix.EROFS, unix.EIO, unix.ENOLCK, unix.ESTALE:
		hint = "set VRAMRUN_DIR to a directory on a local file system that can be written, for everybody"
	}
	return voice.WithHint(fmt.Errorf("cannot %s the ledger in %s: %w", doing, l.dir, err), "%s", hint)
}
