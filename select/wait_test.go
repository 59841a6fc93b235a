package selector

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

const gpuSize = 80 * units.GiB

// fakeDriver has one GPU, on which only an outsider holds memory.
type fakeDriver struct {
	outsider, reads atomic.Int64
	lost            atomic.Bool
}

func (d *fakeDriver) Memory(context.Context, string) (gpu.Memory, error) {
	if d.reads.Add(1); d.lost.Load() {
		return gpu.Memory{}, errors.New("GPU is lost")
	}
	return gpu.Memory{Usable: gpuSize, Free: gpuSize - d.outsider.Load()}, nil
}

func (*fakeDriver) Mode(context.Context, string) (gpu.Mode, error)                 { return gpu.Shared, nil }
func (*fakeDriver) List(context.Context, string, gpu.Lists) ([]gpu.Process, error) { return nil, nil }
func (*fakeDriver) Utilization(context.Context, string) (int, error)               { return 0, nil }
func (*fakeDriver) Distance(context.Context, string, string) int                   { return 0 }
func (*fakeDriver) ProcessLoads(context.Context, string) (map[int]int, error)      { return nil, nil }
func (*fakeDriver) DrivesDisplay(context.Context, string) bool                     { return false }
func (*fakeDriver) Health(context.Context, gpu.Device) gpu.Health                  { return gpu.Health{} }
func (*fakeDriver) Costs() gpu.Costs                                               { return gpu.Costs{} }
func (*fakeDriver) IndicesReliable() bool                                          { return true }
func (*fakeDriver) IndexReliable(gpu.Device) bool                                  { return true }

// fakeClock moves only when the test ends one of the loop's sleeps.
type fakeClock struct {
	mu     sync.Mutex
	now    time.Time
	sleeps chan sleep
}

type sleep struct {
	until time.Time
	wake  chan time.Time
}

