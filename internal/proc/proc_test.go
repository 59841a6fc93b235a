package proc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestParseStat(t *testing.T) {
	const rest = " S 7 1 1 0 -1 4194560 1 2 3 4 5 6 7 8 20 0 1 0 98765 1000 10 99 1 2 3 0 0 0 0 4096 16386 0 0\n"
	for _, name := range []string{"python", "", "a b", ") Z 1 (", "two\nlines"} {
		got, ok := parseStat([]byte("42 (" + name + ")" + rest))
		if want := (Info{ID{42, 98765}, 7, 1, name, 'S', true}); !ok || got != want {
			t.Errorf("name %q: got %+v, %t; want %+v", name, got, ok, want)
		}
	}
	for _, line := range []string{"", "42 )(", "42 (x) S 7", "x (x)" + rest} {
		if got, ok := parseStat([]byte(line)); ok {
			t.Errorf("%q was read as %+v", line, got)
		}
	}
}

func TestLifeOfAProcess(t *testing.T) {
	s := start(t, "echo up; read x")
	s.line()
	info, err := Stat(s.ID.PID)
	check(t, err)
	if info.Parent != os.Getpid() || info.Name != "sh" || info.Ended() || info.Stopped() || !Alive(s.ID) {
		t.Errorf("running: %+v, alive %t", info, Alive(s.ID))
	}
	if Alive(ID{s.ID.PID, s.ID.Start + 1}) {
		t.Error("another process with its PID is alive")
	}

	check(t, Signal(s.ID, syscall.SIGSTOP))
	await(t, s.ID.PID, "stopped", Info.Stopped)
	check(t, Signal(s.ID, syscall.SIGKILL))
	await(t, s.ID.PID, "ended", Info.Ended)
	if Alive(s.ID) {
		t.Error("a zombie is alive")
	}

	s.status()
	if err := Signal(s.ID, syscall.SIGTERM); !errors.Is(err, syscall.ESRCH) || Alive(s.ID) {
		t.Errorf("reaped: Signal gave %v, alive %t", err, Alive(s.ID))
	}
}

func TestZombieLeaderWithThreadsHasNotEnded(t *testing.T) {
	tree := NewTree(nil)
	s := start(t, `exec env `+roleVariable+`=first-thread-exits "$0"`, os.Args[0])
	await(t, s.ID.PID, "lost its first thread", func(Info) bool {
		leader, err := readStat(pidDir(s.ID.PID))
		return err == nil && leader.State == 'Z'
	})
	if !Alive(s.ID) {
		t.Error("it is not alive")
	}
	wantMembers(t, tree, s.ID.PID)
	if _, set, err := Getenv(s.ID.PID, roleVariable); !set {
		t.Errorf("its environment is not seen: %v", err)
	}
}

func TestDetails(t *testing.T) {
	t.Setenv("PROC_TEST_FULL", "a=b")
	t.Setenv("PROC_TEST_EMPTY", "")
	s := start(t, "echo up; read x", "two words", "")
	s.line()

	for name, want := range map[string]string{"PROC_TEST_FULL": "a=b true", "PROC_TEST_EMPTY": " true", "PROC_TEST": " false"} {
		value, set, err := Getenv(s.ID.PID, name)
		if got := fmt.Sprint(value, " ", set); got != want || err != nil {
			t.Errorf("Getenv(%s) = %q, %v; want %q", name, got, err, want)
		}
	}
	if got := Args(s.ID.PID); !slices.Equal(got, s.cmd.Args) {
		t.Errorf("Args = %q, want %q", got, s.cmd.Args)
	}
	if uid, err := Owner(s.ID.PID); uid != os.Getuid() || err != nil {
		t.Errorf("Owner = %d, %v", uid, err)
	}

	s.proceed()
	s.status()
	_, _, envErr := Getenv(s.ID.PID, "PROC_TEST_FULL")
	_, ownerErr := Owner(s.ID.PID)
	_, gpuErr := HoldsGPU(s.ID.PID)
	if args := Args(s.ID.PID); envErr == nil || ownerErr == nil || gpuErr == nil || args != nil {
		t.Errorf("after its end: %v, %v, %v, %q", envErr, ownerErr, gpuErr, args)
	}
}

func TestHoldsGPU(t *testing.T) {
	root := t.TempDir()
	for name, want := range map[string]bool{
		"dev/nvidia0": true, "dev/nvidia12": true, "dev/nvidiactl": true, "dev/nvidia-uvm": true, "dev/dxg": true,
		"dev/nvidia": false, "dev/nvidia-modeset": false, "dev/nvidia0.log": false, "mydev/nvidia0": false,
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(root, name)
			check(t, os.MkdirAll(filepath.Dir(file), 0o755))
			s := start(t, `exec 7>"$0"; echo up; read x`, file)
			s.line()
			if got, err := HoldsGPU(s.ID.PID); got != want || err != nil {
				t.Errorf("got %t, %v; want %t", got, err, want)
			}
		})
	}
}

func TestDescribes(t *testing.T) {
	for status, want := range map[string]bool{
		"Pid:\t7\nPPid:\t1\nNSpid:\t7\n":    true,
		"Pid:\t7\nPPid:\t1\n":               true,
		"Pid:\t90\nNSpid:\t90\t7\n":         false,
		"Pid:\t7\nPPid:\t1\nNSpid:\t7\t7\n": false,
	} {
		if got := describes(status, 7); got != want {
			t.Errorf("%q: got %t", status, got)
		}
	}
}

func TestNamespace(t *testing.T) {
	link, err := os.Readlink("/proc/self/ns/pid")
	check(t, err)
	if got := fmt.Sprintf("pid:[%d]", Namespace()); got != link {
		t.Errorf("got %s, want %s", got, link)
	}
	if got, want := InHostNamespace(), link == "pid:[4026531836]"; got != want {
		t.Errorf("InHostNamespace = %t in %s", got, link)
	}
}

func TestInANewPIDNamespace(t *testing.T) {
	for flags, want := range map[string]string{
		"-rpf":              "visible=false host=false contained=false members=0\n",
		"-rpf --mount-proc": "visible=true host=false contained=true members=1\n",
	} {
		t.Run(flags, func(t *testing.T) {
			if out, err := exec.Command("unshare", strings.Fields(flags+" true")...).CombinedOutput(); err != nil {
				t.Skipf("unshare is not permitted here: %v: %s", err, out)
			}
			cmd := exec.Command("unshare", append(strings.Fields(flags), os.Args[0])...)
			cmd.Env = append(os.Environ(), roleVariable+"=look-around", "GORACE=atexit_sleep_ms=0", "GOCOVERDIR="+t.TempDir())
			if got, err := cmd.Output(); string(got) != want || err != nil {
				t.Errorf("got %q, %v; want %q", got, err, want)
			}
		})
	}
}
