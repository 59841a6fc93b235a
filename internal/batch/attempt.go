package batch

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/batch/tasks"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
)

const (
	// relaunchAfter is when a launch that failed is tried again, if no attempt has ended.
	relaunchAfter = time.Second
	// An attempt is launched only while a limit on processes leaves firstThreads, and moreThreads for each that
	// is there already. Rerunning can't make up for a command whose fork fails halfway through its work.
	firstThreads, moreThreads = 16, 32
)

// attempt is one run of a line or a chore on this machine: a vramrun process, and our end of its socket.
type attempt struct {
	line    *line
	log     string
	process *launch.Process
	socket  *os.File

	// avoid has the GPUs that it was told to do without, and before is the line's record at its launch.
	avoid    []string
	before   journal.Record
	launched time.Time
	// probe is nil unless a failure of its command may yet be put down to the driver.
	probe func(uuids []string) string
	// driverFault is one that another line met while this one's command ran.
	driverFault error
	// guessed is set if the batch sizes it. Guess is the peak that it starts with, or 0 for a whole GPU, and resized what it has booked since.
	guessed        bool
	guess, resized int64
	// size is what it has been measured at so far.
	size link.Size
	// These are set once it has shared a GPU under a guess, and once a guess there has been outgrown.
	shared, besideOutgrown bool
	// recalled is set once it has been dismissed because its guess or avoid, or an earlier line's, has changed.
	recalled bool

	// These are from its latest message.
	stage   link.Stage
	heard   time.Time
	job     *report.Report
	stopped bool
	// fault is what was wrong with the machine, if that is why the attempt ended.
	fault error

	// called is set once it may join the queue, began once its command may start, and dismissed once it has been told to stop.
	called, began, dismissed bool
	// ran is set once its command has started.
	ran bool
	// stalled is set once its wait has had a message.
	stalled bool
	// gone is set once its process has ended, and all of its messages have been heard.
	gone bool
	// inFull is set if its peak was measured in full.
	inFull bool
}

// news with no stage is an attempt's last.
type news struct {
	attempt *attempt
	link.Message
}

func (b *batch) mayLaunch() bool { return !b.closed() && time.Since(b.starved) >= relaunchAfter }

// launch starts the attempt's vramrun, which then waits for a permit.
func (b *batch) launch(a *attempt) error {
	if err := tasks.Check(firstThreads + moreThreads*b.underway); err != nil {
		return err
	}
	log, name, err := b.logs.create(a.line)
	if err != nil {
		return err
	}
	defer log.Close()
	a.log, a.before, a.launched = name, a.line.last, time.Now()
	null, err := os.Open(os.DevNull)
	if err == nil {
		defer null.Close()
		err = b.writeSetup(a.line, name)
	}
	if err == nil {
		err = b.spawn(a, b.attemptEnvironment(a), b.label(a.line), [3]*os.File{null, log, log})
	}
	if err != nil {
		b.logs.discard(name)
		b.logs.tidy(a)
		return err
	}
	b.underway++
	go b.listen(a)
	return nil
}

// launchFailed waits for the batch's other attempts to end. With none, a shortage is a fault of the machine, and goes to holdBack.
func (b *batch) launchFailed(l *line, err error, holdBack func(error)) {
	switch err = fmt.Errorf("cannot start line %s: %w", l.id(), err); {
	case b.underway > 0:
		b.starved = time.Now()
		b.voice.WarnOnce("launch", "%v; trying again as other lines end", err)
	case link.IsShortage(err):
		holdBack(err)
	default:
		b.breakDown(err)
	}
}

// retire is for an attempt that has been settled.
func (b *batch) retire(a *attempt) {
	b.underway, b.starved = b.underway-1, time.Time{}
	b.logs.tidy(a)
}

// listen passes the attempt's messages to the loop. If its command has failed, the last may bring an excuse.
func (b *batch) listen(a *attempt) {
	var last link.Message
	for reader := bufio.NewReader(a.socket); ; {
		var message link.Message
		if text, err := reader.ReadBytes('\n'); err != nil || json.Unmarshal(text, &message) != nil {
			break
		}
		// A booked line says nothing more until it is let start, unless it has given up.
		if message.Stage != link.Measured {
			last = message
		}
		if message.Stage != link.Booked || reader.Buffered() == 0 {
			b.news <- news{a, message}
		}
	}
	<-a.process.Done()
	final := news{attempt: a}
	if a.probe != nil && last.Stage == link.Ended && !last.Stopped && failedOffGPU(last.Job) {
		final.Fault = a.probe(uuidsOf(last.Job))
	}
	b.news <- final
}

