package limiter

import (
	_ "embed" // For the library.
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The file is empty. The overlay that build.sh writes puts the library in its place.
//
//go:embed library.slot
var library string

// ErrNotBuiltIn is the error in a vramrun from a plain go build.
var ErrNotBuiltIn = errors.New("this vramrun was built without the allocation limiter, which install.sh adds")

const (
	libraryPrefix = "libvramrun-"
	// AddressSanitizer refuses to start behind a preloaded library, unless that has "libasan.so" in
	// its name. It fears for its malloc, which this one leaves alone.
	librarySuffix = "-before-libasan.so"
)

func isLibrary(path string) bool { return strings.HasPrefix(filepath.Base(path), libraryPrefix) }

// unpack returns the path of the library in dir. All runs of one build share
// the file, and it is never removed: the loader complains of a missing preload.
func unpack(dir string) (string, error) {
	hash := fnv.New64a()
	hash.Write([]byte(library))
	path := filepath.Join(dir, fmt.Sprintf("%s%016x%s", libraryPrefix, hash.Sum64(), librarySuffix))
	if intact(path) {
		now := time.Now()
		_ = os.Chtimes(path, now, now) // Against tmp cleaners.
		return path, nil
	}
	draft, err := createScratch(dir)
	if err != nil {
		return "", err
	}
	defer func() { _, _ = os.Remove(draft.Name()), draft.Close() }()
	if _, err = draft.WriteString(library); err == nil {
		err = mayExecute(draft.Name())
	}
	if err == nil {
		err = draft.Chmod(0o644) // A child may change to another user.
	}
	// Only a damaged copy is replaced. A job that has just unpacked its own would take that for a removal.
	if err == nil && os.Link(draft.Name(), path) != nil && !intact(path) {
		err = os.Rename(draft.Name(), path)
	}
	return path, err
}

func intact(path string) bool {
	content, err := os.ReadFile(path)
	return err == nil && string(content) == library && mayExecute(path) == nil
}

// mayExecute tries what the loader will, which a noexec mount or a security policy may forbid.
func mayExecute(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	mapping, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE)
	if err != nil {
		return fmt.Errorf("%s does not allow programs: %w", filepath.Dir(path), err)
	}
	return unix.Munmap(mapping)
}
