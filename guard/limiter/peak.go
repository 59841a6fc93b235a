package limiter

import (
	"path/filepath"
	"strings"
)

// Peak returns the most that the job has held on a GPU, contexts included, or 0
// without [Config.Peaks]. It is exact if the library has missed no higher moment
// of the processes that it is in, managed memory aside.
func (l *Limiter) Peak(uuid string) (bytes int64, exact bool) {
	entry, err := l.entry(uuid)
	if err != nil {
		return 0, false
	}
	mark := l.file.highWaterOf(entry)
	bytes = mark.bytes.Load()
	return bytes, bytes > 0 && mark.doubted.Load() <= bytes
}

// NoteIncomplete says that the current sample may leave out some of the job's
// memory, so that it can't make a peak exact. It comes before [Limiter.Reconcile].
func (l *Limiter) NoteIncomplete() { l.incomplete.Store(true) }

// Counts reports whether a process counts its memory here, given its /proc/PID/maps.
// One that has the library does so before it has any.
func (l *Limiter) Counts(maps string) bool {
	return strings.Contains(maps, "/"+filepath.Base(l.file.Name()))
}

// Mentioned reports whether the library is in a process's LD_PRELOAD, or in its /proc/PID/maps.
func Mentioned(text string) bool { return strings.Contains(text, "/"+libraryPrefix) }

func (c *counters) highWaterOf(entry *gpu) *highWater {
	place := 0
	for &c.gpus[place] != entry {
		place++
	}
	return &c.highWaters[place]
}

// EndSamples says that no more will be taken, so that no process waits for one.
func (l *Limiter) EndSamples() { l.file.timeout.Store(0) }
