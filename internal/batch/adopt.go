package batch

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/slurm"
)

// adopt takes over the tasks that an earlier run left with Slurm.
func (c *cluster) adopt(ctx context.Context) {
	unclaimed := map[string]*line{}
	for _, l := range c.pending() {
		unclaimed[l.key] = l
	}
	slices.SortFunc(c.logs.submitted, func(a, b journal.Record) int { return cmp.Compare(a.Line, b.Line) })
	arrays, strays := map[string]*array{}, map[*array][]*task{}
	for _, record := range c.logs.submitted {
		a := arrays[record.Array]
		if a == nil {
			a = &array{dir: filepath.Join(c.dir, slurmDir, record.Array), adopted: true}
			var submitted bool
			if a.id, submitted = slurm.ReadID(filepath.Join(a.dir, slurm.ReceiptName)); !submitted {
				c.removeArray(a.dir)
				continue
			}
			arrays[record.Array], c.arrays = a, append(c.arrays, a)
			c.voice.Say("picking up Slurm job %s from the earlier run", a.id.Job)
			if c.slurm.Reused(ctx, a.id, a.dir) {
				a.id = slurm.ID{}
			}
		}
		l := unclaimed[record.Key]
		delete(unclaimed, record.Key)
		if l == nil {
			strays[a] = append(strays[a], &task{record: record})
			continue
		}
		l.adopted = true
		t := &task{line: l, record: record, began: record.Event == journal.Start}
		if a.tasks = append(a.tasks, t); t.began {
			c.progress.start(l)
		}
	}
	for a, tasks := range strays {
		c.disown(ctx, a, tasks)
	}
}

// disown ends the tasks whose lines have left the file. One that has succeeded is recorded, in case its line comes back.
func (c *cluster) disown(ctx context.Context, a *array, strays []*task) {
	states, unknown := c.slurm.States(ctx, a.id)
	for _, t := range strays {
		state := a.recall(t, states[t.record.Task])
		if unknown != nil || !state.Ended() {
			c.voice.Announce("cancelling what was line %s, which is no longer in %s", lineID(t.record.Line, t.record.Turn), c.fileName())
			if err := c.slurm.CancelTask(a.id, t.record.Task); err != nil {
				c.voice.Announce("warning: it may still run: %v", err)
			}
		} else if job := readJob(a.stem(t) + link.EndedSuffix); state == slurm.Completed || state == "" && job != nil && job.ExitCode == 0 {
			gone := &line{Line: plan.Line{Number: t.record.Line, Turn: t.record.Turn}, key: t.record.Key}
			c.record(gone, journal.Record{Event: journal.End, Status: journal.Succeeded, Log: t.record.Log, Job: job})
		}
	}
}
