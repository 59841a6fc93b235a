package batch

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/slurm"
	"vramrun/internal/voice"
)

// stray is a task that an earlier run left with Slurm, until its line claims it.
type stray struct {
	array  *array
	record journal.Record
}

// adopt takes over the tasks that an earlier run left with Slurm.
func (c *cluster) adopt(ctx context.Context) {
	c.unclaimed = map[string]stray{}
	slices.SortFunc(c.logs.submitted, func(a, b journal.Record) int { return cmp.Compare(a.Line, b.Line) })
	arrays := map[string]*array{}
	for _, record := range c.logs.submitted {
		a := arrays[record.Array]
		if a == nil {
			a = &array{dir: filepath.Join(c.dir, slurmDir, record.Array), adopted: true}
			var submitted bool
			if a.id, submitted = slurm.ReadID(filepath.Join(a.dir, slurm.ReceiptName)); !submitted {
				c.removeArray(a.dir)
				continue
			}
			arrays[record.Array] = a
			c.voice.Say("picking up Slurm job %s from the earlier run", a.id.Job)
			if c.slurm.Reused(ctx, a.id, a.dir) {
				a.id = slurm.ID{}
			}
		}
		c.unclaimed[record.Key] = stray{a, record}
	}
	c.claim(c.pending())
}

// claim gives these lines their tasks.
func (c *cluster) claim(lines []*line) {
	for _, l := range lines {
		if len(c.unclaimed) == 0 {
			return
		}
		s, found := c.unclaimed[l.key]
		if !found {
			continue
		}
		delete(c.unclaimed, l.key)
		if l.adopted = true; !slices.Contains(c.arrays, s.array) {
			c.arrays = append(c.arrays, s.array)
		}
		t := &task{line: l, record: s.record, began: s.record.Event == journal.Start}
		if s.array.tasks, s.array.files = append(s.array.tasks, t), 0; t.began {
			c.progress.start(l)
		}
	}
}

func (c *cluster) hasUnclaimed(a *array) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c.unclaimed)), func(s stray) bool { return s.array == a })
}

// disownRest is for when no more lines will come.
func (c *cluster) disownRest(ctx context.Context) {
	strays := map[*array][]*task{}
	for _, s := range c.unclaimed {
		strays[s.array] = append(strays[s.array], &task{record: s.record})
	}
	c.unclaimed = nil
	for a, tasks := range strays {
		if c.disown(ctx, a, tasks); !slices.Contains(c.arrays, a) {
			c.removeArray(a.dir)
		}
	}
}

// leaveRest is for when the batch ends before the script has come to every task.
func (c *cluster) leaveRest() {
	c.logs.submitted = nil
	for _, s := range c.unclaimed {
		c.logs.submitted = append(c.logs.submitted, s.record)
	}
	if len(c.unclaimed) > 0 {
		c.voice.Announce("leaving %s of the earlier run with Slurm, which %s did not reach; --resume picks them up", voice.Count(len(c.unclaimed), "job"), c.fileName())
	}
}

// disown ends the tasks whose lines have left the file. One that has succeeded is recorded, in case its line comes back.
func (c *cluster) disown(ctx context.Context, a *array, strays []*task) {
	states, unknown := c.slurm.States(ctx, a.id)
	for _, t := range strays {
		state := a.recall(t, states[t.record.Task])
		if unknown != nil || !state.Ended() {
			if id := lineID(t.record.Line, t.record.Turn); c.interrupted != 0 {
				c.voice.Say("cancelling line %s of the earlier run", id)
			} else {
				c.voice.Announce("cancelling what was line %s, which is no longer in %s", id, c.fileName())
			}
			if err := c.slurm.CancelTask(a.id, t.record.Task); err != nil {
				c.voice.Announce("warning: it may still run: %v", err)
			}
		} else if job := readJob(a.stem(t) + link.EndedSuffix); state == slurm.Completed || state == "" && job != nil && job.ExitCode == 0 {
			gone := &line{Line: plan.Line{Number: t.record.Line, Turn: t.record.Turn}, key: t.record.Key}
			c.record(gone, journal.Record{Event: journal.End, Status: journal.Succeeded, Log: t.record.Log, Job: job})
		}
	}
}
