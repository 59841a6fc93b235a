package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"time"

	"vramrun/internal/report"
)

// reserved is the room that a result file has from the start: enough for its records without a report.
const reserved = 512

// ResultFile is where a line's own vramrun puts its End record, which the batch
// may never live to add to the journal. It has one writer, so it needs neither
// a lock nor an append that is atomic, which NFS lacks.
type ResultFile struct {
	file   *os.File
	length int64
}

// ReserveResult makes an empty result file that can still be written once the disk is full.
func ReserveResult(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, report.PrivateMode)
	if err != nil {
		return nil, err
	}
	if _, err := file.Write(bytes.Repeat([]byte("\n"), reserved)); err != nil {
		_ = file.Close() // the first error is the one to tell
		return nil, err
	}
	return file, nil
}

// NewResultFile takes a file from ReserveResult.
func NewResultFile(file *os.File) *ResultFile { return &ResultFile{file: file} }

// Write adds a record, which replaces the earlier ones. Its report is left out if there is no room for that.
func (f *ResultFile) Write(record Record) error {
	record.Event, record.Time = End, time.Now().Truncate(time.Millisecond)
	bare := record
	bare.Job = nil
	if err := f.add(bare); err != nil || record.Job == nil {
		return err
	}
	_ = f.add(record)
	return nil
}

func (f *ResultFile) add(record Record) error {
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	n, err := f.file.WriteAt(append(text, '\n'), f.length)
	f.length += int64(n)
	return err
}

// Close hands the records to an NFS server. With sync, it sees them to the disk anywhere.
func (f *ResultFile) Close(sync bool) (err error) {
	if sync {
		err = f.file.Sync()
	}
	return errors.Join(err, f.file.Close())
}

// ParseResult returns the last whole record of a result file. It lacks its key, line and log.
func ParseResult(content []byte) (last Record, found bool) {
	for text := range bytes.Lines(content) {
		var record Record
		if json.Unmarshal(text, &record) == nil && record.Event == End && record.Status != "" {
			last, found = record, true
		}
	}
	return last, found
}
