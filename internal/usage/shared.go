package usage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// sharedSize is for each user, and holds over 130,000 records.
	sharedSize = 16 << 20
	// sharedMode has the sticky bit, which keeps systemd-tmpfiles from removing a file for its age.
	sharedMode = unix.S_ISVTX | 0o644
)

// Shared is the machine's usage records. Each user has a directory, PREFIX + UID, straight in
// one that is sticky already. So there is nothing to set up, and no user can remove another's.
type Shared struct{ parent, prefix string }

// At finds the records from VRAMRUN_DIR, which may be empty. It touches nothing.
func At(ledgerDir string) Shared {
	if ledgerDir == "" {
		return Shared{"/var/tmp", "vramrun-usage-"}
	}
	return Shared{ledgerDir, ".usage-"} // hidden, so that `rm *` clears only the ledger
}

// Dir is the directory that has the users' own.
func (s Shared) Dir() string { return s.parent }

// Writer is for one job.
func (s Shared) Writer() *Writer[Record] {
	return &Writer[Record]{log: log{openDir: s.openOwn, current: "current", mode: sharedMode, size: sharedSize}}
}

var errSquatted = errors.New("it is another user's, or no directory")

// openOwn opens this user's directory. If its name is taken, any that begins with that name will do.
func (s Shared) openOwn() (int, error) {
	name := s.prefix + strconv.Itoa(os.Geteuid())
	path := filepath.Join(s.parent, name)
	dir, err := openIfOwn(path)
	if errors.Is(err, unix.ENOENT) {
		if err := unix.Mkdir(path, 0o755); err != nil && !errors.Is(err, unix.EEXIST) {
			return -1, err
		}
		dir, err = openIfOwn(path)
	}
	if !errors.Is(err, errSquatted) {
		return dir, err
	}
	others, err := s.list(name + "-")
	if err != nil {
		return -1, err
	}
	for _, other := range others {
		if dir, err := openIfOwn(other); err == nil {
			return dir, nil
		}
	}
	if path, err = os.MkdirTemp(s.parent, name+"-"); err != nil {
		return -1, err
	}
	if dir, err = openIfOwn(path); err != nil {
		_ = unix.Rmdir(path) // where files are given to another owner, each job would leave one
	}
	return dir, err
}

// openIfOwn also lets every user read the directory, whatever the umask was.
func openIfOwn(path string) (int, error) {
	dir, err := openPath(path)
	if err != nil {
		return -1, err
	}
	var stat unix.Stat_t
	if unix.Fstat(dir, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR || int(stat.Uid) != os.Geteuid() {
		_ = unix.Close(dir) // read-only
		return -1, errSquatted
	}
	if stat.Mode&0o777 != 0o755 {
		// Not by its name, which the owner of the parent could have made a link. A reader tells if it failed.
		_ = unix.Chmod(fmt.Sprint("/proc/self/fd/", dir), 0o755)
	}
	return dir, nil
}

// openPath opens whatever has this name, even a link, without reading or following it.
func openPath(path string) (int, error) {
	return unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// list returns the paths of the entries whose names begin with prefix.
func (s Shared) list(prefix string) (paths []string, err error) {
	entries, err := os.ReadDir(s.parent)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			paths = append(paths, filepath.Join(s.parent, entry.Name()))
		}
	}
	return paths, err
}

// Read passes on each record with the owner of its file. A live job's reaches up to now. Each moment of a job is in only one.
func (s Shared) Read(now time.Time, visit func(uid int, record Record, state State)) (unread []Unread, err error) {
	paths, err := s.list(s.prefix)
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return nil, fmt.Errorf("cannot read the usage records in %s: %w", s.parent, cmp.Or(errors.Unwrap(err), err))
	}
	owned := map[uint32][]string{}
	for _, path := range paths {
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) == nil {
			owned[stat.Uid] = append(owned[stat.Uid], path)
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(owned)) {
		var all []stated
		// One user's directories share one allowance, so that making more gains nothing.
		r := newReader(sharedSize, func(body []byte, state State) bool {
			record, ok := decodeRecord(body)
			if state == Live {
				record = record.until(now)
			}
			if ok {
				all = append(all, stated{record, state})
			}
			return ok
		})
		r.owner = &uid
		for _, path := range owned[uid] {
			if dir, err := openPath(path); err == nil {
				unread = append(unread, r.readDir(dir, path)...)
				_ = unix.Close(dir)
			}
		}
		for _, s := range withoutOverlaps(all) {
			visit(int(uid), s.Record, s.state)
		}
	}
	return unread, nil
}
