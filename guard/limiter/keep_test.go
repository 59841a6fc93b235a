package limiter

import (
	"os"
	"sync"
	"testing"
	"time"

	"vramrun/internal/simtest"
)

func startInOwnPlace(t *testing.T) *Limiter {
	usePlaces(t, mkdir(t, 0o700, t.TempDir()))
	l, err := Start(tenGiB())
	must(t, err)
	t.Cleanup(func() { must(t, l.Close()) })
	return l
}

func TestARemovalCountsThoughAnotherJobMendsIt(t *testing.T) {
	l := startInOwnPlace(t)
	must(t, os.Remove(l.library))
	must(t, Check())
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
		if path := l.Removed(); path != "" {
			t.Errorf("%s is taken for removed", path)
		}
		must(t, l.Close())
	}
}

func TestALongJobsFilesStayYoung(t *testing.T) {
	defer func(usual time.Duration) { touchEvery = usual }(touchEvery)
	touchEvery = time.Millisecond
	l, old := startInOwnPlace(t), time.Now().Add(-48*time.Hour)
	for _, path := range []string{l.library, l.file.Name()} {
		must(t, os.Chtimes(path, old, old))
		simtest.Await(t, "a touch of "+path, func() bool {
			info, err := os.Stat(path)
			return err == nil && time.Since(info.ModTime()) < time.Hour
		})
	}
}
