// Package stop is the one way in which a job or a batch ends its processes of
// its own accord. It signals only descendants that are its own work, and has MPS
// let go of each before a signal that kills it.
package stop

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"vramrun/internal/mps"
	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// Stopper stops the processes of a tree. It is safe for concurrent use.
type Stopper struct {
	// Tree is those processes.
	Tree *proc.Tree
	// BeforeSignal, if set, is called just before each TERM or KILL.
	BeforeSignal func()
	// Resumed is set if a lost watcher had begun the stop.
	Resumed bool

	supervisor *launch.Supervisor
	env        launch.Env
	timeout    time.Duration
	voice      *voice.Voice
	holders    atomic.Value
}

// New is for processes that have env. The timeout bounds an MPS daemon's answers.
func New(tree *proc.Tree, supervisor *launch.Supervisor, env launch.Env, timeout time.Duration, v *voice.Voice) *Stopper {
	return &Stopper{Tree: tree, supervisor: supervisor, env: env, timeout: timeout, voice: v}
}

// IsSpared is for a tree's exemptions. An MPS daemon may have other jobs for clients. And a vramrun's
// own processes end by themselves, once they have told of the end that a stop brings.
func IsSpared(info proc.Info) bool { return info.IsMPSDaemon() || info.IsVramruns() }

// All chooses every process.
func All(proc.Info) bool { return true }

// NoteHolders says which processes the driver lists with memory, so that a stop can tell a trainer from its launcher.
func (s *Stopper) NoteHolders(pids []int) { s.holders.Store(pids) }

// Holders returns those last noted.
func (s *Stopper) Holders() []int {
	pids, _ := s.holders.Load().([]int) // nil before the first
	return pids
}

// Stop sends TERM to the chosen processes, trainers first, and KILL after grace or as soon as ctx ends. It returns
// when they are gone, or warns of those that outlast KILL. Parents are offered to chosen before their children.
func (s *Stopper) Stop(ctx context.Context, grace time.Duration, chosen func(proc.Info) bool) {
	stop := proc.Stop{Grace: grace, Holders: s.Holders(), BeforeDeath: s.detach, BeforeSignal: s.BeforeSignal, Resumed: s.Resumed, Targets: func() []proc.Info {
		return slices.DeleteFunc(s.Tree.Own(), func(member proc.Info) bool { return !chosen(member) })
	}}
	if began := time.Now(); grace > 0 {
		stop.Overdue = func(ids []proc.ID) {
			s.voice.Say("warning: %s was still running %s after the stop began, and gets KILL; if it was saving, give it a longer --grace",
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
