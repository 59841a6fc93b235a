package limiter

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// places lists where the files may go, best first. The last two can be emptied at logout, under a running job.
var places = func() []string {
	cache, _ := os.UserCacheDir()
	return slices.Compact([]string{os.TempDir(), "/tmp", "/var/tmp", cache, "/dev/shm", os.Getenv("XDG_RUNTIME_DIR")})
}

// inPrivateDir calls use in each safe directory until it succeeds.
func inPrivateDir[T any](purpose string, use func(dir string) (T, error)) (result T, err error) {
	var reasons []string
	for _, place := range places() {
		if !filepath.IsAbs(place) {
			continue
		}
		dir, err := privateDir(place)
		if err == nil {
			if result, err = use(dir); err == nil {
				return result, nil
			}
		}
		reasons = append(reasons, err.Error())
	}
	return result, fmt.Errorf("there is nowhere safe to %s: %s", purpose, strings.Join(reasons, "; "))
}

// privateDir returns a directory in place whose contents no other user can change or replace.
func privateDir(place string) (string, error) {
	place, err := filepath.EvalSymlinks(place)
	if err != nil {
		return "", err
	}
	if strings.ContainsAny(place, ": $") {
		return "", fmt.Errorf("%q can't be written in %s", place, preloadVariable)
	}
	for above := place; ; above = filepath.Dir(above) {
		if err := checkDir(above, true); err != nil {
			return "", err
		}
		if above == "/" {
			break
		}
	}
	dir := filepath.Join(place, fmt.Sprintf("vramrun-limiter-%d", os.Geteuid()))
	if err := os.Mkdir(dir, 0o711); err == nil {
		_ = os.Chmod(dir, 0o711) // Past the umask, for a child that changes to another user.
	} else if !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return dir, checkDir(dir, false)
}

// checkDir lets an ancestor be root's, and be open to others if it is sticky.
func checkDir(dir string, ancestor bool) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	switch {
	case !info.IsDir():
		return fmt.Errorf("%s is not a directory", dir)
	case owner != os.Geteuid() && (!ancestor || owner != 0):
		return fmt.Errorf("%s belongs to another user", dir)
	case info.Mode()&0o022 != 0 && (!ancestor || info.Mode()&fs.ModeSticky == 0):
		return fmt.Errorf("other users can write to %s", dir)
	}
	return nil
}
