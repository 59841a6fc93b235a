package report

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAWriteSweepsOnlyAbandonedDrafts(t *testing.T) {
	dir := t.TempDir()
	files := []struct {
		name  string
		age   time.Duration
		stays bool
	}{
		{".vramrun-CQJFLEUPKNEVOF4KF2NQJGAMRU", 48 * time.Hour, false},
		{".vramrun-DQJFLEUPKNEVOF4KF2NQJGAMRU", time.Hour, true},
		{".vramrun-notes", 48 * time.Hour, true},
	}
	for _, file := range files {
		path := filepath.Join(dir, file.name)
		if err := errors.Join(os.WriteFile(path, nil, 0o644), os.Chtimes(path, time.Time{}, time.Now().Add(-file.age))); err != nil {
			t.Fatal(err)
		}
	}
	target, err := Prepare(filepath.Join(dir, "r.json"))
	if err == nil {
		err = target.Write([]byte("{}"))
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		if _, err := os.Stat(filepath.Join(dir, file.name)); (err == nil) != file.stays {
			t.Errorf("%s: %v", file.name, err)
		}
	}
}
