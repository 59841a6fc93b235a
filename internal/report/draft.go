package report

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	draftPrefix = ".vramrun-"
	// A draft that is older than this was left by a kill.
	draftMaxAge = 24 * time.Hour
	// mostSwept keeps a huge directory from delaying the exit.
	mostSwept = 4096
)

// draft makes a file beside the target, to be renamed over it.
func (t *Target) draft(mode os.FileMode) (*os.File, error) {
	dir, _ := filepath.Split(t.path)
	return os.OpenFile(dir+draftPrefix+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
}

// sweep removes this user's abandoned drafts from beside the target, as far as it can.
func (t *Target) sweep() {
	dir, _ := filepath.Split(t.path)
	listing, err := os.Open(dir + ".")
	if err != nil {
		return
	}
	defer func() { _ = listing.Close() }() // read-only
	names, _ := listing.Readdirnames(mostSwept)
	for _, name := range names {
		random, found := strings.CutPrefix(name, draftPrefix)
		if !found || !regexp.MustCompile(`^[A-Z2-7]{26,}$`).MatchString(random) {
			continue
		}
		var stat unix.Stat_t
		if unix.Lstat(dir+name, &stat) == nil && int(stat.Uid) == os.Geteuid() && time.Since(time.Unix(stat.Mtim.Unix())) > draftMaxAge {
			_ = unix.Unlink(dir + name)
		}
	}
}
