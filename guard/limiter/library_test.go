package limiter

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"vramrun/internal/simtest"
)

// Each of these runs on the library as shipped, and under the sanitizers.
var suite = []struct {
	name string
	run  func(*testing.T, variant)
}{
	{"RoutesAndKinds", testRoutesAndKinds},
	{"Uncharged", testUncharged},
	{"Pools", testPools},
	{"PoolGetters", testPoolGetters},
	{"Synchronisation", testSynchronisation},
	{"Capture", testCapture},
	{"PendingFrees", testPendingFrees},
	{"TwoGPUsAtOnce", testTwoGPUsAtOnce},
	{"Contexts", testContexts},
	{"ManyAllocations", testManyAllocations},
	{"Race", testRace},
	{"RaceForTheLastPlace", testRaceForTheLastPlace},
	{"NoFalseRefusals", testNoFalseRefusals},
	{"Kills", testKills},
	{"Stops", testStops},
	{"Fork", testFork},
	{"Nested", testNested},
	{"Inert", testInert},
}

func runSuite(t *testing.T, v variant) {
	for _, test := range suite {
		t.Run(test.name, func(t *testing.T) { test.run(t, v) })
	}
}

func TestLibrary(t *testing.T) { runSuite(t, nil) }

func TestSanitizers(t *testing.T) {
	for sanitizer, runtime := range map[string]string{"address,undefined": "libasan.so", "thread": "libtsan.so"} {
		t.Run(sanitizer, func(t *testing.T) {
			t.Parallel()
			out, _ := exec.Command("sh", "-c", "${CC:-cc} -print-file-name="+runtime).Output()
			runtimePath := strings.TrimSpace(string(out))
			if !filepath.IsAbs(runtimePath) {
				t.Skipf("the compiler has no %s", runtime)
			}
			path, err := buildLibrary(runtime, "-O1", "-g", "-fsanitize="+sanitizer, "-fno-sanitize-recover=all")
			must(t, err)
			runSuite(t, func(cmd *exec.Cmd) {
				// Older runtimes fail where a kernel randomises addresses widely. Only the program itself gets them.
				cmd.Args = slices.Concat([]string{"setarch", "-R", "env", "LD_PRELOAD=" + runtimePath + ":" + path, cmd.Path}, cmd.Args[1:])
				cmd.Path, cmd.Err = exec.LookPath("setarch")
				cmd.Env = append(cmd.Env, "LD_PRELOAD=", "TSAN_OPTIONS=halt_on_error=1 atexit_sleep_ms=0")
			})
		})
	}
}

var routes = strings.Fields("linked linked-ptsz dlsym dlsym-ptsz proc-address-v1 proc-address ptsz")

var mainRoutes = []string{"linked", "dlsym", "proc-address"}

func testRoutesAndKinds(t *testing.T, v variant) {
	kinds := strings.Fields("plain plain-async-free pitched array array3d mipmap handle mapped retained async default-pool pool")
	for _, route := range routes {
		t.Run(route, func(t *testing.T) {
			j := newJob(t, v, exactMachine, tenGiB())
			script, want := "via "+route+" print-total", []string{"10240M"}
			for _, kind := range kinds {
				script += fmt.Sprintf(" print %[1]s kind %[1]s alloc-fails 60G alloc 6G print-memory alloc-fails 4097M"+
					" alloc 4G alloc-fails 1 free alloc 4G free-all sync trim print-memory", kind)
				want = append(want, kind, "free=4096M total=10240M", "free=10240M total=10240M")
			}
			j.run(script, want...)
			if peak := j.highWater(); peak != 10*gib {
				t.Errorf("the GPU's peak is %d, want the limit", peak)
			}
			if r := j.Refusals(); len(r) != 1 || r[0].Count != int64(3*len(kinds)) {
				t.Errorf("refusals: %+v, want 3 of each kind", r)
			}
		})
	}
}

func testUncharged(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	for _, kind := range strings.Fields("host host-handle host-pool imported sparse") {
		j.run("kind "+kind+" alloc 20G kind plain alloc 10G alloc-fails 1 print-used 0 free free alloc-fails 11G", "10240M")
	}
	// Only the route's own default stream captures, so the wrong variant would take memory.
	for _, route := range routes {
		j.run("via "+route+" capture kind async alloc 20G kind pool alloc 20G print-used 0", "0M")
	}
}

