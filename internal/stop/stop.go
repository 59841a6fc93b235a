// Package stop is the one way in which a job or a batch ends its processes of
// its own accord. It signals only descendants that are its own work, and has MPS
// let go of each before a signal that kills it.
package stop

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"vramrun/internal/mps"
	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// Stopper stops the processes that a Supervisor starts, and their descendants. It is safe for concurrent use.
type Stopper struct {
	// Tree is those processes.
	Tree *proc.Tree
	// BeforeSignal, if set, is called just before each TERM or KILL.
	BeforeSignal func()

	supervisor *launch.Supervisor
	env        launch.Env
	timeout    time.Duration
	voice      *voice.Voice
	holders    atomic.Value
}

// New is called before any of the processes is started. They will get env, and timeout bounds an MPS daemon's answers.
// A process for which any of spare says true is left out.
func New(supervisor *launch.Supervisor, env launch.Env, timeout time.Duration, v *voice.Voice, spare ...func(pid int) bool) *Stopper {
	s := &Stopper{supervisor: supervisor, env: env, timeout: timeout, voice: v}
	// An MPS daemon is left out, since other jobs may be its clients.
	s.Tree = proc.NewTree(func(info proc.Info) bool {
		return info.IsMPSDaemon() || slices.ContainsFunc(spare, func(is func(int) bool) bool { return is(info.PID) }) || s.isStrangersOrphan(info)
	})
	return s
}

// isStrangersOrphan recognises the orphan of a process that was our child from the start, as
// after `server & exec vramrun …`. Its environment is whole, and has nothing that a job is given.
func (s *Stopper) isStrangersOrphan(info proc.Info) bool {
	if !s.Tree.HadCompany() || info.Parent != os.Getpid() {
		return false
	}
	inherited := func(name string) bool {
		value, _, err := proc.Getenv(info.PID, name)
		return err == nil && value == os.Getenv(name)
	}
	_, whole, _ := proc.Getenv(info.PID, "PATH")
	return whole && inherited(proc.JobVariable) && inherited("CUDA_VISIBLE_DEVICES") && !s.supervisor.Started(info.PID)
}

// All chooses every process.
func All(proc.Info) bool { return true }

// NoteHolders says which processes the driver lists with memory, so that a stop can tell a trainer from its launcher.
func (s *Stopper) NoteHolders(pids []int) { s.holders.Store(pids) }

// Stop sends TERM to the chosen processes, trainers first, and KILL after grace or as soon as ctx ends. It returns
// when they are gone, or warns of those that outlast KILL. Parents are offered to chosen before their children.
func (s *Stopper) Stop(ctx context.Context, grace time.Duration, chosen func(proc.Info) bool) {
	holders, _ := s.holders.Load().([]int)
	stop := proc.Stop{Grace: grace, Holders: holders, BeforeDeath: s.detach, BeforeSignal: s.BeforeSignal, Targets: func() []proc.Info {
		return slices.DeleteFunc(s.Tree.Members(), func(member proc.Info) bool { return !chosen(member) })
	}}
	if began := time.Now(); grace > 0 {
		stop.Overdue = func(ids []proc.ID) {
			s.voice.Say("warning: %s was still running %s after TERM, and gets KILL; if it was saving, give it a longer --grace",
				Describe(ids), units.Duration(time.Since(began)))
		}
	}
	for _, id := range stop.Run(ctx) {
		s.voice.Announce("warning: %s could not be killed", proc.Describe(id.PID))
	}
}

// Describe names processes in a message.
func Describe(ids []proc.ID) string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = proc.Describe(id.PID)
	}
	return voice.List(names, 8)
}

// detach is also for processes that became MPS clients without --mps.
func (s *Stopper) detach(ids []proc.ID) {
	pipeDir := s.env.Get(mps.PipeVariable)
	if tool, err := mps.LocateFor(s.supervisor, s.env, s.timeout); err == nil {
		tool.Detach(context.Background(), ids, pipeDir, s.voice)
	} else if mps.Ambient(pipeDir) && slices.ContainsFunc(ids, func(id proc.ID) bool { return !proc.OffGPU(id.PID) }) {
		mps.WarnAttached(s.voice, fmt.Errorf("%s is not on PATH", mps.Program))
	}
}
