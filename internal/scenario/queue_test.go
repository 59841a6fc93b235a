package scenario

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/simtest"
	"vramrun/internal/voice"
)

func TestABigRequestIsNotStarvedByAStream(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	var jobs []*background
	small := func(name string) {
		jobs = append(jobs, begin(t, m.Command("vramrun", "-m", "10G", "gpujob", "alloc", "9G", "append", "order", name, "await", name+".go")))
	}
	const ahead = 7
	for i := range ahead {
		small(fmt.Sprint("early", i))
	}
	simtest.Await(t, "the GPU to fill", func() bool { return len(linesOf(m, "order")) == ahead })
	big := begin(t, m.Command("vramrun", "-m", "70G", "gpujob", "alloc", "69G", "append", "order", "big"))
	awaitWaiters(t, m, 1)

	// For each that ends, two more arrive, and none of those ends before the big one has.
	for i := range ahead {
		small(fmt.Sprint("late", 2*i))
		small(fmt.Sprint("late", 2*i+1))
		awaitWaiters(t, m, 3+2*i)
		m.Touch(fmt.Sprint("early", i, ".go"))
		jobs[i].mustSucceed(t)
	}
	big.mustSucceed(t)
	for i := range 2 * ahead {
		m.Touch(fmt.Sprint("late", i, ".go"))
	}
	for _, job := range jobs[ahead:] {
		job.mustSucceed(t)
	}
	if order := linesOf(m, "order"); slices.Index(order, "big") != ahead || m.OOMs() > 0 {
		t.Errorf("%d allocations failed, and the order is %v", m.OOMs(), order)
	}
}

// Each victim is hit a little later in its life than the one before: as it starts, claims, waits or runs.
func TestAProcessStoppedOrKilledAtAnyInstantHangsNobody(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		m := simtest.New(t, "gpu")
		// A stopped job keeps a booking that it has made, so those leave room. A killed one must free the card.
		size := map[syscall.Signal]string{syscall.SIGSTOP: "1G", syscall.SIGKILL: "70G"}[signal]
		began := time.Now()
		begin(t, m.Command("vramrun", "-m", "1G", "true")).mustSucceed(t)
		lifetime, random := time.Since(began), rand.New(rand.NewPCG(3, 4))

		var victims []*background
		for range 30 {
			victim := begin(t, m.Command("vramrun", "-m", size, "gpujob", "await", "go"))
			time.Sleep(time.Duration(random.Int64N(int64(lifetime)))) // chooses the instant; nothing waits on it
			if err := victim.Process.Signal(signal); err != nil {
				t.Fatal(err)
			}
			victims = append(victims, victim)
			begin(t, m.Command("vramrun", "-m", "40G", "-w", "1m", "true")).mustSucceed(t)
		}
		m.Touch("go")
		for _, victim := range victims {
			if signal == syscall.SIGKILL {
				_ = victim.Wait()
			} else if err := victim.Process.Signal(syscall.SIGCONT); err == nil {
				victim.mustSucceed(t)
			}
		}
	}
}

// forge publishes an entry as another process would, and returns its file.
func forge(t *testing.T, m *simtest.Machine, record ledger.Record) string {
	t.Helper()
	id := ledger.NewID()
	ticket, err := ledger.At(m.LedgerDir).Join(id, record)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ticket.Release(nil) })
	return filepath.Join(m.LedgerDir, id+".job")
}

var wholeGPU0 = []ledger.Share{{UUID: "GPU-00000000-aaaa-bbbb-cccc-000000000000", Bytes: 79 << 30, Usable: 79 << 30}}

func expectStatus(t *testing.T, m *simtest.Machine, want int, args ...string) {
	t.Helper()
	cmd := m.Command("vramrun", args...)
	if output, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != want {
		t.Errorf("vramrun %v: status %d, want %d\n%s", args, cmd.ProcessState.ExitCode(), want, output)
	}
}

func TestAnUnfinishedClaimOrSilentWaiterExpires(t *testing.T) {
	t.Parallel()
	for _, record := range []ledger.Record{
		{State: ledger.Claiming, Booked: wholeGPU0},
		{State: ledger.Waiting, Candidates: wholeGPU0, Arrived: time.Now(), Progress: time.Now()},
	} {
		m := simtest.New(t, "gpu")
		path := forge(t, m, record)
		touch := func(when time.Time) {
			if err := os.Chtimes(path, when, when); err != nil {
				t.Fatal(err)
			}
		}
		// A heartbeat from the future was given before the clock was put back.
		for age, status := range map[time.Duration]int{-2 * time.Second: 75, time.Minute: 0, -time.Hour: 0} {
			touch(time.Now().Add(-age))
			expectStatus(t, m, status, "-m", "10G", "-w", "0", "true")
		}
	}
}

