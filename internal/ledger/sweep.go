package ledger

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
)

// draftTimeout is how old a draft or a request must be to be swept, since it is unlocked for an instant after it is made.
const draftTimeout = time.Minute

// sweep removes this user's files that nobody needs any more. What it misses, the next job's sweep gets.
func (l *Ledger) sweep() {
	// While a long queue of short jobs drains, a sweep by one in eight will do.
	l.mu.Lock()
	draining := time.Since(l.crowded) < time.Second
	l.mu.Unlock()
	if draining && rand.N(8) > 0 {
		return
	}
	dir, names, err := l.list()
	if err != nil {
		return
	}
	defer func() { _ = dir.Close() }() // read-only
	contents, err := l.readNamed(int(dir.Fd()), names, Query{Awake: func(*Entry) bool { return true }})
	if err != nil {
		return
	}
	needed := contents.needed()
	for _, name := range names {
		if id, _, _ := strings.Cut(name, "."); !needed[id] && validID(id) && abandoned(int(dir.Fd()), id, name) {
			_ = unix.Unlinkat(int(dir.Fd()), name, 0) // another of this user's jobs may have been quicker
		}
	}
}

// needed returns the ids of the jobs whose files must stay.
func (c Contents) needed() map[string]bool {
	needed, someoneWaits := make(map[string]bool, len(c.Entries)+len(c.Unread)), false
	for _, entry := range c.Entries {
		needed[entry.ID] = entry.Live
		someoneWaits = someoneWaits || entry.Live && entry.State != Running
	}
	for _, unread := range c.Unread {
		needed[unread.ID] = !unread.Ended || someoneWaits && time.Since(unread.Time) < KeepEnded
	}
	var ended []string
	for _, entry := range c.Entries {
		// A nested job's successor can't see lingering memory by itself.
		if len(entry.Booked) > 0 && (someoneWaits || needed[entry.Parent]) && time.Since(entry.Touched) < KeepEnded {
			ended = append(ended, entry.ID)
		}
	}
	for _, id := range ended {
		needed[id] = true
	}
	return needed
}

// abandoned reports whether a file is this user's, and its job is gone.
func abandoned(dir int, id, name string) bool {
	var stat unix.Stat_t
	if unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || int(stat.Uid) != os.Geteuid() {
		return false
	}
	_, isLabel := parseLabel(name)
	suffix := name[len(id):]
	switch {
	case suffix == draftSuffix, strings.HasSuffix(suffix, requestSuffix):
		return time.Since(time.Unix(stat.Mtim.Unix())) > draftTimeout
	case suffix == bellSuffix, isLabel:
		name = id + entrySuffix
	case suffix != entrySuffix && suffix != batchSuffix:
		return false
	}
	fd, _, err := fileutil.OpenRegular(dir, name, unix.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) && suffix == bellSuffix {
		fd, _, err = fileutil.OpenRegular(dir, id+batchSuffix, unix.O_RDONLY)
	}
	if err != nil {
		return name != id+suffix && errors.Is(err, fs.ErrNotExist) // a bell or a label has outlasted its entry
	}
	defer func() { _ = unix.Close(fd) }() // read-only
	return !locked(fd)
}
