// Package usage stores what jobs came to, in two logs for each user: GPU time, which
// everybody may read, and ended jobs, which nobody else may.
//
// A log is a directory of files, with a line for each record. A final record is appended, and never changed.
// Until then the job keeps a draft in a locked file of its own, which stays if the job is killed.
// Nobody waits for a lock, and nothing is synced. Others' files are only data.
package usage

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
)

const (
	logSuffix = ".log"
	// draftPrefix sorts before the names of the other files, which a reader relies on.
	draftPrefix = "active-"
	// draftLock is the byte of a draft that its job keeps locked.
	draftLock = 1
	// A file is put aside at this part of the log's size, and the oldest go whole.
	filesPerLog = 16
	// leastCost is what the smallest file counts as, so that a log's size also bounds the number of its files.
	leastCost = 512
)

// log is where one user's records of one kind go.
type log struct {
	// openDir makes the directory if it is missing.
	openDir func() (int, error)
	// current is the name of the file that grows, without its suffix.
	current string
	mode    uint32
	size    int64
}

// encodeLine gives "CRC32 LOCK BODY". The lock is 0 for a final record.
func encodeLine(lock int, body []byte) []byte {
	summed := fmt.Appendf(nil, "%08x %s", lock, body)
	return fmt.Appendf(nil, "%08x %s\n", crc32.ChecksumIEEE(summed), summed)
}

// Writer keeps one job's records. It touches nothing before the first write, and is not safe for concurrent use.
type Writer[R interface{ encode() []byte }] struct {
	log log
	// draft is the name of the open file fd, or empty.
	draft string
	fd    int
}

// Draft replaces the job's draft.
func (w *Writer[R]) Draft(record R) error {
	var stat unix.Stat_t
	if w.draft == "" || unix.Fstat(w.fd, &stat) != nil || stat.Nlink == 0 {
		w.Erase()
		name := fmt.Sprintf("%s%016x%s", draftPrefix, rand.Uint64(), logSuffix)
		err := w.log.in(func(dir int) (err error) {
			if rand.N(256) == 0 { // in case every job is killed, and none appends
				w.log.prune(dir)
			}
			w.fd, stat, err = w.log.open(dir, name, unix.O_EXCL)
			return err
		})
		if err != nil {
			return err
		}
		w.draft = name
		_ = unix.FcntlFlock(uintptr(w.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: draftLock, Len: 1}) // else it passes for a killed job's
	}
	// Blank lines cover the rest of a longer draft. Writing in place works on a full disk too.
	line := encodeLine(draftLock, record.encode())
	_, err := unix.Pwrite(w.fd, append(line, bytes.Repeat([]byte{'\n'}, max(0, int(stat.Size)-len(line)))...), 0)
	return err
}

// Append adds a final record in place of the draft. If that fails, the draft takes the record.
func (w *Writer[R]) Append(record R) error {
	// The first newline ends whatever a full disk or a power cut has left of the line before.
	err := w.log.in(func(dir int) error { return w.log.append(dir, append([]byte{'\n'}, encodeLine(0, record.encode())...)) })
	if err == nil {
		w.Erase()
	} else if w.draft != "" {
		_ = w.Draft(record) // the first error tells enough
	}
	return err
}

// Erase removes the draft.
func (w *Writer[R]) Erase() {
	if w.draft != "" {
		_ = w.log.in(func(dir int) error { return unix.Unlinkat(dir, w.draft, 0) }) // else it passes for a killed job's
		_ = unix.Close(w.fd)
		w.draft = ""
	}
}

func (l log) in(work func(dir int) error) error {
	dir, err := l.openDir()
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return work(dir)
}

func (l log) open(dir int, name string, flags int) (int, unix.Stat_t, error) {
	fd, stat, err := fileutil.OpenRegular(dir, name, unix.O_WRONLY|unix.O_CREAT|flags)
	if err == nil && stat.Mode&^unix.S_IFMT != l.mode {
		_ = unix.Fchmod(fd, l.mode) // a reader tells if it failed
	}
	return fd, stat, err
}

func (l log) append(dir int, text []byte) error {
	name := l.current + logSuffix
	fd, stat, err := l.open(dir, name, unix.O_APPEND)
	if err != nil {
		return err
	}
	n, err := unix.Write(fd, text)
	if err = cmp.Or(err, unix.Close(fd)); err == nil && n < len(text) {
		return io.ErrShortWrite
	}
	if stat.Size >= l.size/filesPerLog {
		// If jobs race here, one puts a small file aside, or adds to the full one. Neither loses a record.
		_ = unix.Renameat(dir, name, dir, fmt.Sprintf("%s-%016x%s", l.current, rand.Uint64(), logSuffix))
	} else if stat.Size == 0 {
		l.prune(dir)
	}
	return err
}

// prune removes the oldest files, and leaves room for the current one to grow. A live job writes its draft again.
func (l log) prune(dir int) {
	names, _ := list(dir, -1) // the next new file tries again
	stats := map[string]unix.Stat_t{}
	for _, name := range names {
		var stat unix.Stat_t
		_ = unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) // if it has gone, it comes last
		stats[name] = stat
	}
	modified := func(name string) int64 { return unix.TimespecToNsec(stats[name].Mtim) }
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(modified(b), modified(a)) })
	room := l.size - l.size/filesPerLog
	for _, name := range names {
		if room -= max(stats[name].Size, leastCost); room < 0 && name != l.current+logSuffix {
			_ = unix.Unlinkat(dir, name, 0) // another job may have been quicker
		}
	}
}
