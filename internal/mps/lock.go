package mps

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
)

// daemonLock is the lock that a daemon holds for as long as it lives. Only some releases write a PID file.
type daemonLock struct {
	held bool
	// pid is its holder, or 0 if that is outside our PID namespace.
	pid int
}

func (d Daemon) readLock() (daemonLock, error) {
	// It may be another user's, and no plain file.
	fd, _, err := fileutil.OpenRegular(unix.AT_FDCWD, filepath.Join(d.Dir(), "control_lock"), unix.O_RDONLY)
	if err != nil {
		return daemonLock{}, err
	}
	defer func() { _ = unix.Close(fd) }() // read-only
	lock, err := fileutil.FindLock(fd, unix.F_RDLCK, 0, 0)
	if lock == nil {
		return daemonLock{}, err
	}
	return daemonLock{true, int(lock.Pid)}, nil
}

// locked reports whether the daemon is seen to be alive.
func (d Daemon) locked() bool {
	lock, _ := d.readLock()
	return lock.held
}
