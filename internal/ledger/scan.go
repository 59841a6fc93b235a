package ledger

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
)

// Entry is a job's Record, with what the kernel says about its file.
type Entry struct {
	Record
	ID  string
	UID int
	// Live is true while the owner holds its lock and has not ended.
	Live bool
	// Touched is the owner's last heartbeat.
	Touched time.Time
	// Checksum changes when the Record does.
	Checksum uint32
	// MoreBehind is set for the last waiter at the front of a cohort whose back was left unread.
	MoreBehind bool
	// Deleted is set for a job whose file is gone. Nothing is known of it but its booking, and perhaps its UID.
	Deleted bool
	// markedGPUs is what such a job's booking counts as.
	markedGPUs float64
}

// BookedGPUs counts the booking in GPUs.
func (e *Entry) BookedGPUs() float64 {
	if e.Deleted {
		return e.markedGPUs // its shares lack their GPUs' sizes
	}
	return GPUsOf(e.Booked...)
}

const (
	// KeepEnded is how long an ended job's entry is kept while others wait,
	// so that they can tell its lingering memory from an outsider's.
	KeepEnded = 5 * time.Second

	// tornRetries add up to 0.4 s, for a writer that lost the CPU half-way.
	tornRetries = 12
)

// Scan returns all the entries that have a file, in order of arrival, ended ones included.
func (l *Ledger) Scan() ([]Entry, error) {
	contents, err := l.readFiles(Query{})
	return contents.Entries, err
}

// Read returns every booking, even one whose file was deleted, and as much else as the query asks for.
func (l *Ledger) Read(query Query) (Contents, error) {
	places := l.openMarkPlaces()
	defer places.close()
	marked := places.find(subject{})
	contents, err := l.readFiles(query)
	if err == nil {
		contents.Entries = slices.Insert(contents.Entries, 0, places.missing(marked, contents.Entries, query)...)
	}
	return contents, err
}

func (l *Ledger) readFiles(query Query) (contents Contents, err error) {
	dir, names, err := l.list()
	if err == nil {
		defer func() { _ = dir.Close() }() // read-only
		contents, err = l.readNamed(int(dir.Fd()), names, query)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Contents{}, l.failure("read", err)
	}
	return contents, nil
}

// list returns the open directory, and the names in it.
func (l *Ledger) list() (*os.File, []string, error) {
	dir, err := l.open()
	if err != nil {
		return nil, nil, err
	}
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return nil, nil, errors.Join(err, dir.Close())
	}
	return dir, names, nil
}

func (l *Ledger) readNamed(dir int, names []string, query Query) (contents Contents, failed error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The entry that read returns is good until it is called again.
	read := func(id string) *Entry {
		entry, err := l.read(dir, id)
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) {
			failed = err // an entry that went unseen could be overbooked
		}
		if err != nil {
			return nil
		}
		contents.Entries = append(contents.Entries, entry)
		return &contents.Entries[len(contents.Entries)-1]
	}

	// A name that changes during the listing may be in it twice.
	seen := make(map[string]bool, len(names)/2)
	if query.Awake != nil {
		labels := make([]label, 0, len(names)/2)
		for _, name := range names {
			if label, ok := parseLabel(name); ok && !seen[label.id] {
				labels, seen[label.id] = append(labels, label), true
			}
		}
		contents.readFront(labels, query, read)
	}
	for _, name := range names {
		if id, isEntry := strings.CutSuffix(name, entrySuffix); isEntry && !seen[id] && validID(id) {
			seen[id] = true
			read(id)
		}
	}

	const manyWaiters = 100 // they come after the ended
	if n := len(contents.Unread); n >= manyWaiters && !contents.Unread[n-manyWaiters].Ended {
		l.crowded = time.Now()
	}
	l.decoded = make(map[string]Entry, len(contents.Entries))
	for _, entry := range contents.Entries {
		l.decoded[entry.ID] = entry
	}
	slices.SortFunc(contents.Entries, func(a, b Entry) int { return cmp.Or(a.Arrived.Compare(b.Arrived), cmp.Compare(a.ID, b.ID)) })
	return contents, failed
}

// Peek reads one entry.
func (l *Ledger) Peek(id string) (Entry, bool) {
	dir, err := l.openAs(unix.O_PATH) // closing it otherwise goes through every job's lock on it
	if err != nil {
		return Entry{}, false
	}
	defer func() { _ = dir.Close() }() // read-only
	l.mu.Lock()
	defer l.mu.Unlock()
	entry, err := l.read(int(dir.Fd()), id)
	if err == nil {
		l.decoded[id] = entry
	}
	return entry, err == nil
}

// read reads one entry from the open directory. The caller holds l.mu.
func (l *Ledger) read(dir int, id string) (Entry, error) {
	fd, stat, err := fileutil.OpenRegular(dir, id+entrySuffix, unix.O_RDONLY)
	if err != nil {
		return Entry{}, err
	}
	defer func() { _ = unix.Close(fd) }() // read-only

	// An entry that has just been touched is read again if it is half written, or if its keeper
	// has been killed and its watcher has yet to say whether anything of the job is left.
	touched := time.Unix(stat.Mtim.Unix())
	for retry, size := 0, stat.Size; ; retry, size = retry+1, maxFileSize {
		entry, err := l.readOnce(Entry{ID: id, UID: int(stat.Uid), Live: locked(fd), Touched: touched}, fd, size)
		undecided := errors.Is(err, errTorn) || err == nil && entry.State == Running && len(entry.Survivors) == 0 && keeperGone(fd)
		if !entry.Live || !undecided || retry == tornRetries || time.Since(touched).Abs() >= KeepEnded {
			return entry, err
		}
		time.Sleep(100 * time.Microsecond << retry)
	}
}

// readOnce adds the file's record to an entry.
func (l *Ledger) readOnce(entry Entry, fd int, size int64) (Entry, error) {
	body, checksum, err := l.readBody(fd, size)
	if err != nil {
		return entry, err
	}
	entry.Checksum = checksum
	if before, seen := l.decoded[entry.ID]; seen && before.Checksum == checksum {
		entry.Record = before.Record
	} else if entry.Record, err = decode(body); err != nil {
		return Entry{}, err
	}
	entry.Live = entry.Live && entry.State != Ended
	return entry, nil
}

// readBody returns the JSON in an entry's file, and its checksum.
func (l *Ledger) readBody(fd int, size int64) ([]byte, uint32, error) {
	size = min(size, maxFileSize)
	l.buffer = slices.Grow(l.buffer[:0], int(size))
	n, err := unix.Pread(fd, l.buffer[:size], 0)
	if err != nil {
		return nil, 0, err
	}
	return unwrap(l.buffer[:n])
}

// locked asks about the owner's lock without taking one. In doubt it says yes.
func locked(fd int) bool {
	lock, err := fileutil.FindLock(fd, unix.F_RDLCK, 0, 0)
	return lock != nil || err != nil
}

// Lives reports whether a job or a batch has this id. It reads no more than it must.
func (l *Ledger) Lives(id string) bool {
	if entry, found := l.Peek(id); found {
		return entry.Live
	}
	fd, _, err := fileutil.OpenRegular(unix.AT_FDCWD, l.path(id, batchSuffix), unix.O_RDONLY)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }() // read-only
	return locked(fd)
}
