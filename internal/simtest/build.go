// Package simtest runs the real vramrun binary on the simulated machine that
// testdata/sim/README.md describes. It is for tests only.
//
// A package that uses it calls [Main] from its TestMain, and [New] in each test.
package simtest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Main runs the tests, removes what was built for them, and exits.
func Main(m *testing.M) {
	// Under nohup or &, children would inherit these as ignored. A handler is not inherited.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	code := m.Run()
	Cleanup()
	os.Exit(code)
}

// Cleanup removes what was built, for a TestMain that can't use [Main]. It fails the tests if vramrun had a data race.
func Cleanup() {
	if binDir == "" {
		return
	}
	races, _ := os.ReadDir(racesDir()) // there is none if the build failed
	for _, race := range races {
		text, _ := os.ReadFile(filepath.Join(racesDir(), race.Name()))
		fmt.Fprintf(os.Stderr, "FAIL: vramrun had a data race:\n%s", text)
	}
	_ = os.RemoveAll(binDir) // The tests are over; there is nobody to tell.
	if len(races) > 0 {
		os.Exit(1)
	}
}

// racesDir gets the race detector's reports. A test alone would miss one, since the job outlives the watcher that it ends.
func racesDir() string { return filepath.Join(binDir, "races") }

// Build returns the directory that holds vramrun (with its allocation limiter),
// gpujob and the simulated libraries. The first call in a process builds them.
func Build(tb testing.TB) string {
	tb.Helper()
	must(tb, buildVramrun())
	return binDir
}

// Root returns the directory of the module under test.
func Root(tb testing.TB) string {
	tb.Helper()
	must(tb, errRoot)
	return root
}

// Found at start-up, before a test can change directory.
var root, errRoot = findRoot()

func findRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("simtest: the tests must run inside the source tree")
}

var binDir string

var buildSimulator = sync.OnceValue(func() (err error) {
	if errRoot != nil {
		return errRoot
	}
	if binDir, err = os.MkdirTemp("", "vramrun-bin-"); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(racesDir(), 0o777), os.Chmod(racesDir(), 0o777)); err != nil {
		return err
	}
	noteSources()
	return runInRoot(filepath.Join(root, "testdata", "sim", "build.sh"), binDir)
})

var buildVramrun = sync.OnceValue(func() error {
	if err := buildSimulator(); err != nil {
		return err
	}
	limiter := filepath.Join(binDir, "limiter")
	if err := runInRoot(filepath.Join(root, "guard", "limiter", "build.sh"), limiter, "-Werror"); err != nil {
		return err
	}
	binary, overlay := filepath.Join(binDir, "vramrun"), filepath.Join(limiter, "overlay.json")
	if err := runInRoot("go", "build", fmt.Sprint("-race=", Race), "-buildvcs=false", "-overlay", overlay, "-o", binary, "."); err != nil {
		return err
	}
	return os.Chmod(binary, 0o755)
})

func runInRoot(name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("simtest: %s: %w\n%s", cmd, err, out)
	}
	return nil
}

// noteSources lists every source directory. go test sees only what this
// process opens, and would otherwise reuse a result after the binary changed.
func noteSources() {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return nil
	})
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
