// Package slurm submits, lists and cancels job arrays through Slurm's own commands.
package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"vramrun/internal/voice"
	"vramrun/launch"
)

// queryTimeout is longer than Slurm's own retries of a controller that does not answer.
const queryTimeout = 2 * time.Minute

// Cluster is Slurm as this user's environment sets it up.
type Cluster struct {
	// ArraySize is the most tasks that one array may have.
	ArraySize int
	// Supervisor runs Slurm's commands once Find has returned. Each has a session of its own, so that a Ctrl-C can't cut short the cancelling that it asks for.
	Supervisor *launch.Supervisor

	env launch.Env
}

// Find fails if Slurm is not there, or allows no arrays. Tasks inherit env.
func Find(env launch.Env) (*Cluster, error) {
	for _, program := range []string{"sbatch", "squeue", "scancel", "scontrol"} {
		if _, err := launch.Resolve(program, env); err != nil {
			return nil, voice.WithHint(fmt.Errorf("--slurm: %w", err), "run this on a machine that submits to the cluster")
		}
	}
	// These would hide our tasks, spare them, or keep sbatch from returning.
	c := &Cluster{env: slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		return strings.HasPrefix(entry, "SQUEUE_") || strings.HasPrefix(entry, "SCANCEL_") || strings.HasPrefix(entry, "SBATCH_WAIT=")
	})}
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	scontrol := exec.CommandContext(ctx, "scontrol", "show", "config")
	scontrol.Env, scontrol.WaitDelay = c.env, time.Second
	config, err := scontrol.CombinedOutput()
	if err != nil {
		return nil, failure("scontrol", string(config), err)
	}
	if c.ArraySize = arraySize(string(config)); c.ArraySize == 0 {
		return nil, voice.WithHint(errors.New("this cluster allows no job arrays: its MaxArraySize is 0"),
			"get an allocation, and run the batch inside it without --slurm")
	}
	return c, nil
}

func arraySize(config string) int {
	const slurmsDefault = 1001
	size := slurmsDefault
	for i, match := range regexp.MustCompile(`(?m)(?:^MaxArraySize *= *|\bmax_array_tasks=)(\d+)`).FindAllStringSubmatch(config, -1) {
		if n, err := strconv.Atoi(match[1]); err == nil && (i == 0 || n < size) {
			size = n
		}
	}
	return size
}

func (c *Cluster) command(program string, args ...string) launch.Command {
	path, _ := launch.Resolve(program, c.env) // Find has seen it, and its start tells if it has gone
	return launch.Command{Path: path, Args: append([]string{program}, args...), Env: c.env}
}

func (c *Cluster) query(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	out, status, err := c.Supervisor.RunHelper(ctx, c.command(program, args...), "")
	if err != nil || status.Code != 0 {
		return "", failure(program, out, cmp.Or(err, fmt.Errorf("exit status %d", status.Code)))
	}
	return out, nil
}

func failure(program, complaint string, err error) error {
	if complaint = strings.TrimSpace(strings.ReplaceAll(complaint, program+": error: ", "")); complaint != "" {
		return fmt.Errorf("%s failed: %s", program, strings.ReplaceAll(complaint, "\n", "; "))
	}
	return fmt.Errorf("%s failed: %w", program, err)
}

// ID names a submitted array. The zero ID is one that Slurm has forgotten.
type ID struct {
	Job string
	// Cluster is empty for the default one.
	Cluster string
}

// ReadID reads the receipt that Submit leaves. It reports false if sbatch gave none.
func ReadID(receipt string) (ID, bool) {
	content, _ := os.ReadFile(receipt)
	// A site's wrapper may print more than the id.
	for _, text := range slices.Backward(strings.Split(string(content), "\n")) {
		job, cluster, _ := strings.Cut(strings.TrimSpace(text), ";")
		if _, err := strconv.ParseUint(job, 10, 64); err == nil {
			return ID{job, cluster}, true
		}
	}
	return ID{}, false
}

// Reused reports whether id is now that of another job than the array in dir, as when a cluster has been rebuilt.
func (c *Cluster) Reused(ctx context.Context, id ID, dir string) bool {
	out, _ := c.query(ctx, "squeue", id.where("--noheader", "--states=all", "--jobs="+id.Job, "--Format=stdout:4096")...) // no answer is no proof
	// Some releases print "CLUSTER: name" first.
	return strings.Contains(out, "/") && !strings.Contains(out, filepath.Base(dir))
}

func (id ID) where(args ...string) []string {
	if id.Cluster != "" {
		return append([]string{"--clusters=" + id.Cluster}, args...)
	}
	return args
}

// State is a task's, as squeue writes it. It is empty for a task that Slurm no
// longer lists: it ended a while ago, or was cancelled before it began.
type State string

// The states in which a task's script has ended by itself.
const (
	Completed State = "COMPLETED"
	Failed    State = "FAILED"
)

// Ended reports whether the task will not run any more.
func (s State) Ended() bool {
	return slices.Contains([]State{"", Completed, Failed, "BOOT_FAIL", "CANCELLED", "DEADLINE", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}, s)
}

// KillIn is the state that Slurm's notice in a task's output tells of, or empty if it has none.
func KillIn(output string) State {
	switch _, notice, _ := strings.Cut(output, "*** JOB "); {
	case !strings.Contains(notice, " CANCELLED AT "):
		return ""
	case strings.Contains(notice, "DUE TO TIME LIMIT"):
		return "TIMEOUT"
	default:
		return "CANCELLED"
	}
}

// States gives the state of each task of the array, by index.
func (c *Cluster) States(ctx context.Context, id ID) (map[int]State, error) {
	if id == (ID{}) {
		return nil, nil
	}
	out, err := c.query(ctx, "squeue", id.where("--noheader", "--array", "--states=all", "--jobs="+id.Job, "--format=%F %K %T")...)
	if err != nil && !strings.Contains(err.Error(), "Invalid job id") {
		return nil, err
	}
	states := map[int]State{}
	for row := range strings.Lines(out) {
		if fields := strings.Fields(row); len(fields) == 3 && fields[0] == id.Job {
			if index, err := strconv.Atoi(fields[1]); err == nil {
				states[index] = State(fields[2])
			}
		}
	}
	return states, nil
}

// Cancel ends every task of the array.
func (c *Cluster) Cancel(id ID) error { return c.cancel(id, id.Job) }

// CancelPending spares the tasks that have begun.
func (c *Cluster) CancelPending(id ID) error { return c.cancel(id, "--state=PENDING", id.Job) }

// CancelTask ends one task.
func (c *Cluster) CancelTask(id ID, index int) error {
	return c.cancel(id, fmt.Sprintf("%s_%d", id.Job, index))
}

func (c *Cluster) cancel(id ID, args ...string) error {
	if id == (ID{}) {
		return nil
	}
	_, err := c.query(context.Background(), "scancel", id.where(append([]string{"--quiet"}, args...)...)...)
	return err
}
