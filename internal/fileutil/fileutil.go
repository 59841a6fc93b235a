// Package fileutil opens and examines files that another user may have made, or whose disk may hang.
package fileutil

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrIrregular is the error for a link, a FIFO, a device or a directory in a file's place.
var ErrIrregular = errors.New("it is not a plain file")

// OpenRegular opens a plain file, without following a link or waiting on a FIFO or a lease.
// The name is relative to dir, which may be unix.AT_FDCWD. A file that it creates has mode 600.
func OpenRegular(dir int, name string, flags int) (fd int, stat unix.Stat_t, err error) {
	fd, err = unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0o600)
	if errors.Is(err, unix.ELOOP) {
		return -1, stat, ErrIrregular
	} else if err != nil {
		return -1, stat, err
	}
	if err = unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		_ = unix.Close(fd) // nothing was written
		return -1, stat, cmp.Or(err, ErrIrregular)
	}
	return fd, stat, nil
}

// ReadAtMost reads a file of this kind, such as "a report", unless it is too large for one. Its error leaves out the path.
func ReadAtMost(path, kind string, most int) (content []byte, err error) {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		content, err = io.ReadAll(io.LimitReader(file, int64(most)+1))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pathErr.Err
	} else if len(content) > most {
		return nil, errors.New("it is too large for " + kind)
	}
	return content, err
}

// FindLock returns a lock that would keep one of this kind off these bytes, or nil. A length of 0 reaches to the end.
// It takes no lock. Asking for unix.F_RDLCK finds only a write lock, which a user who can only read the file can't fake.
func FindLock(fd int, kind int16, start, length int64) (*unix.Flock_t, error) {
	lock := unix.Flock_t{Type: kind, Start: start, Len: length}
	if err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock); err != nil || lock.Type == unix.F_UNLCK {
		return nil, err
	}
	return &lock, nil
}

// MakePrivate makes a directory and its parents with mode 700, whatever the umask.
func MakePrivate(dir string) error {
	err := unix.Mkdir(dir, 0o700)
	if errors.Is(err, unix.ENOENT) {
		if err = MakePrivate(filepath.Dir(dir)); err == nil {
			err = unix.Mkdir(dir, 0o700)
		}
	}
	if errors.Is(err, unix.EEXIST) {
		return nil
	} else if err != nil {
		return err
	}
	return unix.Chmod(dir, 0o700)
}

// StateDir is where vramrun keeps what is the user's own.
func StateDir(getenv func(string) string) (string, error) {
	state := getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		state = filepath.Join(getenv("HOME"), ".local", "state")
	}
	if !filepath.IsAbs(state) {
		return "", errors.New("neither XDG_STATE_HOME nor HOME is set to a full path")
	}
	return filepath.Join(state, "vramrun"), nil
}
