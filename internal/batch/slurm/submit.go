package slurm

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"vramrun/launch"
)

// The files in an array's directory. Each task's output from Slurm itself is INDEX.out.
const (
	scriptName   = "script"
	ReceiptName  = "id"
	OutputSuffix = ".out"
)

// Array is tasks to submit together.
type Array struct {
	// Dir is an absolute path that the nodes can write to.
	Dir  string
	Name string
	// GPUs is for each task, unless an SBATCH_ variable says otherwise.
	GPUs int
	// Minutes is each task's time limit, whatever SBATCH_TIMELIMIT says. 0 leaves it to that, or to Slurm.
	Minutes int
	// Throttle is how many may run at once, or 0 for any number.
	Throttle int
	// Prelude is shell that each task runs before its own, which is in Tasks.
	Prelude string
	Tasks   []string
}

// Submit hands the array to sbatch. That writes its receipt straight to a file,
// and holds lock meanwhile, so the array can be found even if this process is killed.
func (c *Cluster) Submit(ctx context.Context, array Array, lock *os.File) (ID, error) {
	script, receipt := filepath.Join(array.Dir, scriptName), filepath.Join(array.Dir, ReceiptName)
	if err := os.WriteFile(script, []byte(c.script(array)), 0o600); err != nil {
		return ID{}, err
	}
	out, err := os.Create(receipt)
	if err != nil {
		return ID{}, err
	}
	defer out.Close()
	indices := fmt.Sprintf("0-%d", len(array.Tasks)-1)
	if array.Throttle > 0 {
		indices += fmt.Sprint("%", array.Throttle)
	}
	output := strings.ReplaceAll(array.Dir, "%", "%%") + "/%a" + OutputSuffix
	args := []string{"--parsable", "--array=" + indices, "--output=" + output, "--error=" + output, "--open-mode=append"}
	if array.Minutes > 0 {
		args = append(args, fmt.Sprint("--time=", array.Minutes))
	}
	complaint, err := launch.MemoryFile("") // empty, it also does for stdin
	if err != nil {
		return ID{}, err
	}
	defer complaint.Close()
	sbatch, err := c.Supervisor.StartDetached(c.command("sbatch", append(args, script)...), int(complaint.Fd()), int(out.Fd()), int(complaint.Fd()), int(lock.Fd()))
	if err != nil {
		return ID{}, err
	}
	defer context.AfterFunc(ctx, func() { sbatch.Signal(syscall.SIGKILL) })()
	status := sbatch.Status()
	if id, submitted := ReadID(receipt); submitted {
		return id, nil
	}
	if status.Code == 0 {
		return ID{}, fmt.Errorf("sbatch gave no job id in %s", receipt)
	}
	said, _ := io.ReadAll(io.NewSectionReader(complaint, 0, math.MaxInt64)) // or its status has to do
	return ID{}, failure("sbatch", string(said), fmt.Errorf("exit status %d", status.Code))
}

// script holds our defaults as directives, since an SBATCH_ variable wins over those but not over a flag.
// It asks for no CPUs or RAM, so a task gets the cluster's defaults unless SBATCH_CPUS_PER_GPU or SBATCH_MEM_PER_NODE is set.
func (c *Cluster) script(array Array) string {
	var text strings.Builder
	name := strings.Map(func(r rune) rune {
		if r <= ' ' || strings.ContainsRune(`"'#\`, r) {
			return '_'
		}
		return r
	}, array.Name)
	fmt.Fprintf(&text, "#!/bin/sh\n#SBATCH --job-name=%s\n", name)
	if !GPUsChosen(c.env) {
		fmt.Fprintf(&text, "#SBATCH --gres=gpu:%d\n", array.GPUs)
	}
	fmt.Fprintf(&text, "#SBATCH --nodes=1\n%s\ncase $SLURM_ARRAY_TASK_ID in\n", array.Prelude)
	for index, task := range array.Tasks {
		fmt.Fprintf(&text, "%d) %s ;;\n", index, task)
	}
	return text.String() + "esac\n"
}

// GPUsChosen reports whether a variable tells sbatch which GPUs to ask for.
//
// sbatch refuses SBATCH_GPUS_PER_SOCKET without --sockets-per-node, which has no variable, so it
// is of use only where a site's wrapper adds that. Slurm 22.05 doesn't read SBATCH_TRES_PER_TASK.
func GPUsChosen(env launch.Env) bool {
	variables := []string{"SBATCH_GRES", "SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_SOCKET", "SBATCH_GPUS_PER_TASK"}
	return slices.ContainsFunc(variables, func(variable string) bool { return env.Get(variable) != "" }) ||
		strings.Contains(env.Get("SBATCH_TRES_PER_TASK"), "gres") // it may ask only for CPUs or licences
}