func testPools(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	j.run("kind pool alloc 8G free sync print-memory alloc 9G print-memory", "free=2048M total=10240M", "free=1024M total=10240M")
	j.run("kind pool alloc 8G free kind plain alloc 9G print-used 0", "9216M")
	j.run("kind pool alloc 8G free kind async alloc 9G print-used 0", "9216M")
	for i, release := range []string{"kind async alloc 8G free sync", "kind pool alloc 8G free trim", "kind pool alloc 8G free destroy-pool"} {
		sibling := j.start(j.gpujob(fmt.Sprintf("%s print ready await done%d", release, i)))
		j.run("alloc 10G")
		j.machine.Touch(fmt.Sprint("done", i))
		must(t, sibling.Wait())
	}
	if peak := j.highWater(); peak != 10*gib {
		t.Errorf("the GPU's peak is %d, want the limit", peak)
	}
	// These take more than can be known beforehand, and are taken back.
	j.run("alloc 10230M kind pool alloc-fails 1M print-used 0 print-memory", "10230M", "free=10M total=10240M")
	j.run("kind pitched-wide alloc-fails 10241M print-used 0 alloc 10G print-memory", "0M", "free=0M total=10240M")
}

// Each is a new process, so nothing but the getter can have told the library of the pool.
func testPoolGetters(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	for _, route := range mainRoutes {
		for _, kind := range []string{"default-pool", "located-pool", "located-default-pool"} {
			j.run("via " + route + " kind " + kind + " alloc 10G alloc-fails 1")
		}
	}
}

// The room is asked for by a sibling, since the process's own next call would notice the release anyway.
func testSynchronisation(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	for _, route := range mainRoutes {
		for _, step := range []string{"sync", "sync-event", "sync-context", "sync-context-v1"} {
			sibling := j.start(j.gpujob(fmt.Sprintf("via %[1]s kind async alloc 8G free %[2]s print ready await %[1]s%[2]s", route, step)))
			j.run("alloc 10G")
			j.machine.Touch(route + step)
			must(t, sibling.Wait())
		}
	}
}

// Capture forbids reading and trimming a pool, which the library does inside calls that it allows.
func testCapture(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	j.run("kind async alloc 1G capture print-memory end-capture", "free=9216M total=10240M")
	j.run("kind pool alloc 8G free capture kind handle alloc 9G end-capture")
	if out, _ := j.gpujob("kind pool alloc 1G capture print-memory trim").CombinedOutput(); !strings.Contains(string(out), "error 900") {
		t.Errorf("the thread's capture mode was not put back:\n%s", out)
	}
}

func testPendingFrees(t *testing.T, v variant) {
	j := newJob(t, v, "gpu context=0 overhead=0 pending-frees=on", tenGiB())
	j.run("kind pool alloc 8G free threads 1 [ via linked-ptsz alloc 8G free ] threads 1 [ kind handle alloc 10G free ]")
	if peak := j.highWater(); peak != 10*gib {
		t.Errorf("the GPU's peak is %d, want the limit", peak)
	}
	// A stream that uses its own memory again is not made to wait, which would have emptied the pool.
	j.run("kind async alloc 8G free alloc 4G print-used 0", "8192M")
	// Nor is one that is capturing.
	j.run("kind async alloc 8G free capture kind handle alloc-fails 8G end-capture alloc 8G")
	// The wait is for the whole context, so it would ruin a capture on any other stream too.
	j.run("kind async alloc 8G free capture kind handle threads 1 [ alloc-fails 8G ] end-capture alloc 8G")
}

func testTwoGPUsAtOnce(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, Config{Other: 10 * gib})
	j.expect(j.limit(j.program("client", "two-gpus", 0, gib)))
}

