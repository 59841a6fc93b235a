package batch

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/plan"
	"vramrun/internal/voice"
)

const runAgainHint = "to run it again, change its text, as by putting `AGAIN=1` before its program, and use --resume"

// lookBack comes before the file is read, since that runs a script's set-up. It returns the values that a resumed script is to keep.
func (b *batch) lookBack() (map[string]string, error) {
	if b.options.Batch.Resume {
		return readValues(b.logsDir())
	}
	// Whatever else is wrong with the journal is told when it is opened.
	if history, inUse, err := journal.Read(filepath.Join(b.logsDir(), journalName), false); err == nil && !inUse && !b.options.DryRun {
		return nil, b.refuseEarlier(history)
	}
	return nil, nil
}

func (b *batch) refuseEarlier(history journal.History) error {
	if b.options.Batch.Resume || len(history.Last)+len(history.Damaged) == 0 {
		return nil
	}
	return voice.WithHint(fmt.Errorf("%s holds an earlier run", b.logsDir()),
		"add --resume to run only what has not succeeded; to run everything again, remove it or choose another with --logs")
}

// takeHistory tells the lines what earlier runs came to.
func takeHistory(lines []*line, history journal.History) {
	// A chore that failed is passed over once the script has gone on from it. Its `rm -r` would now find the results.
	goneOnTo, jobsLeft := 0, false
	for _, l := range slices.Backward(lines) {
		l.last, l.attempts = history.Last[l.key], history.Attempts[l.key]
		l.earlier = l.status() == journal.Succeeded
		if l.earlier && (!l.isChoreOf("echo", "printf", "sleep", "date") || strings.Contains(l.Text, ">")) {
			goneOnTo = max(goneOnTo, l.Stage)
		} else if l.status() == journal.Failed && !l.failsBatch() && l.Before > 0 && l.Before <= goneOnTo {
			l.earlier = true
		}
		// The script may have tidied the directory away, and making it again does no harm.
		if jobsLeft = jobsLeft || !l.Chore && !l.earlier; jobsLeft && l.minor && l.isChoreOf("mkdir -p") && !l.Overwrites {
			l.earlier = false
		}
	}
}

// isChoreOf reports whether the line is a chore whose commands all begin with one of these programs.
func (l *line) isChoreOf(programs ...string) bool {
	if !l.Chore {
		return false
	}
	commands := strings.Split(strings.NewReplacer("&&", ";", "||", ";").Replace(l.Text), ";")
	return !slices.ContainsFunc(commands, func(command string) bool {
		return !slices.ContainsFunc(programs, func(program string) bool { return strings.HasPrefix(strings.TrimSpace(command)+" ", program+" ") })
	})
}

// staleWarnings names what will not run again, although something that it waits for will.
func staleWarnings(lines []*line) (warnings []plan.Problem) {
	var first *line
	var stale error
	// A loop's turns don't build on one another.
	repeated := map[int]bool{}
	for _, l := range lines {
		switch {
		case l.earlier && l.status() == journal.Failed:
			warnings = append(warnings, plan.Problem{Number: l.Number,
				Err: voice.WithHint(errors.New("it failed earlier, but will not run again, since later lines have succeeded"), runAgainHint)})
		case l.isChoreOf("echo", "printf", "sleep", "date", "mkdir", "nvidia-smi") && (l.earlier || !l.Overwrites):
		case !l.earlier && l.Before > 0:
			if repeated[l.Number] = true; first == nil || l.Before < first.Before {
				first = l
				stale = voice.WithHint(fmt.Errorf("it succeeded earlier and will not run again, although it comes after line %s, which will run now", l.id()), runAgainHint)
			}
		case l.earlier && first != nil && first.Before <= l.Stage && !repeated[l.Number]:
			warnings = append(warnings, plan.Problem{Number: l.Number, Err: stale})
		}
	}
	return warnings
}