func TestAnExpiredReservationLetsOthersPass(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	notebook := begin(t, m.Command("vramrun", "-m", "10G", "gpujob", "touch", "up", "await", "go"))
	m.AwaitFile("up")
	path := forge(t, m, ledger.Record{State: ledger.Waiting, Candidates: wholeGPU0, Arrived: time.Now(), Progress: time.Now().Add(-31 * time.Minute)})
	if err := os.Chtimes(path, time.Now(), time.Now().Add(5*time.Second)); err != nil { // not silent for as long as can be
		t.Fatal(err)
	}
	expectStatus(t, m, 0, "-m", "10G", "-w", "0", "true")
	if output := begin(t, m.Command("vramrun", "--status")).mustSucceed(t); !strings.Contains(output, "so others may pass") {
		t.Errorf("--status says\n%s", output)
	}
	m.Touch("go")
	notebook.mustSucceed(t)
}

// A cohort's front is all that most readers see of it, and there is room for more than that at once.
func TestALongLineKeepsItsPlaceAndLeavesItsGaps(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	holder := begin(t, m.Command("vramrun", "-m", "74G", "gpujob", "touch", "up", "await", "go"))
	m.AwaitFile("up")
	var jobs []*background
	queue := func(size, name string) {
		jobs = append(jobs, begin(t, m.Command("vramrun", "-m", size, "gpujob", "append", "order", name, "await", "end")))
		jobs[len(jobs)-1].awaitOutput(t, fmt.Sprint(voice.Ordinal(len(jobs)), " in the queue"))
	}
	for range 13 {
		queue("6G", "line")
	}
	queue("20G", "later")
	begin(t, m.Command("vramrun", "-m", "4G", "-w", "1m", "true")).mustSucceed(t)

	m.Touch("go")
	holder.mustSucceed(t)
	simtest.Await(t, "the line to start", func() bool { return len(linesOf(m, "order")) >= 13 || slices.Contains(linesOf(m, "order"), "later") })
	if order := linesOf(m, "order"); slices.Contains(order, "later") {
		t.Errorf("the order is %v", order)
	}
	m.Touch("end")
	for _, job := range jobs {
		job.mustSucceed(t)
	}
}

func TestWaitersFarBackKeepTheirOrder(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	jobs := []*background{begin(t, m.Command("vramrun", "gpujob", "touch", "up", "await", "go"))}
	m.AwaitFile("up")
	var want []string
	for i := range 18 {
		want = append(want, fmt.Sprint(i))
		jobs = append(jobs, begin(t, m.Command("vramrun", "gpujob", "append", "order", want[i])))
		awaitWaiters(t, m, i+1)
	}
	simtest.Await(t, "the last to know that it is distant", func() bool {
		entries, _ := ledger.At(m.LedgerDir).Scan()
		return len(entries) == len(jobs) && entries[len(entries)-1].FarBack
	})
	m.Touch("go")
	for _, job := range jobs {
		job.mustSucceed(t)
	}
	if got := linesOf(m, "order"); !slices.Equal(got, want) {
		t.Errorf("the order is %v", got)
	}
}

// As after Ctrl-Z on a script that started them all.
func TestManyStoppedWaitersHoldNobodyUp(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	holder := begin(t, m.Command("vramrun", "-m", "10G", "gpujob", "touch", "up", "await", "go"))
	m.AwaitFile("up")
	var waiters []*background
	for range 24 {
		waiters = append(waiters, begin(t, m.Command("vramrun", "true")))
	}
	awaitWaiters(t, m, len(waiters))
	expectStatus(t, m, 75, "-m", "10G", "-w", "0", "true")
	for _, waiter := range waiters {
		_ = waiter.Process.Signal(syscall.SIGSTOP) // the wait shows a failure
		simtest.Await(t, "a waiter to stop", func() bool {
			info, err := proc.Stat(waiter.Process.Pid)
			return err == nil && info.Stopped()
		})
	}
	expectStatus(t, m, 0, "-m", "10G", "-w", "0", "true")
	m.Touch("go")
	holder.mustSucceed(t)
	for _, waiter := range waiters {
		_ = waiter.Process.Signal(syscall.SIGCONT)
	}
	for _, waiter := range waiters {
		waiter.mustSucceed(t)
	}
}