func (c *fakeClock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

func (c *fakeClock) After(d time.Duration) <-chan time.Time {
	s := sleep{c.Now().Add(d), make(chan time.Time, 1)}
	c.sleeps <- s
	return s.wake
}

// rig runs one request through the loop, with a real ledger. Other jobs are only entries in it.
type rig struct {
	host
	t      *testing.T
	gpu    fakeDriver
	time   fakeClock
	log    string
	id     string
	cancel context.CancelFunc
	others []string

	asleep  sleep
	done    chan struct{}
	booking *Booking
	err     error
}

func newRig(t *testing.T) *rig {
	dir := t.TempDir()
	r := &rig{t: t, log: filepath.Join(dir, "stderr"), id: ledger.NewID(), done: make(chan struct{})}
	log, err := os.Create(r.log)
	if err != nil {
		t.Fatal(err)
	}
	r.time.now, r.time.sleeps = time.Now(), make(chan sleep)
	r.host = host{
		driver: &r.gpu, devices: []gpu.Device{{UUID: "GPU-0", Name: "fake"}}, clock: &r.time,
		ledger: ledger.At(filepath.Join(dir, "ledger")), voice: voice.New(log, voice.Normal),
	}
	return r
}

// start asks for 60 GiB, and returns when the request has ended or first sleeps.
func (r *rig) start(request Request) {
	request.ID, request.Count, request.Mem = r.id, 1, units.Size{Bytes: 60 * units.GiB}
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(r.t.Context())
	go func() {
		defer close(r.done)
		r.booking, r.err = r.acquire(ctx, request)
	}()
	r.t.Cleanup(func() {
		if r.awaitEnd(); r.booking != nil {
			r.booking.Release(nil)
		}
	})
	r.awaitSleep()
}

// awaitSleep returns false if the request has ended instead.
func (r *rig) awaitSleep() bool {
	select {
	case r.asleep = <-r.time.sleeps:
		return true
	case <-r.done:
		return false
	case <-time.After(time.Minute):
		r.t.Fatal("the loop neither sleeps nor ends")
		return false
	}
}

// awaitEnd leaves the clock as it is, so only an event can end the request.
func (r *rig) awaitEnd() {
	for r.awaitSleep() {
		continue
	}
}

// pass lets at least this much time go by, and reports whether the request still waits.
func (r *rig) pass(d time.Duration) bool {
	for end := r.time.Now().Add(d); r.time.Now().Before(end); {
		r.time.mu.Lock()
		r.time.now = r.asleep.until
		r.time.mu.Unlock()
		for _, id := range r.others {
			_ = os.Chtimes(filepath.Join(r.ledger.Dir(), id+".job"), r.asleep.until, r.asleep.until) // the test may have ended it
		}
		select {
		case r.asleep.wake <- r.asleep.until:
		default: // the request has ended
		}
		if !r.awaitSleep() {
			return false
		}
	}
	return true
}

func (r *rig) expectWait(d time.Duration) {
	r.t.Helper()
	if !r.pass(d) {
		r.t.Fatalf("it ended with %+v, %v", r.booking, r.err)
	}
}

func (r *rig) expectBookingWithin(d time.Duration) {
	r.t.Helper()
	if r.pass(d) || r.err != nil || r.entry().State != ledger.Running {
		r.t.Fatalf("no booking in %v: %+v", d, r.entry())
	}
}

func (r *rig) entry() ledger.Entry {
	entry, _ := r.ledger.Peek(r.id)
	return entry
}

// other adds a job that came earlier. It gives a heartbeat whenever the clock moves.
func (r *rig) other(record ledger.Record) *ledger.Ticket {
	id := ledger.NewID()
	record.Name, record.Count, record.Namespace = "other", 1, proc.Namespace()
	record.Arrived = r.time.Now().Add(-time.Minute)
	record.Started, record.Progress = record.Arrived, record.Arrived
	ticket, err := r.ledger.Join(id, record)
	if err != nil {
		r.t.Fatal(err)
	}
	r.others = append(r.others, id)
	r.t.Cleanup(func() { ticket.Release(nil) })
	return ticket
}

var sixtyGiB = []ledger.Share{{UUID: "GPU-0", Bytes: 60 * units.GiB, Usable: gpuSize}}

func (r *rig) runningJob() *ledger.Ticket {
	return r.other(ledger.Record{State: ledger.Running, Booked: sixtyGiB})
}

func (r *rig) expectSaid(text string, times int) {
	r.t.Helper()
	r.voice.Flush()
	if said, err := os.ReadFile(r.log); err != nil || strings.Count(string(said), text) != times {
		r.t.Errorf("want %q %d times in\n%s%v", text, times, said, err)
	}
}

func TestARequestThatFitsNeverQueues(t *testing.T) {
	r := newRig(t)
	r.start(Request{Wait: Forever, OnQueued: func() { t.Error("it queued") }})
	r.expectBookingWithin(time.Nanosecond)
	if b := r.booking; b.Queued || len(b.Shares) != 1 || b.Shares[0].Booked != 60*units.GiB {
		t.Errorf("got %+v", b)
	}
	r.expectSaid("waiting", 0)
}

func TestAWaiterPollsUntilAnOutsiderLeaves(t *testing.T) {
	r := newRig(t)
	r.gpu.outsider.Store(40 * units.GiB)
	queued := 0
	r.start(Request{Wait: Forever, OnQueued: func() { queued++ }})
	r.expectWait(90 * time.Second)
	if entry := r.entry(); queued != 1 || entry.State != ledger.Waiting || !entry.Blocked {
		t.Errorf("queued %d times, as %+v", queued, entry)
	}
	r.gpu.outsider.Store(0)
	r.expectBookingWithin(maxPollInterval)
	r.expectSaid("the most room is 40 GiB on GPU 0; 1st in the queue", 2)
}

func TestAWaitTimesOut(t *testing.T) {
	r := newRig(t)
	r.runningJob()
	r.start(Request{Wait: 10 * time.Second})
	r.expectWait(9 * time.Second)
	if r.pass(time.Second) || !errors.Is(r.err, ErrWaitOver) || !strings.Contains(r.err.Error(), "(10s)") || r.entry().Live {
		t.Errorf("got %v, and left %+v", r.err, r.entry())
	}
}

func TestACancelledWaiterLeavesTheQueue(t *testing.T) {
	r := newRig(t)
	r.runningJob()
	r.start(Request{Wait: Forever})
	r.cancel()
	if r.awaitEnd(); !errors.Is(r.err, context.Canceled) || r.entry().Live {
		t.Errorf("got %v, and left %+v", r.err, r.entry())
	}
}

func TestAJobsEndWakesTheWaiterAtOnce(t *testing.T) {
	r := newRig(t)
	job := r.runningJob()
	r.start(Request{Wait: Forever})
	job.Release(nil)
	if r.awaitEnd(); r.err != nil || !r.booking.Queued {
		t.Errorf("got %+v, %v", r.booking, r.err)
	}
}

// pollersAhead adds waiters that poll for the request, and want a GPU that it doesn't.
func (r *rig) pollersAhead(count int) {
	for range count {
		r.other(ledger.Record{State: ledger.Waiting, View: r.view(), Candidates: []ledger.Share{{UUID: "GPU-elsewhere", Bytes: 1, Usable: 1}}})
	}
}

func TestAWaiterBehindThePollersSleepsUntilItIsRung(t *testing.T) {
	r := newRig(t)
	r.pollersAhead(2)
	job := r.runningJob()
	r.start(Request{Wait: Forever})
	reads := r.gpu.reads.Load()
	job.Release(nil)
	if r.expectWait(30 * time.Second); r.gpu.reads.Load() != reads {
		t.Error("it asked the driver")
	}
	r.ledger.Ring(r.id)
	if r.awaitEnd(); r.err != nil {
		t.Error(r.err)
	}
}

// cohort adds waiters that ask for these GiB of the same GPU.
func (r *rig) cohort(gib ...int64) (tickets []*ledger.Ticket) {
	for _, size := range gib {
		tickets = append(tickets, r.other(ledger.Record{
			State: ledger.Waiting, View: r.view(), Candidates: []ledger.Share{{UUID: "GPU-0", Bytes: size * units.GiB, Usable: gpuSize}},
		}))
		r.time.now = r.time.now.Add(time.Millisecond)
	}
	return tickets
}

func TestAWaiterAtTheBackOfACohortSeldomLooks(t *testing.T) {
	r := newRig(t)
	job := r.runningJob()
	ahead := r.cohort(slices.Repeat([]int64{60}, 67)...)
	r.start(Request{Wait: Forever})
	reads := r.gpu.reads.Load()
	if r.expectWait(5 * time.Minute); r.gpu.reads.Load() != reads+2 || !r.entry().FarBack {
		t.Errorf("%d looks in 5 minutes, as %+v", r.gpu.reads.Load()-reads, r.entry())
	}
	r.expectSaid("68th in the queue", 3)
	for _, ticket := range append(ahead, job) {
		ticket.Release(nil)
	}
	r.expectBookingWithin(farBackHeartbeat) // although nobody rings
}

func TestAnExpiryAndItsEndAreEachSaidOnce(t *testing.T) {
	r := newRig(t)
	r.pollersAhead(2)
	r.runningJob()
	small := r.other(ledger.Record{State: ledger.Running, Booked: []ledger.Share{{UUID: "GPU-0", Bytes: units.GiB}}})
	r.start(Request{Wait: Forever})
	r.expectWait(35 * time.Minute)
	ended := r.time.Now()
	small.Release(nil)
	r.expectWait(3 * time.Minute)
	r.expectSaid("has ended in 30m", 1)
	r.expectSaid("kept for it again", 1)
	if entry := r.entry(); entry.Progress.Before(ended) || len(entry.Blockers) != 1 {
		t.Errorf("it published %+v", entry)
	}
}

func TestAWaiterGivesJobsTimeToRebuildADeletedLedger(t *testing.T) {
	r := newRig(t)
	job := r.runningJob()
	r.start(Request{Wait: Forever})
	if err := os.Rename(r.ledger.Dir(), r.ledger.Dir()+".deleted"); err != nil {
		t.Fatal(err)
	}
	if r.expectWait(time.Second); r.entry().State != ledger.Waiting {
		t.Fatalf("its entry is %+v", r.entry())
	}
	if rebuilt, err := job.Refresh(); !rebuilt || err != nil {
		t.Fatal(rebuilt, err)
	}
	r.expectWait(2 * rebuildPause)
	job.Release(nil)
	if r.awaitEnd(); r.err != nil {
		t.Error(r.err)
	}
}

func TestALostGPUEndsTheWait(t *testing.T) {
	r := newRig(t)
	r.runningJob()
	r.start(Request{Wait: Forever})
	r.gpu.lost.Store(true)
	r.expectWait(lostTimeout - time.Second)
	if r.pass(3*time.Second) || !strings.Contains(fmt.Sprint(r.err), "too few of the allowed GPUs still work: GPU 0: GPU is lost") {
		t.Errorf("got %v", r.err)
	}
	r.expectSaid("warning: GPU 0: GPU is lost", 1)
}

const serverTaken = "waiting for the MPS server, which serves one user at a time and has bob's programs"

// takenServer says that bob has the server, until asked this many times.
func takenServer(times int, then error) (request Request, asked *atomic.Int64) {
	asked = new(atomic.Int64)
	return Request{Wait: Forever, MPS: ledger.MPS{Daemon: "daemon"}, ServerUser: func(context.Context) (string, error) {
		if asked.Add(1) <= int64(times) {
			return "bob", nil
		}
		return "", then
	}}, asked
}

func TestAWaiterForTheMPSServerIsInTheQueue(t *testing.T) {
	r := newRig(t)
	request, asked := takenServer(101, nil)
	queued := false
	request.OnQueued = func() { queued = true }
	r.start(request)
	if r.expectWait(100 * time.Second); !queued || !r.entry().ServerTaken || asked.Load() != 101 {
		t.Errorf("queued %v, asked %d times, as %+v", queued, asked.Load(), r.entry())
	}
	r.expectBookingWithin(serverInterval)
	r.expectSaid(serverTaken, 1)
}

func TestAWaiterForTheMPSServerGoesOnToWaitForMemory(t *testing.T) {
	r := newRig(t)
	r.runningJob()
	request, asked := takenServer(2, nil)
	r.start(request)
	if r.expectWait(10 * time.Second); r.entry().ServerTaken || r.entry().Blocked || asked.Load() != 3 {
		t.Errorf("asked %d times, as %+v", asked.Load(), r.entry())
	}
	r.expectSaid("waiting for 60 GiB", 1)
}

func TestAWaitForTheMPSServerCanFail(t *testing.T) {
	t.Run("time-out", func(t *testing.T) {
		r := newRig(t)
		request, _ := takenServer(100, nil)
		if _, err := r.preview(t.Context(), Request{Count: 1, ServerUser: request.ServerUser}); !errors.Is(err, ErrWaitOver) || !strings.Contains(err.Error(), serverTaken) {
			t.Errorf("a preview gives %v", err)
		}
		request.Wait = 5 * time.Second
		if r.start(request); r.pass(request.Wait) || !errors.Is(r.err, ErrWaitOver) || !strings.Contains(r.err.Error(), serverTaken) {
			t.Errorf("got %v", r.err)
		}
	})
	t.Run("error", func(t *testing.T) {
		r, gone := newRig(t), errors.New("the daemon has gone")
		request, _ := takenServer(2, gone)
		if r.start(request); r.pass(time.Minute) || !errors.Is(r.err, gone) || r.entry().Live {
			t.Errorf("got %v, and left %+v", r.err, r.entry())
		}
	})
}
