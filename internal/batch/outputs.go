package batch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-multierror"
	"golang.org/x/sys/unix"

	"vramrun/internal/job"
	"vramrun/internal/report"
)

// prepareOutputs fails for a file that the batch, or every line, could not write or read.
func (b *batch) prepareOutputs() error {
	patience, path := job.NewPatience(b.options.Wait, b.voice), report.ExpandPath(b.options.Report, b.id)
	check := func(flag, pattern string) error {
		_, err := job.Open(patience, pattern, func() (any, error) { return nil, b.checkDirectory(flag, pattern) })
		return err
	}
	var err error
	replaced := ""
	if b.reportFile, err = job.Open(patience, path, func() (*report.Target, error) { return b.prepareReport(path) }); err == nil {
		replaced = path
	}
	return multierror.Append(nil, err, check("--trace", b.options.Trace), check("--plot", b.options.Plot),
		job.CheckSharedBaseline(b.options, replaced, patience)).ErrorOrNil()
}

func (b *batch) prepareReport(path string) (*report.Target, error) {
	switch {
	case path == "":
		return nil, nil
	case b.options.Batch.File != "-" && samePlace(path, b.options.Batch.File):
		return nil, fmt.Errorf("--report: %s is the file of commands", path)
	case samePlace(path, filepath.Join(b.logsDir(), journalName)):
		return nil, fmt.Errorf("--report: %s is the journal", path)
	case b.options.DryRun:
		return nil, b.checkDirectory("--report", path)
	case samePlace(filepath.Dir(path), b.logsDir()):
		_ = os.MkdirAll(b.logsDir(), 0o777) // Prepare tells
	}
	target, err := report.Prepare(path)
	if err != nil {
		return nil, fmt.Errorf("--report: %w", err)
	}
	return target, nil
}

// checkDirectory is for the pattern from which each line makes a file of its own.
func (b *batch) checkDirectory(flag, pattern string) error {
	dir := filepath.Dir(pattern)
	if pattern == "" || isDevice(pattern) || strings.Contains(dir, "%") || samePlace(dir, b.logsDir()) {
		return nil
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return fmt.Errorf("%s: cannot write in %s: %w", flag, dir, err)
	}
	return nil
}

// samePlace also knows paths that don't exist yet. A terminal or a pipe is no place.
func samePlace(a, b string) bool {
	if first, err := os.Stat(a); err == nil {
		second, _ := os.Stat(b)
		return os.SameFile(first, second) && (first.IsDir() || first.Mode().IsRegular())
	}
	a, _ = filepath.Abs(a) // without a working directory, nothing can be written anyway
	b, _ = filepath.Abs(b)
	return a == b
}

// ownPath gives each attempt a file of its own, unless the path does that already or is no file's.
func ownPath(path, tag string) string {
	if strings.Contains(strings.ReplaceAll(path, "%%", ""), "%j") || isDevice(path) {
		return path
	}
	extension := filepath.Ext(path)
	return strings.TrimSuffix(path, extension) + "-" + tag + extension
}

func isDevice(path string) bool {
	return strings.HasPrefix(path, "/dev/") && !strings.HasPrefix(path, "/dev/shm/")
}
