package proc

import (
	"slices"
	"strings"
)

// The variables that tell a job's processes from others.
const (
	// JobVariable holds the job's id.
	JobVariable = "VRAMRUN_JOB"
	// OuterVariable holds the ids of the jobs that it is nested in, with commas between.
	OuterVariable = "VRAMRUN_OUTER_JOBS"
)

// The names that ps gives the processes beside a keeper. The first two are set in launch's C.
const (
	watcherName = "vram-watcher"
	// WitnessName is that of a child that a keeper has only while its command runs.
	WitnessName = "group-witness"
	// NotifierName is that of the process that runs --notify commands.
	NotifierName = "vramrun-notify"
)

// IsVramruns reports whether the process is one of those.
func (i Info) IsVramruns() bool {
	return i.Name == watcherName || i.Name == WitnessName || i.Name == NotifierName
}

// InJob reports whether the process's environment says that it is of this job, or of one nested in it.
func InJob(pid int, id string) bool {
	own, _, _ := Getenv(pid, JobVariable) // unreadable is not proven
	if own == "" || own == id {
		return own != ""
	}
	outer, _, _ := Getenv(pid, OuterVariable)
	return slices.Contains(strings.Split(outer, ","), id)
}

// All lists the processes that can be seen.
func All() (all []Info) {
	names, _ := dirNames("/proc") // without it there are none to see
	for _, pid := range numbers(names) {
		if info, err := Stat(pid); err == nil {
			all = append(all, info)
		}
	}
	return all
}
