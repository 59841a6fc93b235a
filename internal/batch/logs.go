package batch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"vramrun/internal/batch/journal"
	"vramrun/internal/report"
	"vramrun/internal/voice"
)

const (
	logSuffix   = ".log"
	journalName = "journal"
	lockName    = ".lock"
	slurmDir    = "slurm"
)

// logs is the directory that holds a batch's journal and its lines' output. Each of those is private.
// The directory itself is not, since the user's own files may be in it.
type logs struct {
	// dir is as the user gave it, and fullDir is absolute.
	dir, fullDir string
	journal      *journal.Writer
	// lock is shared with whatever the batch starts, so it is free only when they are all gone.
	lock *os.File
	// submitted are the tasks that an earlier run left with Slurm. At the end, they are those that no line has claimed.
	submitted []journal.Record
	// history is what earlier runs came to.
	history journal.History
	// listing is the one that the journal has already, until this run has begun.
	listing []journal.Listed
	// unlisted is release 0.1.0's listing of a script, until the journal has it.
	unlisted journal.Record
	// behind is set once a write to the journal has failed.
	behind bool
}

func (b *batch) logsDir() string {
	o := b.options.Batch
	if b.options.Logs != "" {
		return b.options.Logs
	}
	if info, err := os.Stat(o.File); o.File == "-" || o.File == "/dev/stdin" || err != nil || !info.Mode().IsRegular() {
		return "stdin.logs"
	}
	return o.File + ".logs"
}

// takeLogs takes the directory for this run, unless that is a dry one, and returns what earlier runs came to.
func (b *batch) takeLogs() (history journal.History, err error) {
	d := &logs{dir: b.logsDir()}
	if d.fullDir, err = filepath.Abs(d.dir); err != nil {
		return history, err
	}
	take := b.openLogs
	if b.options.DryRun {
		take = b.peekAtLogs
	}
	if err = take(d); err == nil {
		b.logs = d
	}
	return d.history, err
}

func (b *batch) openLogs(d *logs) error {
	if err := os.MkdirAll(d.dir, 0o777); err != nil {
		return voice.WithHint(fmt.Errorf("cannot make %s: %w", d.dir, unwrapPath(err)), "choose another directory with --logs")
	}
	var history journal.History
	var err error
	resumed := exists(d.path(journalName))
	if d.journal, history, err = journal.Open(d.path(journalName)); err != nil {
		return err
	}
	if err := b.refuseEarlier(history); err != nil {
		return err
	}
	if resumed {
		if err := d.makePrivate(history); err != nil {
			b.voice.Say("warning: other users can read the commands of the earlier run: %v", err)
		}
	}
	b.sayHistory(d, history)
	if d.journal.Unlocked {
		b.voice.Say("warning: %s is on a file system without locks, so a second run there would not be refused", d.dir)
	}
	if err := d.awaitLock(b.voice); err != nil {
		return err
	}
	if err := d.journal.Append(d.recoverResults(history)...); err != nil {
		return fmt.Errorf("cannot write %s: %w", d.path(journalName), unwrapPath(err))
	}
	if err := b.findSubmitted(d, history); err != nil {
		return err
	}
	d.history, d.listing = history, history.Listing()
	return nil
}

func (b *batch) sayHistory(d *logs, history journal.History) {
	if len(history.Last) == 0 && b.options.Batch.Resume {
		b.voice.Say("%s holds no earlier run, so every %s will run", d.dir, b.noun())
	}
	if len(history.Damaged) > 0 {
		b.voice.Say("warning: %s has %s, the first at line number %d; a success recorded there is forgotten",
			d.path(journalName), voice.Count(len(history.Damaged), "damaged record"), history.Damaged[0])
	}
}

// findSubmitted fails if an earlier run has left tasks with Slurm that this one would not pick up.
func (b *batch) findSubmitted(d *logs, history journal.History) error {
	for _, record := range history.Last {
		if d.leftWithSlurm(record) {
			d.submitted = append(d.submitted, record)
		}
	}
	if len(d.submitted) > 0 && !b.options.Batch.Slurm {
		return voice.WithHint(fmt.Errorf("an earlier run left %s with Slurm, which may still run there", voice.Count(len(d.submitted), "line")),
			"add --slurm to pick up from there; or cancel the array, and remove %s", d.path(slurmDir))
	}
	return nil
}

// leftWithSlurm takes a line's last record.
func (d *logs) leftWithSlurm(record journal.Record) bool {
	return record.Event != journal.End && isPlainName(record.Array) && isPlainName(record.Log) && exists(d.path(slurmDir, record.Array))
}

// awaitLock outlasts the lines of a batch that was killed, which are stopping themselves.
func (d *logs) awaitLock(v *voice.Voice) (err error) {
	if d.lock, err = os.OpenFile(d.path(lockName), os.O_RDWR|os.O_CREATE, report.PrivateMode); err != nil {
		return err
	}
	// Any other error is a file system without locks, which has had its warning.
	err = unix.Flock(int(d.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		v.Say("waiting for the lines of the earlier run to stop")
	}
	for errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.EINTR) {
		err = unix.Flock(int(d.lock.Fd()), unix.LOCK_EX)
	}
	return nil
}

func (d *logs) path(names ...string) string {
	return filepath.Join(append([]string{d.dir}, names...)...)
}

func (d *logs) fullPath(dir, name string) string { return filepath.Join(d.fullDir, dir, name) }

// create makes a log that is never an earlier one: 0007.log, then 0007.2.log. Line 7.2 has 0007-2.log.
func (d *logs) create(l *line) (file *os.File, name string, err error) {
	stem := fmt.Sprintf("%04d", l.Number)
	if l.Turn > 0 {
		stem += fmt.Sprint("-", l.Turn)
	}
	name = stem + logSuffix
	for n := 2; ; n++ {
		file, err = os.OpenFile(d.path(name), os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_EXCL, report.PrivateMode)
		if !errors.Is(err, fs.ErrExist) {
			break
		}
		name = fmt.Sprintf("%s.%d%s", stem, n, logSuffix)
	}
	if err != nil {
		return nil, "", err
	}
	if _, err := fmt.Fprintf(file, "%s%s\n", logHeading(l.id()), l.oneLine()); err != nil {
		_ = file.Close() // the first error is the one to tell
		d.discard(name)
		return nil, "", err
	}
	return file, name, nil
}

// logHeading comes before the command, at the top of a log.
func logHeading(id string) string { return "vramrun: line " + id + ": " }

// discard removes the log and the set-up of an attempt that never began.
func (d *logs) discard(name string) {
	_ = os.Remove(d.path(name))
	d.discardSetup(name)
}

// close sees the journal to the disk, after which no result file is needed.
func (d *logs) close() error {
	err := d.journal.Close()
	if err == nil {
		_ = os.RemoveAll(d.path(resultsDir))
	}
	return err
}

func isPlainName(name string) bool {
	return name != "" && name[0] != '.' && !strings.Contains(name, "/")
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
