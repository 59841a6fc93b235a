package ledger

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
)

// cancelMode, as the mode of a job's or a batch's file, asks it to cancel itself. The kernel lets only the
// file's owner or root set it, and nobody is signalled. It is no mode that a likely `chmod -R` would leave.
const cancelMode = fs.ModeSticky | 0o654

// Why a request to cancel can't be made.
var (
	ErrGone     = errors.New("it has ended")
	errTwoNames = errors.New("its file in the ledger is also another job's")
)

// CancelAsked reports whether somebody has asked for that. A file that has been renamed was taken for another job's.
func (f *ownFile) CancelAsked() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	info, err := f.file.Stat()
	return err == nil && info.Mode() == cancelMode && f.inPlace()
}

// Cancellation is a request that has been made. It stands even after Close.
type Cancellation struct {
	ledger     *Ledger
	id, suffix string
	uid        int
	file       *os.File
}

// CancelJob asks a job to cancel itself. It fails with fs.ErrPermission unless this user is its owner or root.
func (l *Ledger) CancelJob(id string, uid int) (*Cancellation, error) {
	return l.cancel(id, entrySuffix, uid)
}

// CancelWithin asks this user's jobs that are lines of a batch, or nested in a job, to cancel themselves.
func (l *Ledger) CancelWithin(id string) {
	entries, _ := l.Scan() // a job that can't be found can't be asked
	for _, e := range entries {
		if e.Live && e.UID == os.Geteuid() && (e.InBatch.ID == id || e.Parent == id || slices.Contains(e.Above, id)) {
			if request, err := l.CancelJob(e.ID, e.UID); err == nil {
				request.Close()
			}
		}
	}
}

// CancelBatch is CancelJob for a batch.
func (l *Ledger) CancelBatch(id string, uid int) (*Cancellation, error) {
	return l.cancel(id, batchSuffix, uid)
}

func (l *Ledger) cancel(id, suffix string, uid int) (*Cancellation, error) {
	c := &Cancellation{ledger: l, id: id, suffix: suffix, uid: uid}
	if err := c.ask(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// ask checks and changes one open file, so that nothing can be put in its place between the two.
func (c *Cancellation) ask() error {
	dir, names, err := c.ledger.list()
	if err != nil {
		return goneIfMissing(err)
	}
	defer func() { _ = dir.Close() }() // read-only
	fd, stat, err := fileutil.OpenRegular(int(dir.Fd()), c.id+c.suffix, unix.O_RDONLY)
	if err != nil {
		return goneIfMissing(err)
	}
	c.Close()
	c.file = os.NewFile(uintptr(fd), c.id+c.suffix)
	head := make([]byte, len(magic))
	if _, err := c.file.ReadAt(head, 0); err != nil || string(head) != magic || int(stat.Uid) != c.uid {
		return errForeign
	}
	for _, name := range names {
		var other unix.Stat_t
		if !strings.HasPrefix(name, c.id) && stat.Nlink > 1 && unix.Fstatat(int(dir.Fd()), name, &other, unix.AT_SYMLINK_NOFOLLOW) == nil && other.Ino == stat.Ino {
			return errTwoNames
		}
	}
	if !locked(fd) {
		return ErrGone
	}
	if err := c.file.Chmod(cancelMode); err != nil {
		return err
	}
	c.ledger.Ring(c.id)
	return nil
}

func goneIfMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return ErrGone
	}
	return err
}

// Heartbeat is when the job was last awake, or ErrGone once its vramrun has left the ledger. It asks again if the file has been rebuilt.
func (c *Cancellation) Heartbeat() (time.Time, error) {
	if !locked(int(c.file.Fd())) {
		if err := c.ask(); err != nil {
			return time.Time{}, err
		}
	}
	info, err := c.file.Stat()
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}

// Close stops following the job.
func (c *Cancellation) Close() { _ = c.file.Close() } // read-only, or nil
