package proc

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Each thread is read through a directory that lacks "syscall", which Yama would refuse to a watcher.
func TestWaitIsSeenWhereTheCallIsHidden(t *testing.T) {
	// A pipe that the test has inherited would lead out of every job here.
	fds, err := dirNames("/proc/self/fd")
	check(t, err)
	for _, name := range fds {
		if fd, _ := strconv.Atoi(name); fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	lock, err := os.Create(filepath.Join(t.TempDir(), "lock"))
	check(t, err)
	defer func() { _ = lock.Close() }()
	check(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	for _, c := range []struct {
		words []string
		// amongUs is the answer if this process, which has the pipes' other ends, is part of the job.
		alone, amongUs bool
	}{
		{[]string{"cat"}, true, false},
		{[]string{"yes"}, true, false},
		{[]string{"flock", lock.Name(), "true"}, true, true},
		{[]string{"sleep", "60"}, false, false},
	} {
		t.Run(c.words[0], func(t *testing.T) {
			cmd := exec.Command(c.words[0], c.words[1:]...)
			_, inErr := cmd.StdinPipe()
			_, outErr := cmd.StdoutPipe()
			check(t, errors.Join(inErr, outErr, cmd.Start()))
			defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
			pid, task := cmd.Process.Pid, t.TempDir()
			for _, name := range []string{"/wchan", "/fd"} {
				check(t, os.Symlink(pidDir(pid)+name, task+name))
			}
			for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
				info, _ := Stat(pid)
				if place, _ := os.ReadFile(task + "/wchan"); info.State == 'S' && len(place) > len("0") {
					break
				} else if time.Now().After(deadline) {
					t.Skip("this kernel doesn't say where a thread sleeps")
				}
			}
			if got := threadWaits(task, []int{pid}); got != c.alone {
				t.Errorf("alone: waits for others = %v", got)
			}
			if got := threadWaits(task, []int{pid, os.Getpid()}); got != c.amongUs {
				t.Errorf("with the pipes' other ends: waits for others = %v", got)
			}
		})
	}
}
