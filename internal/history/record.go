package history

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
)

const (
	formatVersion = 1
	runSuffix     = ".json"
	maxFileSize   = 4096
	// timesDir has the runs without a peak. Kept apart, their keys can't push out one that has a peak.
	timesDir = "times"
	// mostKeys is how many commands and names are remembered. The least recently run go first.
	mostKeys = 500
)

// Record adds a job's run under each key, in place of any that the job has recorded before. It drops what no longer counts.
func (h History) Record(job string, run Run, keys ...Key) error {
	run.Version = formatVersion
	content, err := json.Marshal(run)
	if err != nil {
		return err
	}
	parent := h.dir
	if run.PeakBytes == 0 {
		parent = filepath.Join(parent, timesDir)
	}
	for _, key := range keys {
		dir := filepath.Join(parent, string(key))
		if err := fileutil.MakePrivate(dir); err != nil {
			return &os.PathError{Op: "mkdir", Path: dir, Err: err}
		}
		// This needs no rename, since a reader skips a file that is not yet whole.
		path := filepath.Join(dir, job+runSuffix)
		if err := os.WriteFile(path, append(content, '\n'), 0o600); err != nil {
			_ = os.Remove(path) // a full disk leaves it empty
			return err
		}
		runs := read(dir)
		kept := append(sizing(runs), timing(runs)...)
		for _, run := range runs {
			if !slices.Contains(kept, run) {
				_ = os.Remove(run.file) // another run may have been quicker
			}
		}
		if len(runs) == 1 { // the key is new
			dropOldKeys(parent)
		}
	}
	return nil
}

func dropOldKeys(parent string) {
	entries, _ := os.ReadDir(parent) // the next new key tries again
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return len(entry.Name()) != 2*keyBytes })
	if len(entries) <= mostKeys {
		return
	}
	modified := map[string]int64{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			modified[entry.Name()] = info.ModTime().UnixNano()
		}
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return cmp.Compare(modified[b.Name()], modified[a.Name()]) })
	for _, entry := range entries[mostKeys:] {
		_ = os.RemoveAll(filepath.Join(parent, entry.Name()))
	}
}

// read returns the runs in these directories, newest first. What can't be read is as good as missing.
func read(dirs ...string) (runs []Run) {
	content := make([]byte, maxFileSize)
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			run := Run{file: filepath.Join(dir, entry.Name())}
			fd, _, err := fileutil.OpenRegular(unix.AT_FDCWD, run.file, unix.O_RDONLY)
			if err != nil {
				continue
			}
			n, _ := unix.Read(fd, content)
			_ = unix.Close(fd)
			// Any version will do, since later ones keep the meaning of these fields.
			if filepath.Ext(run.file) == runSuffix && json.Unmarshal(content[:max(n, 0)], &run) == nil && run.Version >= 1 {
				runs = append(runs, run)
			}
		}
	}
	slices.SortStableFunc(runs, func(a, b Run) int { return b.Ended.Compare(a.Ended) })
	return runs
}
