package batch

import (
	"errors"
	"os"
	"slices"
	"strings"

	"vramrun/internal/report"
	"vramrun/internal/voice"
)

// setupDir has, for each attempt of a script's job, the code that gives it the script's directory, variables and files. That may hold secrets.
const setupDir = ".setup"

// command is what runs the line, for the attempt that has this name.
func (b *batch) command(l *line, attempt string) []string {
	if !b.isScript {
		return []string{b.shell, "-c", l.Script}
	}
	setup := ". " + voice.ShellWord(b.logs.fullPath(setupDir, attempt)) + " || exit\n"
	return []string{b.shell, "-c", setup + l.Script, b.options.Batch.File}
}

// writeSetup makes the file that command reads, if it reads one.
func (b *batch) writeSetup(l *line, attempt string) error {
	if !b.isScript {
		return nil
	}
	if err := os.MkdirAll(b.logs.path(setupDir), report.PrivateDirMode); err != nil {
		return err
	}
	return writePrivate(b.logs.path(setupDir, attempt), []byte(strings.Join(l.Setup, "")))
}

// writePrivate makes the file anew, so that it can't keep another's mode.
func writePrivate(path string, content []byte) error {
	_ = os.Remove(path) // OpenFile tells
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, report.PrivateMode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

// discardSetup may leave the file to removeSetups.
func (d *logs) discardSetup(attempt string) { _ = os.Remove(d.path(setupDir, attempt)) }

// removeSetups spares those of the tasks that are left with Slurm. It also takes what a killed run left.
func (b *batch) removeSetups() {
	var needed []string
	for _, record := range b.logs.submitted {
		needed = append(needed, record.Log)
	}
	for _, l := range b.lines {
		if l.leftWithSlurm {
			needed = append(needed, l.last.Log)
		}
	}
	entries, _ := os.ReadDir(b.logs.path(setupDir)) // a list has none
	for _, entry := range entries {
		if !slices.Contains(needed, entry.Name()) {
			b.logs.discardSetup(entry.Name())
		}
	}
	_ = os.Remove(b.logs.path(setupDir)) // only if it is empty
}
