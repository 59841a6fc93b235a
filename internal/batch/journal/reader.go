package journal

import (
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
)

// Read returns what a journal holds, and whether a batch has it open. It changes nothing and takes no lock.
// On a file system without locks, a run that has not finished has it open if guess is set.
func Read(path string, guess bool) (history History, inUse bool, err error) {
	file, err := OpenRegular(path)
	if err != nil {
		return History{}, false, err
	}
	defer file.Close()
	// Asked first, so that the records of a batch that has gone are all there.
	lock, lockErr := fileutil.FindLock(int(file.Fd()), unix.F_RDLCK, 0, 0)
	content, err := io.ReadAll(file)
	if err == nil {
		history, err = Parse(content)
	}
	if lockErr != nil {
		return history, guess && history.Begin.Batch != "" && history.Ending.Outcome == "", err
	}
	return history, lock != nil, err
}

// RunningList returns the id of the batch that has the journal open, if that runs a list.
func RunningList(path string) (id string) {
	file, err := OpenRegular(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	if lock, err := fileutil.FindLock(int(file.Fd()), unix.F_RDLCK, 0, 0); lock == nil && err == nil {
		return ""
	}
	if history, _, _ := Read(path, true); !history.Begin.Script {
		id = history.Begin.Batch
	}
	return id
}

// OpenRegular opens a plain file of the log directory for reading. The directory is the user's own, so it follows a link.
func OpenRegular(path string) (*os.File, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	fd, _, err := fileutil.OpenRegular(unix.AT_FDCWD, target, unix.O_RDONLY)
	return os.NewFile(uintptr(fd), path), err // nil for an fd of -1
}
