package scenario

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"vramrun/internal/ledger"
	"vramrun/internal/simtest"
)

var users = []uint32{61001, 61002, 61003}

// as prepares a command for another user, with the strictest umask.
func as(t *testing.T, m *simtest.Machine, uid uint32, words ...string) *exec.Cmd {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("switching users needs root")
	}
	cmd := m.Command("sh", append([]string{"-c", `umask 077; exec "$@"`, "sh"}, words...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return cmd
}

// shareFile makes a file that every user can append to.
func shareFile(t *testing.T, m *simtest.Machine, name string) {
	t.Helper()
	m.Touch(name)
	if err := os.Chmod(m.Path(name), 0o666); err != nil {
		t.Fatal(err)
	}
}

func awaitWaiters(t *testing.T, m *simtest.Machine, count int) {
	t.Helper()
	simtest.Await(t, fmt.Sprint(count, " waiters"), func() bool { return countIn(m.LedgerDir, ledger.Waiting) == count })
}

func TestUsersTakeTurns(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	shareFile(t, m, "order")
	jobs := []*background{begin(t, as(t, m, users[0], "vramrun", "gpujob", "touch", "up", "await", "go"))}
	m.AwaitFile("up")
	for i, name := range []string{"a1", "a2", "a3", "b1", "b2", "c1"} {
		jobs = append(jobs, begin(t, as(t, m, users[name[0]-'a'], "vramrun", "gpujob", "append", "order", name)))
		awaitWaiters(t, m, i+1)
	}
	m.Touch("go")
	for _, job := range jobs {
		job.mustSucceed(t)
	}
	if got, want := strings.Join(linesOf(m, "order"), " "), "a1 b1 c1 a2 b2 a3"; got != want {
		t.Errorf("the order is %s, want %s", got, want)
	}
}

func TestAnotherUsersLinkIsNotTheLedger(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	begin(t, as(t, m, users[0], "ln", "-s", m.Dir, m.LedgerDir)).mustSucceed(t)
	output, _ := as(t, m, users[1], "vramrun", "true").CombinedOutput()
	if !strings.Contains(string(output), "another user's symbolic link") {
		t.Errorf("got %s", output)
	}
}

func TestACrowdWithRandomKills(t *testing.T) {
	m := simtest.New(t, "gpu\ngpu\ngpu\ngpu memory=24G")
	shareFile(t, m, "ran")
	random := rand.New(rand.NewPCG(1, 2))
	const crowd = 200
	jobs := make([]*background, crowd)
	for i := range jobs {
		size, count := []int{2, 5, 10, 20, 40, 70}[random.IntN(6)], 1+random.IntN(10)/9
		jobs[i] = begin(t, as(t, m, users[i%len(users)], "vramrun", "-m", fmt.Sprint(size, "G"), "-n", fmt.Sprint(count),
			"gpujob", "await", "go", "sleep", fmt.Sprint(random.IntN(30), "ms"), "alloc", fmt.Sprint(size*1024-300, "M"),
			"append", "ran", fmt.Sprint(i), "sleep", "20ms"))
	}
	m.Touch("go")

	// Kills are spread over the run, and take whatever is at that moment starting, waiting or running.
	victims := map[int]bool{}
	for len(victims) < crowd/10 {
		simtest.Await(t, "progress", func() bool { return len(linesOf(m, "ran")) >= 7*len(victims) })
		ran := linesOf(m, "ran")
		victim := random.IntN(crowd)
		if len(victims)%2 == 1 {
			entries, _ := ledger.At(m.LedgerDir).Scan()
			if at := slices.IndexFunc(entries, func(e ledger.Entry) bool { return e.Live && e.State == ledger.Running }); at >= 0 {
				victim = slices.IndexFunc(jobs, func(job *background) bool { return job.Process.Pid == entries[at].PID })
			}
		} else if slices.Contains(ran, fmt.Sprint(victim)) && len(ran) < crowd-len(victims) {
			continue
		}
		victims[victim] = true
		_ = jobs[victim].Process.Kill() // it may have just ended
	}

	for i, job := range jobs {
		if victims[i] {
			_ = job.Wait()
		} else {
			job.mustSucceed(t)
		}
	}
	ran := linesOf(m, "ran")
	for i := range jobs {
		if times := len(slices.DeleteFunc(slices.Clone(ran), func(id string) bool { return id != fmt.Sprint(i) })); times > 1 || times == 0 && !victims[i] {
			t.Errorf("job %d ran %d times", i, times)
		}
	}
	if ooms := m.OOMs(); ooms > 0 {
		t.Errorf("%d allocations failed", ooms)
	}
	if live := countIn(m.LedgerDir, ledger.Running) + countIn(m.LedgerDir, ledger.Waiting); live > 0 {
		t.Errorf("%d live entries remain", live)
	}
	for _, uid := range users {
		begin(t, as(t, m, uid, "vramrun", "-w", "0", "true")).mustSucceed(t)
	}
	left, _ := os.ReadDir(m.LedgerDir)
	// A draft is swept only after a minute, since it may be about to be locked.
	if left = slices.DeleteFunc(left, func(file fs.DirEntry) bool {
		return strings.HasSuffix(file.Name(), ".new") || strings.HasPrefix(file.Name(), ".usage-")
	}); len(left) > 0 {
		t.Errorf("not swept: %v", left)
	}
}

// Another user's files and variables can't be seen, as with a service that has a private /tmp.
func TestAnotherUsersLedgerIsNoticed(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	for i, dir := range []string{m.LedgerDir, m.Path("private")} {
		up := fmt.Sprint("up", i)
		job := begin(t, as(t, m, 2001, "env", "VRAMRUN_DIR="+dir, "vramrun", "-m", "10G", "gpujob", "alloc", "1G", "touch", up, "await", "go"))
		defer func() { m.Touch("go"); job.mustSucceed(t) }()
		m.AwaitFile(up)
		output := begin(t, as(t, m, 2002, "vramrun", "-m", "1G", "true")).mustSucceed(t)
		if strings.Contains(output, "another ledger") != (dir != m.LedgerDir) {
			t.Errorf("beside a job in %s, a run says\n%s", dir, output)
		}
	}
}

func TestAFreedGPUGoesToTheUserWhoHoldsLeast(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu\ngpu")
	shareFile(t, m, "order")
	var jobs []*background
	for _, name := range []string{"one", "two"} {
		jobs = append(jobs, begin(t, as(t, m, users[0], "vramrun", "gpujob", "touch", name, "await", name+".go")))
		m.AwaitFile(name)
	}
	for i, name := range []string{"a3", "b1"} {
		jobs = append(jobs, begin(t, as(t, m, users[i], "vramrun", "gpujob", "append", "order", name)))
		awaitWaiters(t, m, i+1)
	}
	m.Touch("one.go")
	simtest.Await(t, "both waiters to run", func() bool { return len(linesOf(m, "order")) == 2 })
	m.Touch("two.go")
	for _, job := range jobs {
		job.mustSucceed(t)
	}
	if got := strings.Join(linesOf(m, "order"), " "); got != "b1 a3" {
		t.Errorf("the order is %s", got)
	}
}

func TestAUserWithOutsidersGoesAfterOneWithout(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu\ngpu")
	shareFile(t, m, "order")
	outsider := begin(t, as(t, m, users[0], "gpujob", "alloc", "70G", "touch", "outside", "await", "done"))
	m.AwaitFile("outside")
	jobs := []*background{begin(t, as(t, m, users[2], "vramrun", "gpujob", "touch", "up", "await", "go"))}
	m.AwaitFile("up")
	for i, name := range []string{"a", "b"} {
		jobs = append(jobs, begin(t, as(t, m, users[i], "vramrun", "gpujob", "append", "order", name)))
		awaitWaiters(t, m, i+1)
	}
	simtest.Await(t, "the outsider to count", func() bool {
		entries, _ := ledger.At(m.LedgerDir).Scan()
		return slices.ContainsFunc(entries, func(entry ledger.Entry) bool { return entry.Outside > 0 })
	})
	m.Touch("go")
	for _, job := range jobs {
		job.mustSucceed(t)
	}
	m.Touch("done")
	if outsider.mustSucceed(t); !slices.Equal(linesOf(m, "order"), []string{"b", "a"}) {
		t.Errorf("the order is %v", linesOf(m, "order"))
	}
}
