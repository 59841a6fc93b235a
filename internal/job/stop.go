package job

import (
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
		survivors := proc.Stop(func() []proc.ID { return memberIDs(s.tree) }, s.job.options.Grace)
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

// wait sees a stop through, so that no worker is left half-stopped. The grace bounds it.
func (s *stopper) wait() {
	s.mu.Lock()
	done := s.done
	s.mu.Unlock()
	if done != nil {
		<-done
	}
}
