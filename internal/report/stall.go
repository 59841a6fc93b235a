package report

import (
	"errors"
	"os"
	"slices"
	"time"

	"vramrun/internal/fileutil"
)

// stallTime is how long a disk, or a pipe's reader, may take nothing before a run's last writes are given up.
const stallTime = 10 * time.Second

// finish runs the last writes to the target, and words their error.
func (t *Target) finish(work func() error) error {
	err := fileutil.Await(stallTime, t.progress, work)
	if errors.Is(err, fileutil.ErrStalled) && t.stream != nil {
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
