package limiter

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestLoadsOnGlibc228(t *testing.T) {
	file, err := elf.NewFile(strings.NewReader(library))
	must(t, err)
	needs, err := file.DynamicVersionNeeds()
	must(t, err)
	for _, need := range needs {
		for _, version := range need.Needs {
			var minor int
			if _, err := fmt.Sscanf(version.Dep, "GLIBC_2.%d", &minor); err != nil || minor > 28 {
				t.Errorf("it needs %s of %s", version.Dep, need.Name)
			}
		}
	}
	libraries, err := file.ImportedLibraries()
	must(t, err)
	for _, name := range libraries {
		if name != "libc.so.6" && name != "libdl.so.2" && !strings.HasPrefix(name, "ld-linux") {
			t.Errorf("it needs %s", name)
		}
	}
	imports, err := file.ImportedSymbols()
	must(t, err)
	if len(imports) == 0 || len(needs) == 0 {
		t.Fatal("no versioned imports were found")
	}
	for _, symbol := range imports {
		// An old loader insists on the library that it was told of.
		if strings.HasPrefix(symbol.Name, "dl") && symbol.Library != "libdl.so.2" {
			t.Errorf("it takes %s from %s", symbol.Name, symbol.Library)
		}
	}
}

func TestOnlyTheOverlayEmbedsTheLibrary(t *testing.T) {
	for overlay, want := range map[string]string{"": ErrNotBuiltIn.Error(), fixture("plain/overlay.json"): "<nil>"} {
		cmd := exec.Command("go", "run", "-buildvcs=false", "-overlay", overlay, "./testdata/check")
		cmd.Env = append(os.Environ(), "TMPDIR="+t.TempDir())
		if out, err := cmd.CombinedOutput(); err != nil || strings.TrimSpace(string(out)) != want {
			t.Errorf("overlay %q: %v, %s; want %s", overlay, err, out, want)
		}
	}
}

func usePlaces(t *testing.T, dirs ...string) {
	before := places
	places = func() []string { return dirs }
	t.Cleanup(func() { places = before })
}

func mkdir(t *testing.T, mode os.FileMode, parts ...string) string {
	t.Helper()
	dir := filepath.Join(parts...)
	must(t, errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, mode)))
	return dir
}

func TestUnsafePlacesArePassedOver(t *testing.T) {
	own := fmt.Sprint("vramrun-limiter-", os.Geteuid())
	asRoot := func(t *testing.T, err error) {
		if errors.Is(err, os.ErrPermission) {
			t.Skip("needs root")
		}
		must(t, err)
	}
	for _, tc := range []struct {
		name, want string
		prepare    func(t *testing.T, dir string) string
	}{
		{"open to all", "other users can write", func(t *testing.T, dir string) string { return mkdir(t, 0o777, dir) }},
		{"open above", "other users can write", func(t *testing.T, dir string) string {
			return mkdir(t, 0o700, mkdir(t, 0o770, dir), "below")
		}},
		{"open inside", "other users can write", func(t *testing.T, dir string) string {
			return filepath.Dir(mkdir(t, 0o777|os.ModeSticky, dir, own))
		}},
		{"a link", "not a directory", func(t *testing.T, dir string) string {
			must(t, os.Symlink(mkdir(t, 0o700, dir, "target"), filepath.Join(dir, own)))
			return dir
		}},
		{"taken", "another user", func(t *testing.T, dir string) string {
			asRoot(t, os.Chown(mkdir(t, 0o755, dir, own), os.Geteuid()+1, -1))
			return dir
		}},
		{"a space", "LD_PRELOAD", func(t *testing.T, dir string) string { return mkdir(t, 0o700, dir, "a b") }},
		{"noexec", "does not allow programs", func(t *testing.T, dir string) string {
			asRoot(t, syscall.Mount("tmpfs", dir, "tmpfs", syscall.MS_NOEXEC, "size=4m,mode=700"))
			t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
			return dir
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			base := mkdir(t, 0o755, t.TempDir())
			bad, good := tc.prepare(t, mkdir(t, 0o755, base, "bad")), mkdir(t, 0o777|os.ModeSticky, base, "good")
			usePlaces(t, bad)
			if err := Check(); err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("Check: %v, want %q", err, tc.want)
			}
			usePlaces(t, "", bad, good)
			j := newJob(t, nil, exactMachine, tenGiB())
			if !strings.HasPrefix(j.library, good) {
				t.Errorf("the library is at %s", j.library)
			}
			j.run("alloc-fails 11G")
		})
	}
}

func TestFilesDoNotPileUp(t *testing.T) {
	usePlaces(t, mkdir(t, 0o700, t.TempDir()))
	live := newJob(t, nil, exactMachine, tenGiB())
	crashed, err := Start(tenGiB())
	must(t, err)
	must(t, unix.MunmapPtr(unsafe.Pointer(crashed.file.counters), unsafe.Sizeof(counters{}))) // What a crash does.
	must(t, crashed.file.Close())
	must(t, os.WriteFile(live.library, []byte("damaged"), 0o644))

	var starts sync.WaitGroup
	for range 16 {
		starts.Go(func() {
			if err := Check(); err != nil {
				t.Error(err)
			}
		})
	}
	starts.Wait()
	files, err := filepath.Glob(filepath.Join(filepath.Dir(live.library), "*"))
	if want := []string{live.file.Name(), live.library}; err != nil || !slices.Equal(files, want) {
		t.Errorf("the files are %q, %v; want %q", files, err, want)
	}
	live.run("alloc-fails 11G")
}

func TestVariables(t *testing.T) {
	l, err := Start(tenGiB())
	must(t, err)
	got := l.Variables(lookUp([]string{"LD_PRELOAD=a.so /old/libvramrun-1.so:b.so", "VRAMRUN_LIMITER=/outer"}))
	want := []string{"LD_PRELOAD=a.so:b.so:" + l.library, "VRAMRUN_LIMITER=" + l.file.Name() + ":/outer"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	must(t, l.Close())
	l.BeginSample() // A sample may still be under way.
	l.Reconcile(gpu0, 1)
	must(t, l.Close())
}

func TestAStrangeUUIDIsAnError(t *testing.T) {
	if _, err := Start(Config{Limits: map[string]int64{"MIG-" + gpu0 + "/1/0": gib}}); err == nil {
		t.Error("it started, and could not hold that limit")
	}
}
