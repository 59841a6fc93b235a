package job

import (
	"os"

	"vramrun/internal/proc"
)

// newTree is called before the command starts. An MPS daemon is left out, since other jobs may be its clients.
func (j *job) newTree() *proc.Tree {
	var tree *proc.Tree
	tree = proc.NewTree(func(info proc.Info) bool { return info.IsMPSDaemon() || tree.HadCompany() && j.isStray(info) })
	return tree
}

// isStray recognises the orphan of a process that was our child before the job, as
// after `server & exec vramrun …`: its environment is whole, and was never the job's.
func (j *job) isStray(info proc.Info) bool {
	if info.Parent != os.Getpid() || info.PID == j.process.PID {
		return false
	}
	inherited := func(name string) bool {
		value, _, err := proc.Getenv(info.PID, name)
		return err == nil && value == os.Getenv(name)
	}
	_, whole, _ := proc.Getenv(info.PID, "PATH")
	return whole && inherited(jobVariable) && inherited(visibleVariable)
}