func testContexts(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	const fill = " kind handle alloc 1G kind pool alloc 1G kind plain alloc 2G kind array alloc 2G "
	for _, route := range mainRoutes {
		for script, free := range map[string]string{
			fill + "reset-context":                               "8192M",
			fill + "release-context":                             "8192M",
			fill + "reset-context-v1":                            "8192M",
			fill + "release-context-v1":                          "8192M",
			"alloc 1G new-context" + fill + "destroy-context-v1": "7168M",
			fill + "retain-context release-context":              "4096M",
			"alloc 1G new-context" + fill + "destroy-context":    "7168M",
			"alloc 1G device 1 alloc 1G reset-context device 0 ": "9216M",
		} {
			cmd := j.gpujob("via " + route + " " + script + " print-memory")
			cmd.Env = append(cmd.Env, "ASAN_OPTIONS=detect_leaks=0") // The simulator keeps every context.
			j.expect(cmd, "free="+free+" total=10240M")
		}
	}
}

func testManyAllocations(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	j.expect(j.limit(j.program("client", "many", 10240, mib)))
}

func testRace(t *testing.T, v variant) {
	const churn = "threads 8 [ repeat 6 [ try-alloc 320M try-alloc 1G try-alloc 60G free-all ] ]"
	// The threads of the last round keep what they get, and the process waits for the other seven.
	race := func(j *job, command func(string) *exec.Cmd) (kept int64) {
		var racers []*exec.Cmd
		for _, kind := range strings.Fields("plain plain pitched array mipmap mapped retained handle") {
			cmd := command("kind " + kind + " context print ready await go " + churn + " append churned x await keep" +
				" threads 8 [ repeat 4 [ try-alloc 64M ] ] append kept x await done")
			cmd.Env = append(cmd.Env, "ASAN_OPTIONS=detect_leaks=0")
			racers = append(racers, j.start(cmd))
		}
		for _, step := range [][2]string{{"go", "churned"}, {"keep", "kept"}} {
			j.machine.Touch(step[0])
			simtest.Await(t, "all to have "+step[1], func() bool { return strings.Count(j.machine.AwaitFile(step[1]), "x") == 8 })
		}
		kept = j.used()
		j.machine.Touch("done")
		for _, racer := range racers {
			must(t, racer.Wait())
		}
		return kept
	}
	j := newJob(t, v, exactMachine, tenGiB())
	if kept := race(j, j.gpujob); kept != 10*gib || j.highWater() != 10*gib || j.machine.OOMs() > 0 {
		t.Errorf("kept %d, peak %d, %d errors from the card; want the limit exactly and none", kept, j.highWater(), j.machine.OOMs())
	}
	if v == nil {
		control := newJob(t, nil, exactMachine, tenGiB())
		if kept := race(control, control.bare); kept <= 10*gib {
			t.Errorf("without the library the race kept only %d", kept)
		}
	}
}

// The simulator is too slow for two claims to meet often. This driver takes no time.
func testRaceForTheLastPlace(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	if v != nil {
		j.expect(j.limit(j.program("client", "race", 5_000, 6*gib)), "no overlap")
		return
	}
	j.expect(j.limit(j.program("client", "race", 100_000, 6*gib)), "no overlap")
	j.expect(j.program("client", "race", 100_000, 6*gib), "overlap")
}

// 32 threads share room for exactly 32 allocations, so no refusal is ever right.
func testNoFalseRefusals(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	var racers []*exec.Cmd
	for range 4 {
		racers = append(racers, j.start(j.limit(j.program("client", "threads", 3000, 10*gib/32))))
	}
	for _, racer := range racers {
		must(t, racer.Wait())
	}
}

// The victims spend nearly all their time inside the library, so that is where the signals find them.
func testKills(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	j.start(j.gpujob("alloc 2G print ready await never"))
	for round := range 15 {
		j.kill(j.start(j.limit(j.program("client", "threads", -1, gib))))
		if round%3 == 0 {
			j.BeginSample() // Sometimes vramrun notices first.
		}
		j.run("alloc 8G alloc-fails 1")
	}
	// Above, the newcomer takes over the dead slot. One that was there before must reap it.
	victim := j.start(j.gpujob("alloc 7G print ready await never"))
	survivor := j.start(j.gpujob("alloc 1G alloc-fails 1 print ready await killed alloc 7G alloc-fails 1"))
	j.kill(victim)
	j.machine.Touch("killed")
	must(t, survivor.Wait())
}

