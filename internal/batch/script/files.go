package script

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/shell"
)

const (
	// mostFiles is how many a step's record names, and mostEntries how many are looked at under one.
	mostFiles   = 100
	mostEntries = 10_000
	// directory begins the version of one.
	directory = "d:"
	// clockTick is how far a file's time may lag behind the clock.
	clockTick = 4 * time.Millisecond
)

// relative takes an absolute path.
func (s *Session) relative(path string) string {
	relative, _ := filepath.Rel(s.dir, path) // both are absolute
	return relative
}

func (u *unit) absolute(name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(u.dir, name)
}

// files are those that the step's redirections name, and any word that may be one.
func (u *unit) files() (files []journal.File) {
	add := func(name string, file journal.File) {
		const longest = 255
		if file.Path = u.absolute(name); name != "" && len(path.Base(name)) <= longest && len(files) < mostFiles &&
			!strings.ContainsAny(name, opaque+"\n") && (!strings.HasPrefix(name, "/dev/") || strings.HasPrefix(name, "/dev/shm/")) {
			file.Before = versionOf(file.Path)
			files = append(files, file)
		}
	}
	for _, c := range u.commands {
		for _, redirect := range c.redirects {
			if operator := strings.TrimLeft(redirect[0], "0123456789&"); operator == "<" {
				add(redirect[1], journal.File{})
			} else if operator[0] == '>' && (operator != ">&" || strings.Trim(redirect[1], "0123456789-") != "") {
				add(redirect[1], journal.File{Target: true, Written: operator != ">>"})
			}
		}
		words := shell.Unwrap(c.words)
		if role := shell.RoleOf(words); role == shell.SetUp || role == shell.Printer || c.kind == "function" || shell.Among(" sleep date ", words[0]) {
			continue
		} else if role == shell.Work {
			for _, word := range words[1:] {
				if value := word[strings.LastIndex(word, "=")+1:]; !strings.HasPrefix(value, "-") {
					add(value, journal.File{})
				}
			}
			continue
		}
		isTee := path.Base(words[0]) == "tee"
		for _, word := range words[1:] {
			if !strings.HasPrefix(word, "-") && word != "]" {
				add(word, journal.File{Target: isTee, Written: isTee && !u.appends || shell.Among(" mkdir rm ", words[0])})
			}
		}
		if shell.Among(" ls find du ", words[0]) && len(files) == 0 {
			add(".", journal.File{})
		}
	}
	return files
}

// noteFiles finds out what the step has done to them. A directory counts only if it came or went.
func (u *unit) noteFiles() {
	for i := range u.step.Files {
		file := &u.step.Files[i]
		file.After = versionOf(file.Path)
		file.Written = file.Written || !file.Target && u.hasRole(shell.Writer) && !sameFile(file.Before, file.After)
	}
	if u.hasRole(shell.Work) {
		u.step.Files = slices.DeleteFunc(slices.Clone(u.step.Files), func(file journal.File) bool { return file.Before+file.After == "" })
	}
}

// versionOf is "" for a file that is missing.
func versionOf(name string) string {
	info, err := os.Lstat(name)
	if err != nil {
		return ""
	}
	version := fmt.Sprintf("%x.%x.%x", info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano())
	if info.IsDir() {
		return directory + version
	}
	return version
}

func isDirectory(version string) bool { return strings.HasPrefix(version, directory) }

func isRegular(version string) bool { return version != "" && !isDirectory(version) }

func sameFile(a, b string) bool { return a == b || isDirectory(a) && isDirectory(b) }

// isTaken is true of a file that the step only reads, or moves away.
func isTaken(file journal.File) bool { return !file.Target && (!file.Written || file.After == "") }

// overwrites is true of a file that the step makes anew, whatever was in it.
func (u *unit) overwrites(file journal.File) bool {
	return file.Written && (file.Target || u.runs(" cp ") && isRegular(file.After))
}

// covers reports whether a name or a pattern stands for the file, or for a directory above it.
func covers(pattern, name string) bool {
	for ; len(name) > len("/"); name = filepath.Dir(name) {
		if matches, _ := filepath.Match(pattern, name); matches || pattern == name {
			return true
		}
	}
	return false
}

// span has the times of the oldest file and the newest thing that a name or a pattern stands for. They are zero if there is none.
type span struct{ oldest, newest time.Time }

// spanOf leaves out the batch's own logs. A tree that is too large is taken to hold anything.
func (s *Session) spanOf(pattern string) (times span) {
	names, _ := filepath.Glob(pattern) // a name need not be a pattern
	entries := 0
	for _, name := range slices.Compact(append(names, pattern)) {
		_ = filepath.WalkDir(name, func(name string, _ fs.DirEntry, _ error) error { // what can't be read is passed over
			if entries++; entries > mostEntries {
				times = span{s.past.began.Add(time.Nanosecond), time.Now()}
				return fs.SkipAll
			} else if name == s.Logs && name != pattern {
				return fs.SkipDir
			}
			if info, err := os.Stat(name); err == nil {
				if changed := info.ModTime(); !info.IsDir() && (times.oldest.IsZero() || changed.Before(times.oldest)) {
					times.oldest = changed
				}
				if changed := info.ModTime(); changed.After(times.newest) {
					times.newest = changed
				}
			}
			return nil
		})
	}
	if times.oldest.IsZero() {
		times.oldest = times.newest
	}
	return times
}

// sizeIn is that of a regular file's version.
func sizeIn(version string) (size int64) {
	var inode uint64
	_, _ = fmt.Sscanf(version, "%x.%x.", &inode, &size) // a missing file has none
	return size
}
