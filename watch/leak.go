package watch

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"vramrun/internal/units"
)

// Remains is what is left of a job whose command has ended, or of those of its processes that have.
type Remains struct {
	Sample
	// Keepers are the surviving workers that were forked from a CUDA process. They have a
	// GPU open, but the driver doesn't list them. While one lives, its parent's memory
	// stays, under the parent's PID.
	Keepers []Holder
	// Phantoms are, by GPU, the unresolved PIDs: listed, but no live process
	// here, and never seen to be the job's or anyone else's.
	Phantoms map[string][]Holder
	// Running is set if the command has not ended.
	Running bool
}

// Leaks gives a finding for each GPU on which the remains hold memory that has not been named. Its PIDs are those to kill.
func Leaks(remains Remains) []Finding {
	var findings []Finding
	isNamed := func(h Holder) bool { return h.Named }
	keepers := slices.DeleteFunc(slices.Clone(remains.Keepers), isNamed)
	outlived := "the command"
	if remains.Running {
		outlived = "its parent"
	}
	for _, usage := range remains.GPUs {
		var alive, dead []Holder
		for _, holder := range usage.Holders {
			switch {
			case holder.Named, holder.Bytes == 0 && (!holder.Unknown || !usage.Granted):
			case !holder.Gone:
				alive = append(alive, holder)
			case len(keepers) > 0: // with no forked worker, the driver is just slow to free it
				dead = append(dead, holder)
			}
		}
		if len(alive)+len(dead) == 0 && len(keepers) > 0 {
			// A worker's parent ended unseen. Of several unresolved PIDs, it could be any.
			dead = slices.DeleteFunc(slices.Clone(remains.Phantoms[usage.Device.UUID]), isNamed)
			if len(dead) > 1 {
				for i := range dead {
					dead[i].Bytes = 0
				}
			}
		}
		if len(alive)+len(dead) == 0 {
			continue
		}
		culprits := slices.Concat(alive, keepers)
		finding := Finding{Kind: Leak, At: remains.At, Device: usage.Device.UUID, PIDs: pidsOf(culprits), Bytes: sumOf(alive) + sumOf(dead)}
		amount := "memory"
		if finding.Bytes > 0 {
			amount = units.Bytes(finding.Bytes)
		}
		finding.Message = fmt.Sprintf("%s is still held on %s by %s, which outlived %s", amount, usage.Device.Label(), NameHolders(culprits), outlived)
		if len(dead) > 0 {
			finding.Message += fmt.Sprintf("; nvidia-smi shows it under %s, which is no live process here, probably because a forked worker keeps the device open", NameHolders(dead))
		}
		finding.Hint = fmt.Sprintf("run %s, or add --reap next time", KillCommand(finding.PIDs))
		findings = append(findings, finding)
	}
	return findings
}

// KillCommand is the command that stops these processes, quoted for a hint.
func KillCommand(pids []int) string {
	words := make([]string, len(pids))
	for i, pid := range pids {
		words[i] = strconv.Itoa(pid)
	}
	return "`kill " + strings.Join(words, " ") + "`"
}
