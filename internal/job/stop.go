package job

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"vramrun/internal/mps"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/watch"
)

// stopper ends the job's whole tree, at most once.
type stopper struct {
	job  *job
	tree *proc.Tree

	mu     sync.Mutex
	reason stopCause
	done   <-chan struct{}
}

// stopCause is why a job was stopped. It is zero if it was not.
type stopCause struct {
	kind    watch.Kind
	outcome report.Outcome
}

// stop returns at once, so that sampling goes on through the grace.
func (s *stopper) stop(kind watch.Kind, outcome report.Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done == nil {
		s.reason, s.done = stopCause{kind, outcome}, s.begin(s.members)
	}
}

// begin is the one way in which a job signals its processes of its own accord.
func (s *stopper) begin(targets func() []proc.ID) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, id := range proc.Stop(targets, s.job.options.Grace, s.job.detachClients) {
			s.job.voice.WarnOnce(fmt.Sprint("survivor ", id.PID), "%s could not be killed", proc.Describe(id.PID))
		}
	}()
	return done
}

func (s *stopper) cause() stopCause {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reason
}

// wait sees a stop through, if there was one.
func (s *stopper) wait(ctx context.Context) {
	s.mu.Lock()
	done := s.done
	s.mu.Unlock()
	if done != nil {
		s.see(ctx, done, s.members)
	}
}

// see leaves no worker half-stopped. The end of ctx ends the grace.
func (s *stopper) see(ctx context.Context, done <-chan struct{}, targets func() []proc.ID) {
	select {
	case <-done:
	case <-ctx.Done():
		proc.Stop(targets, 0, s.job.detachClients)
	}
}

func (s *stopper) members() []proc.ID {
	var ids []proc.ID
	for _, member := range s.tree.Members() {
		ids = append(ids, member.ID)
	}
	return ids
}

// detachClients is also for a job that became an MPS client without --mps.
func (j *job) detachClients(ids []proc.ID) {
	pipeDir := j.inheritedPipeDir()
	if j.mps.daemon != nil {
		pipeDir = j.mps.daemon.PipeDir
	}
	if tool, err := j.mpsTool(); err == nil {
		tool.Detach(context.Background(), ids, pipeDir, j.voice)
	} else if mps.Ambient(pipeDir) && slices.ContainsFunc(ids, func(id proc.ID) bool { return !proc.OffGPU(id.PID) }) {
		mps.WarnAttached(j.voice, fmt.Errorf("%s is not on PATH", mps.Program))
	}
}
