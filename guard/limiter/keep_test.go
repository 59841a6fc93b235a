package limiter

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

func startInOwnPlace(t *testing.T) *Limiter {
	usePlaces(t, mkdir(t, 0o700, t.TempDir()))
	l, err := Start(tenGiB())
	must(t, err)
	t.Cleanup(func() { must(t, l.Close()) })
	return l
}

// between runs work between two checks.
func (k *keptFiles) between(work func()) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	work()
}

func TestARemovalCountsThoughAnotherJobMendsIt(t *testing.T) {
	l := startInOwnPlace(t)
	l.kept.between(func() {
		must(t, os.Remove(l.library))
		must(t, Check())
	})
	l.CheckFiles()
	if got := l.Removed(); got != l.library {
		t.Errorf("Removed is %q, want the library", got)
	}
}

func TestJobsThatUnpackTogetherSeeNoRemoval(t *testing.T) {
	usePlaces(t, mkdir(t, 0o700, t.TempDir()))
	limiters, errs := make([]*Limiter, 16), make([]error, 16)
	var starts sync.WaitGroup
	for i := range limiters {
		starts.Go(func() { limiters[i], errs[i] = Start(tenGiB()) })
	}
	starts.Wait()
	for i, l := range limiters {
		must(t, errs[i])
		l.CheckFiles()
		if path := l.Removed(); path != "" {
			t.Errorf("%s is taken for removed", path)
		}
		must(t, l.Close())
	}
}

func TestNothingIsPutBackInAnUnsafeDirectory(t *testing.T) {
	l := startInOwnPlace(t)
	dir := filepath.Dir(l.library)
	l.kept.between(func() {
		must(t, os.RemoveAll(dir))
		mkdir(t, 0o777, dir)
	})
	l.CheckFiles()
	removed := l.Removed()
	if files, err := os.ReadDir(dir); removed == "" || err != nil || len(files) > 0 {
		t.Errorf("Removed is %q, and the directory has %v, %v", removed, files, err)
	}
}

func TestALongJobsFilesStayYoung(t *testing.T) {
	l := startInOwnPlace(t)
	paths, old := []string{l.library, l.file.Name()}, time.Now().Add(-48*time.Hour)
	l.kept.between(func() {
		for _, path := range paths {
			must(t, os.Chtimes(path, old, old))
		}
		l.kept.touched = old
	})
	l.CheckFiles()
	for _, path := range paths {
		info, err := os.Stat(path)
		if must(t, err); time.Since(info.ModTime()) > time.Hour {
			t.Errorf("%s dates from %v", path, info.ModTime())
		}
	}
}

func TestOnlyADeadJobsLinkIsSwept(t *testing.T) {
	l := startInOwnPlace(t)
	must(t, os.Remove(l.file.Name()))
	l.CheckFiles()
	dead := filepath.Join(filepath.Dir(l.library), scratchPrefix+"dead")
	must(t, os.Symlink(filepath.Join(t.TempDir(), "gone"), dead))
	l.kept.between(func() {
		must(t, Check())
		_, err := os.Stat(l.file.Name())
		must(t, err)
	})
	if _, err := os.Lstat(dead); err == nil {
		t.Error("the dead job's link is left")
	}
}
