package report

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"vramrun/internal/units"
)

// stallTime is how long a disk, or a pipe's reader, may take nothing before a run's last writes are given up.
const stallTime = 10 * time.Second

// ErrStalled is the error for a file that was given up.
var ErrStalled = errors.New("it did not answer")

// Await runs work, and leaves it behind when timeout has passed with no sign of progress.
func Await[T any](timeout time.Duration, progress <-chan struct{}, work func() (T, error)) (none T, _ error) {
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = work()
	}()
	for {
		select {
		case <-done:
			return value, err
		case <-progress:
		case <-time.After(timeout):
			return none, fmt.Errorf("%w within %s", ErrStalled, units.Duration(timeout))
		}
	}
}

// finish runs the last writes to the target, and words their error.
func (t *Target) finish(work func() error) error {
	_, err := Await(stallTime, t.progress, func() (struct{}, error) { return struct{}{}, work() })
	if errors.Is(err, ErrStalled) && t.stream != nil {
		err = errors.New("nobody is reading it")
	}
	return cannotWrite(t.path, err)
}

// paced writes to a pipe a page at a time, and signals each, so that a slow reader is told from one that has stalled.
type paced struct {
	file     *os.File
	progress chan<- struct{}
}

func (p paced) Write(content []byte) (written int, err error) {
	if info, err := p.file.Stat(); err == nil && info.Mode().IsRegular() {
		return p.file.Write(content) // in one piece, since others may be appending
	}
	for page := range slices.Chunk(content, os.Getpagesize()) {
		n, err := p.file.Write(page)
		if written += n; err != nil {
			return written, err
		}
		select {
		case p.progress <- struct{}{}:
		default:
		}
	}
	return written, nil
}
