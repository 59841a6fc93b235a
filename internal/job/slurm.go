package job

import (
	"os"
	"syscall"
	"time"

	"vramrun/launch"
)

// slurmSweep is how long Slurm may take to signal all of a job's processes.
const slurmSweep = 250 * time.Millisecond

// StoppedBySlurm is for a command that has just exited with 0. Slurm may signal children before their
// parents, so under Slurm it waits a moment for our own copy of a signal that stopped the command.
func StoppedBySlurm(signals <-chan syscall.Signal) bool {
	if os.Getenv("SLURM_JOB_ID") == "" {
		return false
	}
	for over := time.After(slurmSweep); ; {
		select {
		case sig := <-signals:
			if launch.AsksToStop(sig) {
				return true
			}
		case <-over:
			return false
		}
	}
}