func testStops(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	victim := j.start(j.limit(j.program("client", "threads", -1, 128*mib)))
	for range 5 {
		must(t, victim.Process.Signal(syscall.SIGSTOP))
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(victim.Process.Pid, &status, syscall.WUNTRACED, nil); err != nil || !status.Stopped() {
			t.Fatalf("the victim did not stop: %v, %v", status, err)
		}
		j.sample()
		// A thread that stopped between winning a claim and withdrawing the request counts twice.
		j.run("alloc 8G alloc-fails 3G")
		must(t, victim.Process.Signal(syscall.SIGCONT))
	}
	j.kill(victim)

	// The worst instant, made to order: a claim that is never decided.
	j = newJob(t, v, exactMachine, tenGiB())
	victim = j.start(j.gpujob("alloc 1G print ready await never"))
	j.file.gpus[0].usage[0].pending.Store(5 * gib)
	j.run("alloc 4G alloc-fails 1")
	j.kill(victim)
	j.run("alloc 10G")
}

func testFork(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	j.run("fork [ alloc 6G touch held await asked ] await held alloc-fails 6G touch asked wait alloc 10G")
	j.run("alloc 6G fork [ print child ] wait alloc-fails 6G free alloc 10G", "child")
	j.expect(j.limit(j.program("client", "fork", 0, 6*gib)), "2")

	// The driver keeps a dead parent's memory while its forked worker lives, and so do the counters.
	j.kill(j.start(j.gpujob("alloc 6G fork [ print ready await release ] await never")))
	j.run("print-used 0 alloc-fails 6G touch release", "6144M")
	simtest.Await(t, "the share to return", func() bool { return j.gpujob("alloc 10G").Run() == nil })
}

func testNested(t *testing.T, v variant) {
	outer := newJob(t, v, exactMachine, tenGiB())
	inner := newJob(t, v, exactMachine, Config{Limits: map[string]int64{gpu0: 6 * gib}})
	inner.machine, inner.outer = outer.machine, outer.Variables(lookUp(nil))
	inner.run("print-memory alloc-fails 7G alloc 6G", "free=6144M total=6144M")
	outer.start(outer.gpujob("alloc 7G print ready await never"))
	inner.run("alloc-fails 4G alloc-fails 4G alloc 3G print-memory", "free=0M total=6144M")
	if in, out := inner.Refusals(), outer.Refusals(); len(in) != 1 || in[0].Count != 1 || len(out) != 1 || out[0].Count != 2 {
		t.Errorf("the inner limit refused %+v and the outer %+v; want once and twice", in, out)
	}
}

func testInert(t *testing.T, v variant) {
	j := newJob(t, v, exactMachine, tenGiB())
	j.expect(j.limit(j.machine.Command("sh", "-c", "echo a | cat; (echo b)")), "a", "b")
	j.run("fork [ print child ] wait", "child")
	if v == nil { // A sanitizer's dlopen changes the search by itself.
		bare := j.output(j.program("lookups"))
		if !strings.HasPrefix(bare, "own scope: 1\nlayers: 21\n") {
			t.Fatalf("without the library:\n%s", bare)
		}
		j.expect(j.limit(j.program("lookups")), bare)
	}
	if slots := j.file.slots(); slots != 0 {
		t.Errorf("%d processes joined the counters without using CUDA", slots)
	}
}

func TestADriverOpenedAtRunTime(t *testing.T) {
	j := newJob(t, nil, exactMachine, tenGiB())
	j.expect(j.limit(j.program("lookups", "cuda")),
		"driver cuMemAlloc_v2: found=1 error=0", "driver cuMemCreate: found=0 error=1",
		"dlsym: 2", "lookup: 2", "future: 77", "launch: libcuda.so.1 1")
}

func TestBesideOtherLibraries(t *testing.T) {
	j := newJob(t, nil, exactMachine, tenGiB())
	cmd := j.program("lookups")
	cmd.Env = append(cmd.Env, "LD_PRELOAD=liblayer1.so liblayer2.so")
	if out := j.output(j.limit(cmd)); !strings.Contains(out, "layers: 21\n") {
		t.Errorf("behind two preloads:\n%s", out)
	}
	if compile("asan-client", "-fsanitize=address testdata/client.c testdata/asan_options.c -l:libcuda.so.1") != nil {
		t.Skip("the compiler has no AddressSanitizer")
	}
	cmd = j.limit(j.program("asan-client", "churn", 1, gib))
	cmd.Args = append([]string{"setarch", "-R"}, cmd.Args...)
	cmd.Path, cmd.Err = exec.LookPath("setarch")
	j.expect(cmd)
}

