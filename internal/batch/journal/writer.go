package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
	"vramrun/internal/report"
	"vramrun/internal/voice"
)

// Writer is an open journal, which no other process can open meanwhile.
type Writer struct {
	// Unlocked is set on a file system without locks.
	Unlocked bool

	file *os.File
	// unwritten is kept through a failure, so that a full disk loses nothing if it clears.
	unwritten bytes.Buffer
	dirty     chan struct{}
	synced    chan error
}

// Open makes the journal if there is none, and returns what it holds.
func Open(path string) (*Writer, History, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, report.PrivateMode)
	if err != nil {
		return nil, History{}, err
	}
	w := &Writer{file: file, dirty: make(chan struct{}, 1), synced: make(chan error, 1)}
	history, err := w.open()
	if err != nil {
		_ = file.Close() // the first error is the one to tell
		return nil, History{}, fmt.Errorf("%s: %w", path, err)
	}
	go w.keepSynced()
	return w, history, nil
}

func (w *Writer) open() (History, error) {
	if info, err := w.file.Stat(); err != nil || !info.Mode().IsRegular() {
		return History{}, errors.New("it is not a regular file")
	}
	if err := w.lock(); err != nil {
		return History{}, err
	}
	content, err := io.ReadAll(w.file)
	if err != nil {
		return History{}, err
	}
	history, err := Parse(content)
	if err == nil && history.length < len(content) {
		err = w.file.Truncate(int64(history.length))
	}
	if err != nil {
		return History{}, err
	}
	if history.length == 0 {
		w.unwritten.WriteString(header)
	} else if content[history.length-1] != '\n' {
		w.unwritten.WriteByte('\n')
	}
	_, err = w.unwritten.WriteTo(w.file)
	return history, err
}

// lock takes a record lock, which works over NFS and which no child inherits.
func (w *Writer) lock() error {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err := unix.FcntlFlock(w.file.Fd(), unix.F_SETLK, &lock)
	if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES) {
		w.Unlocked = err != nil
		return nil
	}
	holder := ""
	if other, _ := fileutil.FindLock(int(w.file.Fd()), unix.F_WRLCK, 0, 0); other != nil && other.Pid > 0 {
		holder = fmt.Sprintf(" (pid %d)", other.Pid)
	}
	return voice.WithHint(fmt.Errorf("another batch%s is using this journal", holder), "let it end, or give this one its own --logs")
}

// Append writes the records, which then survive the death of this process. They reach the disk a moment later.
func (w *Writer) Append(records ...Record) error {
	encoder := json.NewEncoder(&w.unwritten)
	encoder.SetEscapeHTML(false)
	for _, record := range records {
		record.Time = time.Now().Truncate(time.Millisecond)
		if err := encoder.Encode(record); err != nil {
			return err
		}
	}
	_, err := w.unwritten.WriteTo(w.file)
	select {
	case w.dirty <- struct{}{}:
	default:
	}
	return err
}

// keepSynced runs apart from Append, so that a slow disk keeps no GPU empty.
func (w *Writer) keepSynced() {
	var first error
	for range w.dirty {
		if err := w.file.Sync(); first == nil && !errors.Is(err, unix.EINVAL) {
			first = err
		}
	}
	w.synced <- first
}

// Close sees every record to the disk.
func (w *Writer) Close() error {
	err := w.Append()
	close(w.dirty)
	return errors.Join(err, <-w.synced, w.file.Close())
}
