package proc

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The mode of a link in /proc/PID/fd says which way the file is open.
const openToRead, openToWrite fs.FileMode = 0o400, 0o200

// WaitsForOthers reports whether a thread of these processes is waiting for a
// file's lock, or on a pipe whose other end none of them has.
func WaitsForOthers(pids []int) bool {
	for _, pid := range pids {
		for _, task := range taskDirs(pid) {
			if threadWaits(task, pids) {
				return true
			}
		}
	}
	return false
}

// threadWaits is WaitsForOthers for the thread that has this directory in /proc.
func threadWaits(task string, pids []int) bool {
	line, err := readFile(task + "/syscall")
	if err != nil {
		return seemsToWait(task, pids)
	}
	var call, fd int
	if _, err := fmt.Sscan(string(line), &call, &fd); err != nil {
		return false
	}
	link := task + "/fd/" + strconv.Itoa(fd)
	switch call {
	case unix.SYS_FLOCK, unix.SYS_FCNTL:
		return true
	case unix.SYS_READ, unix.SYS_READV:
		return isPipeToOthers(link, pids, openToWrite)
	case unix.SYS_WRITE, unix.SYS_WRITEV:
		return isPipeToOthers(link, pids, openToRead)
	}
	return false
}

// seemsToWait goes by the kernel function in which the thread sleeps. It is for Yama's ptrace_scope, which from
// 1, Ubuntu's default, shows a thread's call only to its ancestors. The watcher is the command's sibling.
// The function doesn't tell which pipe the thread waits on, so any that leads out of the job counts.
func seemsToWait(task string, pids []int) bool {
	name, _ := readFile(task + "/wchan") // without it, no wait is seen
	in := func(part string) bool { return strings.Contains(string(name), part) }
	var otherEnds []fs.FileMode
	switch {
	case in("lock_inode_wait"), in("lock_file_wait"), in("setlk"), in("flock"):
		return true
	case in("pipe_read"):
		otherEnds = []fs.FileMode{openToWrite}
	case in("pipe_write"):
		otherEnds = []fs.FileMode{openToRead}
	case in("pipe_wait"): // older kernels have one function for both
		otherEnds = []fs.FileMode{openToRead, openToWrite}
	default:
		return false
	}
	fds, _ := dirNames(task + "/fd")
	for _, fd := range fds {
		if slices.ContainsFunc(otherEnds, func(end fs.FileMode) bool { return isPipeToOthers(task+"/fd/"+fd, pids, end) }) {
			return true
		}
	}
	return false
}

// isPipeToOthers reports whether a descriptor is a pipe whose other end none of these processes has.
func isPipeToOthers(link string, pids []int, otherEnd fs.FileMode) bool {
	file, err := os.Stat(link)
	return err == nil && file.Mode().Type() == fs.ModeNamedPipe && !anyHasOpen(pids, link, otherEnd)
}

// anyHasOpen looks for a descriptor of the same file as the link's.
func anyHasOpen(pids []int, link string, way fs.FileMode) bool {
	file, _ := os.Readlink(link) // whatever is closed meanwhile shows work
	for _, pid := range pids {
		dir := pidDir(pid) + "/fd/"
		fds, _ := dirNames(dir)
		for _, fd := range fds {
			if other, _ := os.Readlink(dir + fd); other != file {
				continue
			}
			if info, err := os.Lstat(dir + fd); err == nil && info.Mode()&way != 0 {
				return true
			}
		}
	}
	return false
}
