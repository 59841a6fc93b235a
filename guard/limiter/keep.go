package limiter

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// touchEvery is well under the hours or days that tmp cleaners count in.
var touchEvery = 10 * time.Minute

// keptFile keeps a file from tmp cleaners, since each new process of the job opens it by name. It
// locks the file's directory, which systemd-tmpfiles respects, and keeps the file young for the others.
type keptFile struct {
	path string
	// file is held open, so that no new file can get its inode's number.
	file *os.File
	done chan struct{}
}

func keep(path string) *keptFile {
	k := &keptFile{path: path, done: make(chan struct{})}
	// What can't be opened has been removed already, and counts as such.
	k.file, _ = os.OpenFile(path, unix.O_PATH, 0)
	dir, _ := os.Open(filepath.Dir(path))
	go func(tick <-chan time.Time) {
		defer dir.Close()
		_ = unix.Flock(int(dir.Fd()), unix.LOCK_SH) // This waits for a cleaner that is there now.
		for {
			select {
			case <-k.done:
				return
			case now := <-tick:
				_ = os.Chtimes(path, now, now) // If it is gone, Removed tells.
			}
		}
	}(time.Tick(touchEvery))
	return k
}

func (k *keptFile) release() {
	close(k.done)
	_ = k.file.Close() // It was only held.
}

// Removed returns the path of a file of the limiter's that has been removed since [Start], even if
// another job has unpacked it again, or "". A process that started without it has no limit and is not counted.
func (l *Limiter) Removed() string {
	for _, k := range l.kept {
		held, heldErr := k.file.Stat()
		if named, err := os.Stat(k.path); heldErr != nil || err != nil || !os.SameFile(held, named) {
			return k.path
		}
	}
	return ""
}
