package usage

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
	"vramrun/internal/voice"
)

// State is what has become of a record's job.
type State int

// The states.
const (
	// Final: the job wrote its last word.
	Final State = iota
	// Live: it still waits or runs.
	Live
	// Killed: its vramrun or the machine died, and the record is as it was last written.
	Killed
)

// Unread is a file or a directory that could not be read, or not all of it.
type Unread struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// reader reads one user's log, in a time that is bounded whatever is there.
type reader struct {
	// visit reports whether it understood the record. It may be given one twice.
	visit func(body []byte, state State) bool
	// owner, if set, is whose a file must be. A hard link to another user's would count that user twice.
	owner *uint32
	// prefix, if set, is what the names of the files to read begin with.
	prefix string
	// bytesLeft is what may still be read.
	bytesLeft int64
	// sizes has the files that were read without a fault, by inode.
	sizes map[uint64]int64
}

// newReader allows for more than the log's size, since pruning comes after growth, and some files are read twice.
func newReader(size int64, visit func([]byte, State) bool) *reader {
	return &reader{visit: visit, bytesLeft: 3 * size, sizes: map[uint64]int64{}}
}

var errTooLarge = errors.New("it is more than vramrun keeps for one user")

// readDir reads the drafts first, so that it finds the final record of a job that ends meanwhile.
// It goes round twice, since a file may have been put aside, or have been read in the middle of a write.
func (r *reader) readDir(dir int, path string) (unread []Unread) {
	for range 2 {
		names, err := list(dir, int(max(r.bytesLeft, 0)/leastCost)+1)
		if unread = nil; err != nil {
			unread = []Unread{{path, err.Error()}}
		}
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, r.prefix) }) {
			if err := r.readFile(dir, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				unread = append(unread, Unread{filepath.Join(path, name), err.Error()})
			}
		}
	}
	return unread
}

// list returns the files of records among a directory's first entries, or among all for -1, in order.
func list(dir, most int) ([]string, error) {
	fd, err := unix.Openat(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), ".")
	defer file.Close()
	names, _ := file.Readdirnames(most) // an empty directory is an error too
	if len(names) == most {
		err = errTooLarge
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, logSuffix) }), err
}

func (r *reader) readFile(dir int, name string) error {
	r.bytesLeft -= leastCost
	// An empty file is passed over too, since its job may have been killed before it let others read it.
	var stat unix.Stat_t
	if unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && r.sizes[stat.Ino] == stat.Size {
		return nil
	}
	fd, stat, err := fileutil.OpenRegular(dir, name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	switch {
	case r.owner != nil && stat.Uid != *r.owner:
		return errors.New("it is not the file of the directory's owner")
	case stat.Size > r.bytesLeft:
		return errTooLarge
	}
	r.bytesLeft -= stat.Size
	content := make([]byte, stat.Size)
	n, err := unix.Pread(fd, content, 0)
	if err != nil {
		return err
	}
	bad := 0
	for line := range bytes.Lines(content[:n]) {
		if line = bytes.TrimRight(line, " \r\n"); len(line) > 0 && !r.readLine(fd, line) {
			bad++
		}
	}
	if bad > 0 {
		return fmt.Errorf("it has %s that this release cannot understand", voice.Count(bad, "line"))
	}
	r.sizes[stat.Ino] = stat.Size
	return nil
}

func (r *reader) readLine(fd int, line []byte) bool {
	sumText, summed, _ := bytes.Cut(line, []byte{' '})
	lockText, body, _ := bytes.Cut(summed, []byte{' '})
	sum, sumErr := strconv.ParseUint(string(sumText), 16, 32)
	at, lockErr := strconv.ParseUint(string(lockText), 16, 32)
	if sumErr != nil || lockErr != nil || crc32.ChecksumIEEE(summed) != uint32(sum) {
		return false
	} else if at == 0 {
		return r.visit(body, Final)
	}
	if lock, _ := fileutil.FindLock(fd, unix.F_RDLCK, int64(at), 1); lock != nil {
		return r.visit(body, Live)
	}
	var stat unix.Stat_t // a job that ends removes its draft, and then unlocks it
	return unix.Fstat(fd, &stat) == nil && stat.Nlink == 0 || r.visit(body, Killed)
}