func TestAMuslProgramIsLeftAlone(t *testing.T) {
	if _, err := exec.LookPath("musl-gcc"); err != nil && os.Getenv("REQUIRE_TOOLS") == "" {
		t.Skip("needs musl-gcc")
	}
	j := newJob(t, nil, exactMachine, tenGiB())
	dir := mkdir(t, 0o755, workDir, "musl")
	for _, arguments := range []string{
		"libcuda.so.1 -shared -Wl,-Bsymbolic testdata/instant.c",
		"client testdata/client.c -l:libcuda.so.1",
		"liblayer2.so -shared -DLAYER=2 testdata/layer.c",
		"liblayer1.so -shared -DLAYER=1 testdata/layer.c -Wl,--no-as-needed -llayer2",
		"lookups testdata/lookups.c",
	} {
		must(t, runTool("sh", "-c", `musl-gcc -D_GNU_SOURCE -fPIC -L"$0" -o "$0"/$1`, dir, arguments))
	}
	program := func(name string, args ...string) *exec.Cmd {
		cmd := j.machine.Command(filepath.Join(dir, name), args...)
		cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH="+dir)
		return cmd
	}
	j.expect(j.limit(program("lookups")), j.output(program("lookups")))
	j.expect(j.limit(program("client", "churn", "1", "1")))
}

func TestStepsAside(t *testing.T) {
	j := newJob(t, nil, exactMachine, tenGiB())
	j.run("unsetenv VRAMRUN_LIMITER alloc-fails 20G")
	for _, counters := range []string{"", "/no/such/file", j.library} {
		cmd := j.gpujob("alloc 20G free kind pool alloc 20G print-total")
		cmd.Env = append(cmd.Env, countersVariable+"="+counters)
		j.expect(cmd, "81408M")
	}
	j.file.magic.Add(1) // Another version's layout.
	j.run("alloc 20G")
	j.file.magic.Add(-1)

	late := j.gpujob("alloc 20G")
	early := j.start(j.gpujob("alloc 1G print ready await closed alloc-fails 20G"))
	must(t, j.Close())
	j.machine.Touch("closed")
	must(t, early.Wait())
	j.expect(late) // And the loader has nothing to say.
}

func TestEachGPUHasItsOwnLimit(t *testing.T) {
	config := tenGiB()
	config.Other = 4 * gib
	j := newJob(t, nil, exactMachine, config)
	j.run("setenv CUDA_VISIBLE_DEVICES 1,0 alloc 4G alloc-fails 1 device 1 kind handle alloc 10G print-total", "10240M")
	if r := j.Refusals(); len(r) != 1 || r[0].UUID != gpu1 || r[0].Limit != 4*gib {
		t.Errorf("refusals: %+v, want one on %s", r, gpu1)
	}
	newJob(t, nil, exactMachine, tenGiB()).run("device 1 alloc 60G")

	const first, second = "MIG-00000000-dddd-eeee-ffff-000000000000", "MIG-00000000-dddd-eeee-ffff-000000000001"
	j = newJob(t, nil, "gpu context=0 overhead=0\nmig gpu=0\nmig gpu=0", Config{Limits: map[string]int64{first: gib, second: 20 * gib}})
	j.run("setenv CUDA_VISIBLE_DEVICES " + first + " alloc 1G alloc-fails 1")
	j.run("setenv CUDA_VISIBLE_DEVICES "+second+" alloc-fails 15G alloc 10G print-memory", "free=0M total=10240M")
	if r := j.Refusals(); len(r) != 1 || r[0].UUID != first {
		t.Errorf("refusals: %+v, want one on %s", r, first)
	}
}

func TestAnErrorOfTheDriverCostsNothing(t *testing.T) {
	j := newJob(t, nil, "gpu context=0 overhead=0 reserved=0 memory=8G", tenGiB())
	for _, kind := range strings.Fields("plain pitched array handle async pool") {
		j.run("kind " + kind + " alloc-fails 9G alloc 8G")
	}
	if r := j.Refusals(); len(r) > 0 {
		t.Errorf("the card's errors count as refusals: %+v", r)
	}
}

