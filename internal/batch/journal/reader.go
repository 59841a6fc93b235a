package journal

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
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
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	unknown := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) != nil
	content, err := io.ReadAll(file)
	if err == nil {
		history, err = Parse(content)
	}
	if unknown {
		return history, guess && history.Begin.Batch != "" && history.Ending.Outcome == "", err
	}
	return history, lock.Type != unix.F_UNLCK, err
}

// OpenRegular opens a file of the log directory for reading, and neither waits on a FIFO nor reads a device.
func OpenRegular(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close() // read-only
		return nil, errors.New("it is not a regular file")
	}
	return file, nil
}
