package control

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/cli"
	"vramrun/internal/fileutil"
	"vramrun/internal/ledger"
	"vramrun/internal/lookup"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// Follow copies a run's log to stdout until the run is over, and returns its status. It only reads, so a signal ends it alone.
func Follow(options cli.Options, v *voice.Voice) (launch.Status, error) {
	defer v.Flush()
	finder, err := lookup.NewFinder(ledger.At(options.LedgerDir), "--follow")
	if err != nil {
		return launch.Status{}, err
	}
	run, err := finder.Run(options.Targets[0])
	if err != nil {
		return launch.Status{}, err
	}
	log := tail{voice: v}
	for began := time.Now(); ; time.Sleep(lookup.Pause(time.Since(began))) {
		over, err := run.Check() // first, so that the last of the log is copied
		if err == nil && options.Level > voice.Quiet {
			err = log.copy(run)
		}
		if err != nil {
			return launch.Status{}, err
		}
		if over {
			break
		}
	}
	code, err := run.Status()
	if err == nil {
		v.Say("%s", run.Ending())
	}
	return launch.Status{Code: code}, err
}

// tail is the log of a run, or of a line's latest attempt.
type tail struct {
	voice *voice.Voice
	job   string
	// file is nil if the log can't be read.
	file *os.File
}

// copy prints what is new.
func (t *tail) copy(run *lookup.Run) error {
	if t.file != nil {
		if _, err := io.Copy(os.Stdout, t.file); err != nil {
			return err
		}
	}
	if t.job == run.Record.ID {
		return nil
	}
	_ = t.file.Close() // read-only, or nil
	var err error
	t.job = run.Record.ID
	if t.file, err = openLog(run.Record.Log); err != nil {
		t.voice.Say("the output of %s can't be shown: %v", run, err)
	}
	return t.copy(run)
}

func openLog(path *string) (*os.File, error) {
	if path == nil {
		return nil, errors.New("it goes to no file")
	}
	fd, log, err := fileutil.OpenRegular(unix.AT_FDCWD, *path, unix.O_RDONLY)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: *path, Err: err}
	}
	var out unix.Stat_t
	if unix.Fstat(unix.Stdout, &out) == nil && out.Dev == log.Dev && out.Ino == log.Ino {
		return nil, errors.Join(errors.New("it goes where this would print it"), unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), *path), nil
}
