package job

import (
	"context"
	"fmt"
	"sync"

	"vramrun/internal/proc"
	"vramrun/watch"
)

// stopper ends the job's whole tree, at most once.
type stopper struct {
	job  *job
	tree *proc.Tree

	mu     sync.Mutex
	reason watch.Kind
	done   chan struct{}
}

// stop returns at once, so that sampling goes on through the grace.
func (s *stopper) stop(reason watch.Kind) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done != nil {
		return
	}
	s.reason, s.done = reason, make(chan struct{})
	go func() {
		defer close(s.done)
		survivors := proc.Stop(s.members, s.job.options.Grace)
		for _, id := range survivors {
			s.job.voice.WarnOnce(fmt.Sprint("survivor ", id.PID), "%s could not be killed", proc.Describe(id.PID))
		}
	}()
}

// cause is the finding for which the job was stopped, or "".
func (s *stopper) cause() watch.Kind {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reason
}

// wait sees a stop through, so that no worker is left half-stopped. The end of ctx ends the grace.
func (s *stopper) wait(ctx context.Context) {
	s.mu.Lock()
	done := s.done
	s.mu.Unlock()
	if done == nil {
		return
	}
	select {
	case <-done:
	case <-ctx.Done():
		proc.Stop(s.members, 0)
	}
}

func (s *stopper) members() []proc.ID {
	var ids []proc.ID
	for _, member := range s.tree.Members() {
		ids = append(ids, member.ID)
	}
	return ids
}
