package ledger

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
)

// BatchLine says which line of which batch a job is.
type BatchLine struct {
	// ID is the batch's, and Label is like sweep.txt:7.
	ID    string `json:"id"`
	Label string `json:"label"`
}

// Batch is a running batch. It books nothing, so its file has a name that the admission rule never reads.
type Batch struct {
	// ID, UID and Touched are what the kernel says about its file, as in an Entry.
	ID      string    `json:"-"`
	UID     int       `json:"-"`
	Touched time.Time `json:"-"`

	Name string `json:"name"`
	// File is what its lines' labels begin with. Release 0.1.0 has none, and takes no requests.
	File string `json:"file,omitempty"`
	// After is as for a Held job.
	After []string `json:"after,omitempty"`
	// PID is a hint, as a job's is.
	PID       int       `json:"pid"`
	Namespace uint64    `json:"pid_namespace"`
	Arrived   time.Time `json:"arrived"`
	// ToCome counts its lines that are not yet in the ledger.
	ToCome int `json:"to_come"`
}

// Batches returns the live batches, in order of arrival.
func (l *Ledger) Batches() (batches []Batch, err error) {
	dir, names, err := l.list()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, l.failure("read", err)
	}
	defer func() { _ = dir.Close() }() // read-only
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range names {
		if id, isBatch := strings.CutSuffix(name, batchSuffix); isBatch && validID(id) {
			if batch, live := l.readBatch(int(dir.Fd()), id); live {
				batches = append(batches, batch)
			}
		}
	}
	slices.SortFunc(batches, func(a, b Batch) int { return cmp.Or(a.Arrived.Compare(b.Arrived), cmp.Compare(a.ID, b.ID)) })
	return batches, nil
}

// readBatch reads one from the open directory. The caller holds l.mu.
func (l *Ledger) readBatch(dir int, id string) (batch Batch, live bool) {
	fd, stat, err := fileutil.OpenRegular(dir, id+batchSuffix, unix.O_RDONLY)
	if err != nil {
		return Batch{}, false
	}
	defer func() { _ = unix.Close(fd) }() // read-only
	if !locked(fd) {
		return Batch{}, false
	}
	touched := time.Unix(stat.Mtim.Unix())
	body, _, err := l.readBody(fd, stat.Size)
	for retry := 0; errors.Is(err, errTorn) && retry < tornRetries && time.Since(touched).Abs() < KeepEnded; retry++ {
		time.Sleep(100 * time.Microsecond << retry)
		body, _, err = l.readBody(fd, maxFileSize)
	}
	if err != nil || json.Unmarshal(body, &batch) != nil {
		return Batch{}, false
	}
	batch.ID, batch.UID, batch.Touched, batch.ToCome = id, int(stat.Uid), touched, max(batch.ToCome, 0)
	return batch, true
}

// BatchTicket is a batch's own file. It is safe for concurrent use.
type BatchTicket struct {
	ownFile
	batch Batch
}

// NewBatch publishes nothing until the first Refresh.
func (l *Ledger) NewBatch(batch Batch) *BatchTicket {
	return &BatchTicket{ownFile: ownFile{ledger: l, id: batch.ID, suffix: batchSuffix}, batch: batch}
}

func (t *BatchTicket) content() []byte {
	content, _ := withHeader(t.batch) // none of its fields can fail
	return content
}

// Refresh shows that the batch is awake. If it has no file, it makes one and says so.
func (t *BatchTicket) Refresh() (made bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inPlace() {
		t.Touch()
		return false, nil
	}
	if err := t.create(t.content()); err != nil {
		return false, t.ledger.failure("write to", err)
	}
	return true, nil
}

// Show publishes how many lines are not yet in the ledger, and the jobs that the batch still waits for.
func (t *BatchTicket) Show(toCome int, after []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.batch.ToCome != toCome || !slices.Equal(t.batch.After, after) {
		if t.batch.ToCome, t.batch.After = toCome, after; t.file != nil {
			t.size, _ = write(t.file, t.size, t.content()) // both are only for show
		}
	}
}

// Release comes after the last Refresh.
func (t *BatchTicket) Release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inPlace() {
		_ = os.Remove(t.path()) // else a later sweep gets it
	}
	t.close()
}
