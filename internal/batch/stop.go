package batch

import (
	"context"
	"os"
	"syscall"
	"time"

	"vramrun/internal/mps"
	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

const (
	// echoTime is how long after one signal another is taken for the same, sent to the group as well.
	echoTime = time.Second
	// stopAllowance is what a line's vramrun may take beyond its grace.
	stopAllowance = 10 * time.Second
)

func (r *local) obey(sig syscall.Signal) {
	switch {
	case isWarning(sig):
		for _, a := range r.live {
			if a.began {
				a.signal(sig)
			}
		}
	case r.interrupted == 0:
		r.interrupted, r.stopAsked = sig, time.Now()
		var grace time.Duration
		for _, a := range r.live {
			a.dismiss()
			grace = max(grace, a.line.request.grace)
		}
		r.overdue = time.After(grace + stopAllowance)
		r.voice.Say("stopping %s, with %s of grace", voice.Count(len(r.progress.running), "running line"), units.Duration(grace))
	case time.Since(r.stopAsked) > echoTime:
		r.stopAll(0)
	}
}

// stopAll ends every descendant, such as what an ended line left on a GPU.
func (r *local) stopAll(grace time.Duration) {
	r.stop(grace, func(proc.Info) bool { return true })
}

// stopOrphans ends what is left of a job whose vramrun, and so whose booking, is gone.
func (r *local) stopOrphans(id string) {
	r.stop(0, func(member proc.Info) bool {
		owner, _, _ := proc.Getenv(member.PID, "VRAMRUN_JOB") // unreadable is not proven
		return owner == id
	})
}

func (r *local) stop(grace time.Duration, wanted func(proc.Info) bool) {
	survivors := proc.Stop(func() (ids []proc.ID) {
		for _, member := range r.tree.Members() {
			if wanted(member) {
				ids = append(ids, member.ID)
			}
		}
		return ids
	}, grace, r.detachClients)
	for _, id := range survivors {
		r.voice.Announce("warning: %s could not be killed", proc.Describe(id.PID))
	}
}

// detachClients runs in the loop, so nothing else reaps its helpers.
func (r *local) detachClients(ids []proc.ID) {
	if tool, err := mps.Locate(r.env, mps.Exec, r.options.DriverTimeout); err == nil {
		tool.Detach(context.Background(), ids, os.Getenv(mps.PipeVariable), r.voice)
	}
}
