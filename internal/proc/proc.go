// Package proc identifies processes, finds the ones that belong to a job, and
// stops them.
//
// A PID alone is never trusted: a process is its PID plus its start time, and
// membership is decided by parent links, never by process group or session.
// Where /proc is missing or describes another PID namespace, the package
// knows of no process at all rather than of the wrong ones.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// ErrInvisible is the answer to every question about a process while Visible
// is false.
var ErrInvisible = errors.New("/proc does not show this PID namespace")

// ID names one process for as long as the machine is up.
type ID struct {
	PID   int
	Start uint64 // clock ticks from boot
}

// Info is a process at one moment.
type Info struct {
	ID
	Parent, Session int
	Name            string // chosen by the process, so not safe to print raw
	State           byte   // as in proc(5); a live thread's, if the first thread has exited
	CatchesTERM     bool
}

// Ended reports whether nothing is left of the process but its exit status.
func (i Info) Ended() bool { return i.State == 'Z' || i.State == 'X' || i.State == 'x' }

// Stopped reports whether a signal or a debugger has suspended the process.
func (i Info) Stopped() bool { return i.State == 'T' || i.State == 't' }

// Stat describes the process that has this PID now.
func Stat(pid int) (Info, error) {
	info, _, err := locate(pid)
	return info, err
}

// Alive reports whether the process exists and has not ended. Without a descriptor to read /proc with, it goes by the PID.
func Alive(id ID) bool {
	info, err := Stat(id.PID)
	if isShortage(err) {
		return Exists(id.PID)
	}
	return err == nil && info.ID == id && !info.Ended()
}

// locate is Stat plus the directory to read the process's details from. Once
// the first thread has exited, /proc/PID shows an empty zombie although the
// other threads run on and keep their memory.
func locate(pid int) (info Info, dir string, err error) {
	if !Visible() {
		return Info{}, "", ErrInvisible
	}
	dir = pidDir(pid)
	info, err = readStat(dir)
	if err != nil || !info.Ended() {
		return info, dir, err
	}
	for _, task := range taskDirs(pid) {
		if thread, err := readStat(task); err == nil && !thread.Ended() {
			info.State = thread.State
			return info, task, nil
		}
	}
	return info, dir, nil
}

func readStat(dir string) (Info, error) {
	line, err := readFile(dir + "/stat")
	if err != nil {
		return Info{}, err
	}
	info, ok := parseStat(line)
	if !ok {
		return Info{}, fmt.Errorf("%s/stat is malformed", dir)
	}
	return info, nil
}

func parseStat(line []byte) (Info, bool) {
	// The name may itself hold spaces and parentheses.
	left, right := bytes.IndexByte(line, '('), bytes.LastIndexByte(line, ')')
	if left < 0 || right < left {
		return Info{}, false
	}
	const stateField, parentField, sessionField, startField, caughtField = 0, 1, 3, 19, 31
	fields := strings.Fields(string(line[right+1:]))
	if len(fields) <= caughtField {
		return Info{}, false
	}
	pid, pidErr := strconv.Atoi(string(bytes.TrimSpace(line[:left])))
	parent, parentErr := strconv.Atoi(fields[parentField])
	session, sessionErr := strconv.Atoi(fields[sessionField])
	start, startErr := strconv.ParseUint(fields[startField], 10, 64)
	caught, caughtErr := strconv.ParseUint(fields[caughtField], 10, 64)
	return Info{
		ID:          ID{PID: pid, Start: start},
		Parent:      parent,
		Session:     session,
		Name:        string(line[left+1 : right]),
		State:       fields[stateField][0],
		CatchesTERM: caught&(1<<(syscall.SIGTERM-1)) != 0,
	}, errors.Join(pidErr, parentErr, sessionErr, startErr, caughtErr) == nil
}

func pidDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// taskDirs lists the directories of a process's threads; none if it is gone.
func taskDirs(pid int) []string {
	dir := pidDir(pid) + "/task/"
	tasks, _ := dirNames(dir)
	for i, tid := range tasks {
		tasks[i] = dir + tid
	}
	return tasks
}

func dirNames(dir string) ([]string, error) {
	f, err := os.Open(dir)
	noteShortage(err)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return f.Readdirnames(-1)
}