func (a *attempt) hear(message link.Message) {
	if message.Fault != "" {
		a.fault = voice.WithHint(errors.New(message.Fault), "%s", message.Hint)
	}
	if a.gone = message.Stage == ""; !a.gone {
		a.stage, a.heard, a.job, a.stopped = message.Stage, time.Now(), cmp.Or(message.Job, a.job), message.Stopped
		a.ran = a.ran || a.stage == link.Running
	}
}

// spawn starts the attempt's vramrun. Detached, it can't hang on the terminal, and outlives a kill of our group for long enough to clean up.
func (b *batch) spawn(a *attempt, env launch.Env, label string, stdio [3]*os.File) error {
	result, err := b.logs.reserveResult(a.log)
	if err != nil {
		return err
	}
	defer result.Close()
	// Not blocking, so that neither side spends a thread on it.
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(ends[1]) }() // nothing is buffered
	a.socket = os.NewFile(uintptr(ends[0]), "line")
	command := launch.Command{Path: launch.OwnProgram(), Args: []string{"vramrun", label}, Env: env}
	descriptors := []int{int(stdio[0].Fd()), int(stdio[1].Fd()), int(stdio[2].Fd()), link.SocketFD: ends[1], link.LockFD: int(b.logs.lock.Fd()), link.ResultFD: int(result.Fd())}
	a.process, err = b.supervisor.StartDetached(command, descriptors...)
	return err
}

func (b *batch) attemptEnvironment(a *attempt) launch.Env {
	if l := a.line; l.Chore {
		return choreEnvironment(b.env.Assign(l.Variables), b.command(l, a.log), b.options.Grace)
	}
	env := b.environment(a.line, a.log).With(link.SocketVariable, strconv.Itoa(os.Getpid())).With(link.AvoidVariable, strings.Join(a.avoid, " "))
	if a.line.restarts > 0 {
		env = env.With(link.RestartsVariable, fmt.Sprint(a.line.restarts))
	}
	if a.guess > 0 {
		env = env.With(link.PeakVariable, fmt.Sprint(a.guess))
	}
	return env
}

// tidy lets go of all but the log of an attempt.
func (d *logs) tidy(a *attempt) {
	_ = a.socket.Close() // nothing is buffered
	d.discardResult(a.log)
	d.discardSetup(a.log)
}

// permit lets the line take its next step, and sets the flag that says so.
func (a *attempt) permit(step *bool) {
	*step = true
	_, _ = a.socket.Write([]byte{link.Permit}) // if it has died, its end tells
}

func (a *attempt) dismiss() { a.dismissWith(link.Dismiss) }

func (a *attempt) dismissWith(word byte) {
	if a.dismissed {
		return
	}
	a.dismissed = true
	_, _ = a.socket.Write([]byte{word}) // if it has died, its end tells
	// The word is read only once. The socket's end also reaches a watcher's successor.
	if raw, err := a.socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
	}
	a.process.Signal(syscall.SIGCONT) // a stopped process would not hear
}

// result is the attempt's End record.
func (b *batch) result(a *attempt) (record journal.Record) {
	switch exit := a.process.Status(); {
	case a.stage == link.Ended:
		record = journal.Verdict(a.job)
	case exit.Signal == syscall.SIGKILL:
		record = journal.Record{Status: journal.Failed, Reason: "its vramrun " + describeExit(exit)}
	default:
		// A vramrun that crashes still waits for its command, and ends as that did.
		record = journal.Verdict(&report.Report{Outcome: report.Finished, ExitCode: exit.Code, Signal: report.Known(unix.SignalName(exit.Signal))})
		record.Job = nil
	}
	// A command that saves its state on TERM and exits with 0 has still not done its work.
	if record.Status != journal.Cancelled && (a.stopped || a.dismissed && (record.Status != journal.Succeeded || record.Job == nil)) {
		record = record.Stopped(b.interrupted == syscall.SIGHUP)
	}
	if a.stage != link.Ended {
		if saved, found := b.logs.readResult(a.log); found {
			record = saved
		}
	}
	record.Log = a.log
	return record
}

func describeExit(exit launch.Status) string {
	if exit.Signal != 0 {
		return "was killed by " + cmp.Or(unix.SignalName(exit.Signal), exit.Signal.String())
	}
	return fmt.Sprint("exited with ", exit.Code)
}

func uuidsOf(job *report.Report) (uuids []string) {
	if job != nil {
		for _, device := range job.Devices {
			uuids = append(uuids, device.UUID)
		}
	}
	return uuids
}
