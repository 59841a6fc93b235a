package ledger

import (
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
	"vramrun/internal/units"
)

// A booking is also kept where no deletion reaches it: in marks, which are read locks on
// the ledger's directory and on the one above. A mark's offset is a hash of its subject and
// then the end of the job's id. A job has one mark that says that it is there, and one for
// each share, whose length is the MiB that it booked. One more names its user, and counts its GPUs.
const (
	markIDBits  = 39
	subjectBits = 22
	longestMark = 1 << 24
	// lengthPerGPU is the unit of a user's mark.
	lengthPerGPU = 100_000
	// mostMarks bounds the search among another program's locks.
	mostMarks = 4096
)

// subject is what a mark is about: a GPU within a parent's booking, or with neither, the job itself.
type subject struct{ parent, uuid string }

// userSubject can't be a GPU's, since no job has that id.
func userSubject(uid int) subject { return subject{"user", strconv.Itoa(uid)} }

// firstOffset is where a subject's marks begin. The name keeps apart the ledgers in one directory.
func (s subject) firstOffset(name string) int64 {
	hash := fnv.New64a()
	_, _ = fmt.Fprintln(hash, name, s.parent, s.uuid) // a hash never fails to write
	return int64(hash.Sum64()%(1<<subjectBits)) << (markIDBits + 1)
}

func markID(id string) int64 {
	number, _ := strconv.ParseInt(id, 16, 64) // no job has a malformed one
	return number % (1 << markIDBits)
}

// markPlace is an open directory, and what the ledger is called there.
type markPlace struct {
	*os.File
	name string
}

type markPlaces []markPlace

// openMarkPlaces leaves out a directory that is gone or can't be read. A container
// with a bind mount shares only the ledger's own, and a deletion may leave only the other.
func (l *Ledger) openMarkPlaces() (places markPlaces) {
	if dir, err := l.open(); err == nil {
		places = append(places, markPlace{dir, ""})
	}
	// Everyone must come to the same place, though a deletion has left a link to the ledger dangling.
	path := l.dir
	if target, err := os.Readlink(path); err == nil && filepath.IsAbs(target) {
		path = filepath.Clean(target)
	} else if err == nil {
		path = filepath.Join(filepath.Dir(path), target)
	}
	if fd, err := unix.Open(filepath.Dir(path), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
		places = append(places, markPlace{os.NewFile(uintptr(fd), "parent"), filepath.Base(path)})
	}
	return places
}

func (places markPlaces) close() {
	for _, place := range places {
		_ = place.Close() // read-only
	}
}

// find returns the length of each of a subject's marks, by markID.
func (places markPlaces) find(s subject) map[int64]int64 {
	found := map[int64]int64{}
	for _, place := range places {
		first := s.firstOffset(place.name)
		// The kernel tells of one lock in a range, which leaves a range on either side of it.
		for ranges := [][2]int64{{first, first + 1<<markIDBits}}; len(ranges) > 0 && len(found) < mostMarks; ranges = ranges[1:] {
			from, to := ranges[0][0], ranges[0][1]
			if from >= to {
				continue
			}
			probe, _ := fileutil.FindLock(int(place.Fd()), unix.F_WRLCK, from, to-from)
			if probe != nil && probe.Start >= first && probe.Len > 0 && probe.Len <= longestMark {
				found[probe.Start-first] = probe.Len
				ranges = append(ranges, [2]int64{from, probe.Start}, [2]int64{probe.Start + probe.Len, to})
			}
		}
	}
	return found
}

// mark takes the marks of the ticket's booking, and only then drops any that it had.
func (t *Ticket) mark() {
	defer t.marks.close()
	t.marks = t.ledger.openMarkPlaces()
	for _, place := range t.marks {
		lock := func(s subject, length int64) {
			// Where directories take no locks, the entry is all there is.
			_ = unix.FcntlFlock(place.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: s.firstOffset(place.name) + markID(t.id), Len: length})
		}
		for _, share := range t.record.keptFromOthers() {
			lock(subject{t.record.Parent, share.UUID}, min(max((share.Bytes+units.MiB-1)/units.MiB, 1), longestMark))
		}
		if t.record.Parent == "" {
			lock(userSubject(os.Geteuid()), min(max(int64(GPUsOf(t.record.Booked...)*lengthPerGPU), 1), longestMark))
		}
		lock(subject{}, 1)
	}
}

func (t *Ticket) unmark() {
	t.marks.close()
	t.marks = nil
}

// missing rebuilds the bookings of jobs that were marked before a scan, and still are, but had no entry in it.
func (places markPlaces) missing(marked map[int64]int64, scanned []Entry, query Query) (entries []Entry) {
	for _, entry := range scanned {
		delete(marked, markID(entry.ID))
	}
	if len(marked) == 0 {
		return nil
	}
	for number := range places.find(subject{}) {
		if marked[number] > 0 {
			entry := Entry{Record: Record{State: Running, Count: 1, Unmeasured: true}, ID: fmt.Sprintf("%0*x", idLength, number), UID: -1, Live: true, Deleted: true}
			if query.Outer != "" && markID(query.Outer) == number {
				entry.ID = query.Outer
			}
			entries = append(entries, entry)
		}
	}
	for _, parent := range slices.Compact([]string{"", query.Outer}) {
		for _, uuid := range query.GPUs {
			shares := places.find(subject{parent, uuid})
			for i, entry := range entries {
				if mib := shares[markID(entry.ID)]; mib > 0 {
					entries[i].Parent, entries[i].Booked = parent, append(entry.Booked, Share{UUID: uuid, Bytes: mib * units.MiB})
				}
			}
		}
	}
	places.findUsers(entries, scanned)
	return entries
}

// findUsers tells whose the deleted entries are, among the users who could start a job now: this one, and those who wait.
func (places markPlaces) findUsers(deleted, scanned []Entry) {
	users := map[int]bool{os.Geteuid(): true}
	for _, entry := range scanned {
		if entry.State == Waiting {
			users[entry.UID] = true
		}
	}
	for uid := range users {
		marks := places.find(userSubject(uid))
		for i, entry := range deleted {
			if length := marks[markID(entry.ID)]; length > 0 {
				deleted[i].UID, deleted[i].markedGPUs = uid, float64(length)/lengthPerGPU
			}
		}
	}
}
