package batch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/launch"
)

const (
	// choresLog is shared by a script's chores.
	choresLog = "chores" + logSuffix
	// mostChores is how many may run at once, since no booking holds them back.
	mostChores = 32
)

// chores runs the housekeeping where the batch runs, apart from the queue for GPUs.
// Each has a vramrun that books nothing, but keeps its result and stops it if the batch dies.
type chores struct {
	// start is the runner's way to start a process that outlives it, with these files as its descriptors.
	start func(launch.Command, ...*os.File) error
	queue []*line
	live  map[*chore]bool
	ended chan *chore
	// lastStart is when the latest began.
	lastStart time.Time
	backoff
}

// chore is one run of a line that needs no GPU.
type chore struct {
	line   *line
	start  journal.Record
	before journal.Record
	socket *os.File
	// ran is set, by its end, if its command was started.
	ran bool
}

// choresLeft reports whether a chore runs, or is about to.
func (b *batch) choresLeft() bool {
	return len(b.chores.live) > 0 || len(b.chores.queue) > 0 && !b.closed()
}

func (b *batch) startChores() {
	for c := &b.chores; len(c.queue) > 0 && len(c.live) < mostChores && !b.closed() && c.due(); {
		l := c.queue[0]
		c.queue = c.queue[1:]
		if err := b.startChore(l); err != nil {
			b.choreStuck(l, err, link.IsShortage(err))
		}
	}
}

func (b *batch) startChore(l *line) error {
	log, name, err := b.logs.create(l)
	if err != nil {
		return err
	}
	defer log.Close()
	c := &chore{line: l, start: journal.Record{Key: l.key, Log: name, Chore: l.minor}, before: l.last}
	if err := b.writeSetup(l, c.start.Attempt()); err != nil {
		return err
	}
	files, socket, err := b.logs.descriptors(c.start.Attempt(), log)
	if err != nil {
		return err
	}
	defer closeOwn(files)
	// Recorded first, so that a resumed batch looks for its result.
	if b.started(l, c.start, nil); b.broken == nil {
		env := link.WithArguments(b.env.Assign(l.Variables), b.command(l, c.start.Attempt())).With(link.ChoreVariable, b.options.Grace.String())
		err = b.chores.start(launch.Command{Path: launch.OwnProgram(), Args: []string{"vramrun", b.label(l)}, Env: env}, files...)
	}
	if err = cmp.Or(b.broken, err); err != nil {
		_ = socket.Close() // it was never used
		b.takeBack(l, c.before)
		return err
	}
	c.socket, b.chores.live[c], b.chores.lastStart = socket, true, time.Now()
	go func() {
		said, _ := io.ReadAll(socket) // an error is its end too
		c.ran = len(said) > 0
		b.chores.ended <- c
	}()
	return nil
}

// choreStuck puts back a chore that could not start, if the cause may pass.
func (b *batch) choreStuck(l *line, err error, mayPass bool) {
	if err = fmt.Errorf("cannot start line %s: %w", l.id(), err); mayPass {
		err = b.backOff(&b.chores.backoff, err)
	}
	if err != nil {
		b.breakDown(err)
	}
	b.chores.queue = insertInOrder(b.chores.queue, l)
}

// settleChore takes one from chores.ended.
func (b *batch) settleChore(c *chore) {
	l, attempt := c.line, c.start.Attempt()
	delete(b.chores.live, c)
	_ = c.socket.Close() // nothing is buffered
	b.logs.discardSetup(attempt)
	defer b.logs.discardResult(attempt)
	end, found := b.logs.readResult(attempt)
	switch {
	case found:
	case b.interrupted != 0:
		end = journal.Record{Status: journal.Interrupted}
	case c.ran:
		end = journal.Record{Status: journal.Failed, Reason: "its vramrun was killed"}
	default:
		b.takeBack(l, c.before)
		b.choreStuck(l, errors.New("its vramrun ended at once; see "+b.logs.path(c.start.Log)), true)
		return
	}
	b.goOn(&b.chores.backoff)
	end.Log = c.start.Log
	if l.minor && end.Status != journal.Failed {
		end.Job = nil // nothing shows it
	}
	if b.ended(l, end) {
		b.chores.queue = insertInOrder(b.chores.queue, l)
	}
}

// dismissChores tells those that run to stop, as the batch has been told.
func (b *batch) dismissChores() {
	for c := range b.chores.live {
		_, _ = c.socket.Write([]byte{b.stopWord()}) // if it has died, its end tells
	}
}
