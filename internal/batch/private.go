package batch

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/slurm"
	"vramrun/internal/detach"
	"vramrun/internal/report"
)

// ownBeginnings tell our logs, journal and reports from the user's files, which may share their directory.
var ownBeginnings = []string{
	"vramrun: line ", "vramrun: batch ", "vramrun: job ", `{"vramrun_`,
	"{\n  \"version\": 1,\n  \"id\": ", "{\n  \"version\": 1,\n  \"batch\": ", "{\n  \"version\": 1,\n  \"job\": ",
}

// makePrivate keeps other users from the files that an earlier release left open to them. It returns the first failure.
func (d *logs) makePrivate(history journal.History) (first error) {
	entries, _ := os.ReadDir(d.dir) // the journal has just been opened there
	paths := map[string]bool{}
	for _, entry := range entries {
		paths[d.path(entry.Name())] = true
	}
	arrays, _ := os.ReadDir(d.path(slurmDir)) // there is none once every task is settled
	for _, array := range arrays {
		if exists(d.path(slurmDir, array.Name(), slurm.ReceiptName)) {
			paths[d.path(slurmDir, array.Name())] = true
		}
	}
	for _, record := range history.Last {
		if isPlainName(record.Batch) {
			paths[detach.LogName(record.Batch)] = true // without --logs, it is in the working directory
		}
	}
	for path := range paths {
		if err := d.makeOwnPrivate(path); first == nil {
			first = err
		}
	}
	return first
}

// makeOwnPrivate leaves alone what is not ours, and follows no link.
func (d *logs) makeOwnPrivate(path string) error {
	info, err := os.Lstat(path)
	if err != nil || info.Mode()&report.OthersMode == 0 {
		return nil
	}
	if info.IsDir() && !d.isOwnDir(path) || !info.IsDir() && !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if !info.IsDir() && !beginsAsOurs(file) {
		return nil
	}
	return file.Chmod(info.Mode() &^ report.OthersMode)
}

// isOwnDir is true of the results' directory and of each array's. A user may have a slurm/ of their own.
func (d *logs) isOwnDir(path string) bool {
	return path == d.path(resultsDir) || strings.HasPrefix(path, d.path(slurmDir)+"/")
}

func beginsAsOurs(file io.Reader) bool {
	const enough = 64
	beginning, _ := io.ReadAll(io.LimitReader(file, enough)) // what can't be read is not known to be ours
	return slices.ContainsFunc(ownBeginnings, func(own string) bool { return strings.HasPrefix(string(beginning), own) })
}
