package fileutil

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestAStalledDiskIsWaitedForOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d Disk
		answer := make(chan struct{})
		if err := d.Do(time.Second, func() error { <-answer; return nil }); !errors.Is(err, ErrStalled) {
			t.Errorf("work that never ended gave %v", err)
		}
		notNow := func() error { t.Error("work ran beside work that is stalled"); return nil }
		d.StartIfIdle(time.Hour, notNow)
		if err := d.Do(time.Hour, notNow); !errors.Is(err, ErrStalled) {
			t.Errorf("work that never began gave %v", err)
		}
		close(answer)
		synctest.Wait()
		if err := d.Do(time.Hour, func() error { return nil }); err != nil {
			t.Errorf("the disk answers again, but: %v", err)
		}
	})
}
