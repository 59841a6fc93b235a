package tasks

import (
	"slices"
	"strings"
	"testing"
)

func TestCgroupDirs(t *testing.T) {
	got := cgroupDirs("9:memory:/m\n8:pids:/a\n0::/user.slice/b:c\n")
	want := []string{"/sys/fs/cgroup/pids/a", "/sys/fs/cgroup/pids", "/sys/fs/cgroup/user.slice/b:c", "/sys/fs/cgroup/user.slice", "/sys/fs/cgroup"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestThisProcessIsCounted(t *testing.T) {
	if userThreads() < 2 || machineThreads(read("/proc/loadavg")) < 2 {
		t.Error("no threads were seen")
	}
}

func FuzzParsers(f *testing.F) {
	for _, seed := range []string{"", "0::/../..\n", "1:pids:a//b", "0.1 0.2 0.3 2/345 678"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		machineThreads(text)
		for _, dir := range cgroupDirs(text) {
			if !strings.HasPrefix(dir+"/", "/sys/fs/cgroup/") {
				t.Errorf("%q leads to %s", text, dir)
			}
		}
	})
}
