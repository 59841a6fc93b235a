package batch

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/batch/slurm"
	"vramrun/internal/job"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/voice"
)

const (
	// mostTasks keeps a long batch well inside Slurm's default MaxJobCount, and mostScript inside its max_script_size.
	mostTasks  = 1000
	mostScript = 1 << 20
	// slurmMargin is for a task's vramrun to start the driver, and to end.
	slurmMargin = time.Minute
	// skippedSuffix ends the file of a task that stood back, because another had failed.
	skippedSuffix = ".skipped"
	// requeued parts what Slurm said of a task's runs.
	requeued = "vramrun: Slurm started the task again"
)

type cancellation int

const (
	pendingCancelled cancellation = iota + 1
	allCancelled
)

// array is a submitted job array, and the tasks of it that are not over.
type array struct {
	id        slurm.ID
	dir       string
	tasks     []*task
	cancelled cancellation
	// files is how many its directory had at the last look.
	files int
	// adopted is set if an earlier run submitted it.
	adopted bool
}

// submit hands Slurm as much as it should have now. A throttle is one array's, so with -j there is one at a time.
func (c *cluster) submit(ctx context.Context) {
	for len(c.queue) > 0 && !c.refused && !c.closed() && ctx.Err() == nil {
		tasks := 0
		for _, a := range c.arrays {
			tasks += len(a.tasks)
		}
		if tasks >= mostTasks || tasks > 0 && c.options.Batch.Jobs > 0 {
			return
		}
		lines := c.takeArray()
		err := c.submitArray(ctx, lines)
		if err == nil || ctx.Err() != nil {
			continue
		}
		if len(c.arrays) == 0 {
			c.breakDown(err)
			return
		}
		c.refused = true
		c.voice.WarnOnce("sbatch", "%v; trying again when an array has ended", err)
		for _, l := range lines {
			c.enqueue(l)
		}
	}
}

// takeArray removes from the queue the next lines that can share an array: those that want as many GPUs, for as long.
// With -j, arrays run one after another, so lines share one whatever the lengths of their limits.
func (c *cluster) takeArray() (lines []*line) {
	first, size, full := c.queue[0].request, 0, false
	c.queue = slices.DeleteFunc(c.queue, func(l *line) bool {
		differs := l.request.seen != first.seen || (l.request.timeLimit == 0) != (first.timeLimit == 0) ||
			c.options.Batch.Jobs == 0 && l.request.slurmMinutes() != first.slurmMinutes()
		full = full || len(lines) == min(c.slurm.ArraySize, mostTasks) || size > mostScript/2 || differs && c.options.Batch.Jobs > 0
		if full || differs {
			return false
		}
		lines, size = append(lines, l), size+len(l.Script)+strings.Count(l.Script, "'")*len(`'\'`)
		return true
	})
	return lines
}

// slurmMinutes is the time limit of a line's task, or 0. The line's own comes first, so that the line gets its grace and its report.
func (r *request) slurmMinutes() int {
	if r.timeLimit == 0 {
		return 0
	}
	return int(math.Ceil((r.timeLimit + r.grace + slurmMargin).Minutes()))
}

func (c *cluster) submitArray(ctx context.Context, lines []*line) (err error) {
	name := ledger.NewID()
	a := &array{dir: filepath.Join(c.dir, slurmDir, name)}
	if err := os.MkdirAll(a.dir, report.PrivateDirMode); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			for _, t := range a.tasks {
				c.withdraw(t)
			}
			c.removeArray(a.dir)
		}
	}()
	spec := slurm.Array{
		Dir: a.dir, Name: c.name(),
		GPUs: max(lines[0].request.seen, 1), Throttle: c.options.Batch.Jobs, Prelude: c.prelude(a.dir),
	}
	for index, l := range lines {
		log, logName, err := c.logs.create(l)
		if err != nil {
			return err
		}
		_ = log.Close() // a header that was lost does no harm
		if err := c.writeSetup(l, logName); err != nil {
			c.logs.discard(logName)
			return err
		}
		t := &task{line: l, before: l.last, record: journal.Record{Event: journal.Submit, Log: logName, Array: name, Task: index}}
		a.tasks, spec.Tasks = append(a.tasks, t), append(spec.Tasks, c.taskScript(l, logName, a.stem(t)))
		spec.Minutes = max(spec.Minutes, l.request.slurmMinutes())
		// Recorded first, so that Slurm never has a task that a resumed batch would not know of.
		if c.record(l, t.record); c.broken != nil {
			return c.broken
		}
	}
	if a.id, err = c.slurm.Submit(ctx, spec, c.logs.lock); err != nil {
		return err
	}
	c.arrays = append(c.arrays, a)
	c.voice.Say("submitted %s as Slurm job %s", voice.Count(len(lines), c.noun()), a.id.Job)
	return nil
}

// stem is what the names of a task's files begin with.
func (a *array) stem(t *task) string { return filepath.Join(a.dir, strconv.Itoa(t.record.Task)) }

// prelude has a requeued task disown the end of its earlier run. It also has a
// task stand back after another's failure, sooner than we could cancel it: for
// --halt, and so that a retry keeps its place in a serial chain.
func (c *cluster) prelude(dir string) string {
	text := fmt.Sprintf(`own=%s/$SLURM_ARRAY_TASK_ID
if [ -e "$own%s" ] || [ -e "$own%s" ]; then rm -f "$own%[3]s" "$own%s"; echo %s; fi
`, voice.ShellWord(dir), link.StartedSuffix, link.EndedSuffix, link.FailedSuffix, voice.ShellWord(requeued))
	if o := c.options.Batch; !o.Halt && (o.Jobs != 1 || o.Retries == 0) {
		return text
	}
	return text + fmt.Sprintf(`for failed in %s/*%s; do
	if [ -e "$failed" ]; then : >"$own%s"; exit %d; fi
done`, voice.ShellWord(dir), link.FailedSuffix, skippedSuffix, job.ExitWaitOver)
}

// taskScript ends in exec, so that Slurm's signals for the script go to vramrun. It sets our variables itself, whatever SBATCH_EXPORT says.
func (c *cluster) taskScript(l *line, log, stem string) string {
	var variables []string
	for _, entry := range c.environment(l, log).Without(proc.JobVariable, proc.OuterVariable, "VRAMRUN_UUIDS").With(link.FilesVariable, stem) {
		if isOurs(entry) || slices.Contains(l.Variables, entry) {
			variables = append(variables, voice.ShellWord(entry))
		}
	}
	return fmt.Sprintf("export %s; exec %s %s </dev/null >>%s 2>&1",
		strings.Join(variables, " "), voice.ShellWord(c.program), voice.ShellWord(c.label(l)), voice.ShellWord(filepath.Join(c.dir, log)))
}
