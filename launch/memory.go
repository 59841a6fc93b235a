package launch

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// MemoryFile returns a file with this content that is on no disk.
func MemoryFile(content string) (*os.File, error) {
	fd, err := unix.MemfdCreate("vramrun", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "memory")
	if _, err := file.WriteString(content); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