func TestANeighbourIsSafe(t *testing.T) {
	j := newJob(t, nil, "gpu", tenGiB())
	j.start(j.gpujob("alloc-fails 60G fill 1G print ready await never"))
	j.expect(j.bare("alloc 60G"))
}

func TestRefusals(t *testing.T) {
	for script, madeGood := range map[string]bool{
		"":                        false,
		"alloc 1G":                true,
		"free alloc 5G":           true,
		"free alloc 6G":           true,
		"free kind pool alloc 5G": true,
	} {
		j := newJob(t, nil, exactMachine, tenGiB())
		cmd := j.gpujob("alloc 6G repeat 20 [ alloc-fails 7G ] alloc-fails 5G " + script)
		j.expect(cmd)
		want := []Refusal{{UUID: gpu0, Count: 21, Limit: 10 * gib, Bytes: 5 * gib, Held: 6 * gib, PID: cmd.Process.Pid, MadeGood: madeGood}}
		if got := j.Refusals(); !slices.Equal(got, want) {
			t.Errorf("%q: %+v, want %+v", script, got, want)
		}
		j.run("alloc 6G alloc-fails 6G free alloc 6G")
		if got := j.Refusals()[0].MadeGood; got != madeGood {
			t.Errorf("%q: another process's recovery made it %v", script, got)
		}
	}
}

func TestSamplesAddWhatTheLibraryCannotSee(t *testing.T) {
	j := newJob(t, nil, "gpu context=1G overhead=0", tenGiB())
	holder := j.start(j.gpujob("alloc 2G kind managed alloc 1G kind module alloc 2G print ready await unload free touch unloaded await never"))
	j.sample()
	j.run("kind handle alloc 4G alloc-fails 1")
	j.machine.Touch("unload")
	j.machine.AwaitFile("unloaded")
	j.sample()
	j.run("kind handle alloc 6G alloc-fails 1")
	j.kill(holder)
	j.sample()
	j.run("kind handle alloc 10G")
}

func TestASampleThatRacesWithAllocations(t *testing.T) {
	j := newJob(t, nil, "gpu context=1G overhead=0", tenGiB())
	j.start(j.gpujob("context print ready await 1 alloc 8G touch 2 await 3 free touch 4 await 5 alloc 8G touch 6 await 7 free touch 8 await never"))
	step := func(begin, end string) { j.machine.Touch(begin); j.machine.AwaitFile(end) }
	j.sample()

	j.BeginSample() // This one is taken at the top, and read after the free.
	step("1", "2")
	held := j.used()
	step("3", "4")
	j.Reconcile(gpu0, held)
	j.run("kind handle alloc 9G alloc-fails 1")

	step("5", "6")
	j.BeginSample() // This one is taken after the free, which must not hide the context.
	step("7", "8")
	j.Reconcile(gpu0, j.used())
	j.run("kind handle alloc 9G alloc-fails 1")
}

func TestAProcessWaitsForTheSampleThatShowsAContext(t *testing.T) {
	config := tenGiB()
	config.SampleTimeout = time.Hour
	j := newJob(t, nil, "gpu context=1G overhead=0", config)
	sampleOnDemand := func(until string) {
		simtest.Await(t, until, func() bool {
			if j.file.wanted.Load() > j.file.samples.Load() {
				j.sample()
			}
			matches, _ := filepath.Glob(j.machine.Path(until))
			return len(matches) > 0
		})
	}
	first := j.start(j.gpujob("print ready alloc-fails 10G alloc 1G kind module alloc 5G touch loaded await never"))
	sampleOnDemand("loaded")
	second := j.start(j.gpujob("print ready alloc 1M free touch joined await killed alloc 9G touch granted alloc-fails 1"))
	sampleOnDemand("joined")
	j.kill(first) // Its module is in the way until a sample shows it gone.
	j.machine.Touch("killed")
	sampleOnDemand("granted")
	must(t, second.Wait())

	// With nobody sampling, it goes on at the timeout.
	config.SampleTimeout = time.Millisecond
	newJob(t, nil, exactMachine, config).run("alloc 10G")
}
