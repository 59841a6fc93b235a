package mps

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/proc"
)

// touchEvery is well under the hours or days that tmp cleaners count in.
const touchEvery = 10 * time.Minute

// keepYoung touches a private daemon's files until ctx ends. Cleaners other than
// systemd-tmpfiles go by age alone, and a socket that is removed can't be put back.
func (d Daemon) keepYoung(ctx context.Context) {
	for tick := time.Tick(touchEvery); ; {
		_ = filepath.WalkDir(d.home(), func(path string, _ fs.DirEntry, _ error) error {
			_ = unix.Lutimes(path, nil) // it may have just gone
			return nil
		})
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

// checkLost fails if the lease's daemon still runs, though it is not the current one, which is zero if there is none.
func (l *Lease) checkLost(current proc.ID) error {
	if l.process != current && proc.Alive(l.process) {
		return fmt.Errorf("its files there are gone; once it has no clients, run `kill %d`", l.process.PID)
	}
	return nil
}
