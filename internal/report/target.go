package report

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A file that holds a command's words is its owner's alone, whatever the umask, since any word may be a token.
const (
	PrivateMode    fs.FileMode = 0o600
	PrivateDirMode fs.FileMode = 0o700
	// OthersMode is the permissions of the group and of everybody else.
	OthersMode fs.FileMode = 0o077
	plainMode  fs.FileMode = 0o666
)

// Target is a file that will be written when the run ends.
type Target struct {
	path string
	// stream is set for a pipe, a device or an inherited descriptor, which cannot be replaced.
	stream   *os.File
	progress chan struct{}
}

// ExpandPath puts the job's id in place of %j, and % in place of %%.
func ExpandPath(pattern, id string) string {
	return strings.NewReplacer("%%", "%", "%j", id).Replace(pattern)
}

// Prepare checks now that path can be written later. It leaves an existing file as it is.
func Prepare(path string) (*Target, error) {
	target, err := prepare(path)
	if err != nil {
		return nil, cannotWrite(path, err)
	}
	target.progress = make(chan struct{}, 1)
	return target, nil
}

func prepare(path string) (*Target, error) {
	if fd, named := Descriptor(path); named {
		stream, err := duplicate(fd)
		return &Target{path: path, stream: stream}, err
	}
	info, err := os.Stat(path)
	exists := err == nil
	switch {
	case !exists && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case exists && info.IsDir() || strings.HasSuffix(path, "/"):
		return nil, unix.EISDIR
	case exists && !info.Mode().IsRegular():
		stream, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
		return &Target{path: path, stream: stream}, err
	case exists:
		if err := unix.Access(path, unix.W_OK); err != nil {
			return nil, err
		}
	}
	target := &Target{path: followLinks(path)}
	probe, err := target.draft(PrivateMode)
	if err != nil {
		return nil, err
	}
	_, err = probe.WriteString("\n") // a full disk still makes empty files
	return target, errors.Join(err, probe.Close(), os.Remove(probe.Name()))
}

// Descriptor returns the inherited descriptor that a path names, if it names one.
func Descriptor(path string) (fd int, named bool) {
	if fd = slices.Index([]string{"/dev/stdin", "/dev/stdout", "/dev/stderr"}, path); fd >= 0 {
		return fd, true
	}
	dir, number := filepath.Split(path)
	fd, err := strconv.Atoi(number)
	return fd, err == nil && (dir == "/dev/fd/" || dir == "/proc/self/fd/")
}

// duplicate shares an inherited descriptor's offset, which opening its path would not.
func duplicate(fd int) (*os.File, error) {
	flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	mode, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil || flags&unix.FD_CLOEXEC != 0 || mode&unix.O_ACCMODE == unix.O_RDONLY {
		return nil, unix.EBADF
	}
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	return os.NewFile(uintptr(copied), "inherited"), err
}

// followLinks finds the file to replace, which need not exist yet, so that a link to it stays one.
func followLinks(path string) string {
	for range 40 { // the kernel's own limit
		next, err := os.Readlink(path)
		if err != nil {
			break
		}
		if dir, _ := filepath.Split(path); !filepath.IsAbs(next) {
			next = dir + next
		}
		path = next
	}
	return path
}

// File is the full path of a plain file, and "" for a stream.
func (t *Target) File() string {
	if t.stream != nil {
		return ""
	}
	path, _ := filepath.Abs(t.path) // without a working directory, it can't be written anyway
	return path
}

// open is for content that is written as it comes.
func (t *Target) open() (*os.File, error) {
	if t.stream != nil {
		return t.stream, nil
	}
	return os.Create(t.path)
}

// Write gives the file its content in one step: a reader sees the old or the new.
func (t *Target) Write(content []byte) error {
	return t.finish(func() error { return t.write(content, 0) })
}

// write gives the file none of the withheld permissions.
func (t *Target) write(content []byte, withheld fs.FileMode) error {
	if t.stream != nil {
		_, err := paced{t.stream, t.progress}.Write(content)
		return err
	}
	defer t.sweep()
	mode := plainMode &^ withheld
	draft, err := t.draft(mode)
	if err != nil {
		return err
	}
	if old, err := os.Stat(t.path); err == nil {
		mode = old.Mode().Perm() &^ withheld
		_ = draft.Chmod(mode) // some file systems have no modes
	}
	if _, err = draft.Write(content); err == nil {
		err = draft.Sync()
	}
	if err = errors.Join(err, draft.Close()); err == nil {
		err = os.Rename(draft.Name(), t.path)
	}
	if err != nil {
		_ = os.Remove(draft.Name()) // the first error is the one to tell
	}
	if errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EPERM) {
		// A mount point, or another user's file in a sticky directory, can be written but not replaced.
		_ = os.Chmod(t.path, mode) // who may read another user's file is their choice
		return os.WriteFile(t.path, content, mode)
	}
	return err
}

// cannotWrite words an error, if there is one. It leaves out the draft's name, which would mean nothing to the user.
func cannotWrite(path string, err error) error {
	if err == nil {
		return nil
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot write %s: its directory does not exist", path)
	}
	return fmt.Errorf("cannot write %s: %w", path, err)
}
