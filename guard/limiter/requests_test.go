package limiter

import (
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/simtest"
)

// answeringJob takes a sample for each request and no others, and counts them. The first takes this long.
func answeringJob(t *testing.T, first time.Duration, neighbour *atomic.Int64) (*job, *atomic.Int64) {
	config := tenGiB()
	config.SampleTimeout = time.Minute
	j := newJob(t, nil, "gpu context=1G overhead=0", config)
	var count atomic.Int64
	requests := j.Requests()
	go func() {
		for {
			select {
			case <-t.Context().Done():
				return
			case <-requests:
			}
			if count.Add(1) == 1 {
				time.Sleep(first)
			}
			j.BeginSample()
			j.Reconcile(gpu0, j.used()-neighbour.Load())
			j.Answer()
		}
	}()
	return j, &count
}

func TestARefusalInALoopSeldomAsksForASample(t *testing.T) {
	j, count := answeringJob(t, 0, new(atomic.Int64))
	j.run("alloc 1G repeat 2000 [ alloc-fails 8.5G alloc-fails 60G alloc 1G free ]")
	if n := count.Load(); n < 2 || n > 100 {
		t.Errorf("%d samples for 4000 refusals; want one for the context, and about one a second", n)
	}
}

func TestOnlyNeededSamplesOutlastTheAllowance(t *testing.T) {
	var neighbour atomic.Int64
	j, count := answeringJob(t, allowance/wastedPrice*3/2, &neighbour)
	j.BeginSample()
	j.Reconcile(gpu0, gib) // So that the first sample shows nothing new.
	cmd := j.gpujob("alloc 1G print ready await crowded alloc 1G touch asked await counted kind module alloc 7G kind plain alloc-fails 1")
	j.start(cmd)
	simtest.Await(t, "the allowance to be spent", func() bool { return j.file.optionalOK.Load() == 0 })

	neighbour.Store(20 * gib)
	j.machine.Set("gpu context=1G overhead=0\nprocess gpu=0 memory=20G kind=hidden")
	j.machine.Touch("crowded")
	j.machine.AwaitFile("asked")
	if n := count.Load(); n != 1 {
		t.Errorf("%d samples, want none for a neighbour's change", n-1)
	}
	j.machine.Touch("counted")
	must(t, cmd.Wait())
}

func TestNobodyWaitsForAVramrunThatHasDied(t *testing.T) {
	config := tenGiB()
	config.SampleTimeout = time.Hour
	j := newJob(t, nil, "gpu", config)
	must(t, unix.FcntlFlock(j.file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Start: ownerByte, Len: 1}))
	j.run("print-memory", "free=10240M total=10240M")
}
