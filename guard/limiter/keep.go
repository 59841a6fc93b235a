package limiter

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// checkEvery is how long a removed file can stay missing.
	checkEvery = 50 * time.Millisecond
	// touchEvery is well under the hours or days that cleaners count in.
	touchEvery = 10 * time.Minute
)

// keptFiles keeps a running job's files from tmp cleaners, since each new process opens them by name.
// It locks their directories, which systemd-tmpfiles respects, and keeps them young for the other
// cleaners. If one is removed all the same, it is put back.
type keptFiles struct {
	// removed is the first file that was found missing. It is read without the mutex, which a hung disk can hold.
	removed atomic.Pointer[string]

	mutex   sync.Mutex
	files   []*keptFile
	timer   *time.Timer
	touched time.Time
}

type keptFile struct {
	path string
	// putBack makes the file again, in a safe directory.
	putBack func() error
	// dir has the lock. file is held open, so that no new file can get its inode's number.
	dir, file *os.File
}

func keep(files ...*keptFile) *keptFiles {
	k := &keptFiles{files: files, touched: time.Now()}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	for _, f := range files {
		f.hold()
	}
	k.timer = time.AfterFunc(checkEvery, k.check)
	return k
}

// check puts back what is missing.
func (k *keptFiles) check() {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	now := time.Now()
	touch := now.Sub(k.touched) > touchEvery
	for _, f := range k.files {
		if !f.inPlace() {
			k.removed.CompareAndSwap(nil, &f.path)
			f.restore()
		}
		f.lock()
		if touch {
			_, k.touched = unix.Lutimes(f.path, nil), now // If it fails, the file may have to be put back.
		}
	}
	if k.files != nil {
		k.timer.Reset(checkEvery)
	}
}

func (k *keptFiles) stop() {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.timer.Stop()
	for _, f := range k.files {
		f.release()
	}
	k.files = nil
}

// hold takes note of the file that is there now. If it can't, the next check finds it missing.
func (f *keptFile) hold() {
	f.release()
	f.file, _ = os.OpenFile(f.path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	f.dir, _ = os.OpenFile(filepath.Dir(f.path), os.O_RDONLY|unix.O_DIRECTORY, 0)
	f.lock()
}

// lock fails while a cleaner is in the directory, so every check repeats it.
func (f *keptFile) lock() { _ = unix.Flock(int(f.dir.Fd()), unix.LOCK_SH|unix.LOCK_NB) }

func (f *keptFile) release() {
	_, _ = f.dir.Close(), f.file.Close() // Read-only, and nil is only an error.
	f.dir, f.file = nil, nil
}

// inPlace is false too for a library that was removed, and that another job has since unpacked.
func (f *keptFile) inPlace() bool {
	held, heldErr := f.file.Stat()
	named, err := os.Lstat(f.path)
	return heldErr == nil && err == nil && os.SameFile(held, named)
}

// restore leaves a failure for the next check to try again.
func (f *keptFile) restore() {
	dir := filepath.Dir(f.path)
	if safe, err := privateDir(filepath.Dir(dir)); err == nil && safe == dir && f.putBack() == nil {
		f.hold()
	}
}

// relink gives the counters their name again. Running processes have the file mapped, so a copy would
// split the budget, and a file with no name can't get a hard link. So this is a link to our descriptor.
func (f *countersFile) relink() error {
	self, err := os.Readlink("/proc/self") // Our PID as this /proc has it.
	if err != nil {
		return err
	}
	if err := os.Remove(f.Name()); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.Symlink(fmt.Sprintf("/proc/%s/fd/%d", self, f.Fd()), f.Name())
}

// Removed returns the path of a file of the limiter's that has been found missing since [Start],
// or "". It is put back, but a process that started meanwhile has no limit and is not counted.
func (l *Limiter) Removed() string {
	if path := l.kept.removed.Load(); path != nil {
		return *path
	}
	return ""
}

// CheckFiles brings [Limiter.Removed] up to date, which otherwise lags by a moment.
func (l *Limiter) CheckFiles() { l.kept.check() }
