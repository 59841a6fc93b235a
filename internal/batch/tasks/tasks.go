// Package tasks finds whether more processes may be started under `ulimit -u`
// and the cgroups' pids.max. Both count threads.
package tasks

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Check fails with EAGAIN if a limit leaves fewer threads than this. What it can't read is no limit.
func Check(wanted int) error {
	tooFew := func(limit string, most, used int) error {
		return fmt.Errorf("%s of %d leaves %d threads, and %d should be spare: %w", limit, most, max(0, most-used), wanted, unix.EAGAIN)
	}
	for _, dir := range cgroupDirs(read("/proc/self/cgroup")) {
		if most, err := strconv.Atoi(read(dir + "/pids.max")); err == nil {
			if used, _ := strconv.Atoi(read(dir + "/pids.current")); used+wanted > most {
				return tooFew("a cgroup's pids.max", most, used)
			}
		}
	}
	// The count of all users' threads usually spares a look at every process. Root has no limit.
	var limit unix.Rlimit
	if os.Getuid() == 0 || unix.Getrlimit(unix.RLIMIT_NPROC, &limit) != nil || uint64(machineThreads(read("/proc/loadavg"))+wanted) <= limit.Cur {
		return nil
	}
	if most, used := int(limit.Cur), userThreads(); used+wanted > most {
		return tooFew("the ulimit -u", most, used)
	}
	return nil
}

func read(path string) string {
	content, _ := os.ReadFile(path) // a controller may be absent
	return strings.TrimSpace(string(content))
}

// userThreads goes by each process's directory of threads, which has a link for each and two more.
func userThreads() (threads int) {
	entries, _ := os.ReadDir("/proc") // without it, nothing is known to be used
	for _, entry := range entries {
		var dir unix.Stat_t
		if entry.IsDir() && unix.Stat("/proc/"+entry.Name()+"/task", &dir) == nil && int(dir.Uid) == os.Getuid() {
			threads += int(dir.Nlink) - 2
		}
	}
	return threads
}

// machineThreads reads every user's threads from /proc/loadavg.
func machineThreads(loadavg string) (threads int) {
	_, rest, _ := strings.Cut(loadavg, "/")
	_, _ = fmt.Sscan(rest, &threads)
	return threads
}

// cgroupDirs are those that may limit a process with this /proc/PID/cgroup: its own, and all above.
func cgroupDirs(memberships string) (dirs []string) {
	for membership := range strings.Lines(memberships) {
		parts := strings.SplitN(strings.TrimSpace(membership), ":", 3)
		if len(parts) < 3 {
			continue
		}
		root := "/sys/fs/cgroup"
		if slices.Contains(strings.Split(parts[1], ","), "pids") {
			root += "/pids"
		} else if parts[1] != "" {
			continue
		}
		for group := path.Clean("/" + parts[2]); ; group = path.Dir(group) {
			if dirs = append(dirs, path.Join(root, group)); group == "/" {
				break
			}
		}
	}
	return dirs
}
