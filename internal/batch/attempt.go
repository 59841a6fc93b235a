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

// attempt is one run of a line on this machine: a vramrun process, and our end of its socket.
type attempt struct {
	line    *line
	log     string
	process *launch.Process
	socket  *os.File

	// avoid has the GPUs that it was told to do without, and before is the line's record at its launch.
	avoid    []string
	before   journal.Record
	launched time.Time
	// driverFault is one that another line met while this one's command ran.
	driverFault error
	// lesson is nil unless its size is a guess from the lines like it. That is 0 for a whole GPU.
	lesson *lesson
	guess  int64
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
}

// news with no stage is an attempt's last.
type news struct {
	attempt *attempt
	link.Message
}

func (r *local) launch(l *line) (*attempt, error) {
	if err := tasks.Check(firstThreads + moreThreads*len(r.live)); err != nil {
		return nil, err
	}
	log, name, err := r.logs.create(l)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	a := &attempt{line: l, log: name, avoid: r.gpus.avoid(l, time.Now()), before: l.last, launched: time.Now()}
	r.guessSize(a)
	if a.process, a.socket, err = r.spawn(a, log); err != nil {
		r.logs.discard(name)
		r.logs.discardResult(name)
		return nil, err
	}
	go r.listen(a, l.excused < mostExcuses)
	return a, nil
}

// listen passes the attempt's messages to the loop. If its command has failed, the last may bring an excuse.
func (r *local) listen(a *attempt, excusable bool) {
	var last link.Message
	for reader := bufio.NewReader(a.socket); ; {
		var message link.Message
		if text, err := reader.ReadBytes('\n'); err != nil || json.Unmarshal(text, &message) != nil {
			break
		}
		// A booked line says nothing more until it is let start, unless it has given up.
		if last = message; message.Stage != link.Booked || reader.Buffered() == 0 {
			r.news <- news{a, message}
		}
	}
	<-a.process.Done()
	final := news{attempt: a}
	if excusable && last.Stage == link.Ended && !last.Stopped && failedOffGPU(last.Job) {
		final.Fault = r.probe(uuidsOf(last.Job))
	}
	r.news <- final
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

// spawn starts the line's vramrun. Detached, it can't hang on the terminal, and outlives a kill of our group for long enough to clean up.
func (r *local) spawn(a *attempt, log *os.File) (*launch.Process, *os.File, error) {
	if err := r.writeSetup(a.line, a.log); err != nil {
		return nil, nil, err
	}
	files, socket, err := r.logs.descriptors(a.log, log)
	if err != nil {
		return nil, nil, err
	}
	defer closeOwn(files)
	env := r.environment(a.line, a.log).With(link.SocketVariable, strconv.Itoa(os.Getpid())).With(link.AvoidVariable, strings.Join(a.avoid, " "))
	if a.guess > 0 {
		env = env.With(link.PeakVariable, fmt.Sprint(a.lesson.peak))
	}
	process, err := r.start(launch.Command{Path: launch.OwnProgram(), Args: []string{"vramrun", r.label(a.line)}, Env: env}, files...)
	if err != nil {
		_ = socket.Close() // it was never used
		return nil, nil, err
	}
	return process, socket, nil
}

func (r *local) start(command launch.Command, files ...*os.File) (*launch.Process, error) {
	descriptors := make([]int, len(files))
	for i, file := range files {
		descriptors[i] = int(file.Fd())
	}
	return r.supervisor.StartDetached(command, descriptors...)
}

// descriptors returns the files that an attempt's vramrun is given, in order, and our end of its socket.
func (d *logs) descriptors(attempt string, log *os.File) (files []*os.File, socket *os.File, err error) {
	files = []*os.File{1: log, 2: log, link.LockFD: d.lock, link.ResultFD: nil}
	if files[link.ResultFD], err = d.reserveResult(attempt); err == nil {
		files[0], err = os.Open(os.DevNull)
	}
	var ends [2]int
	if err == nil {
		// Not blocking, so that neither side spends a thread on it.
		ends, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	}
	if err != nil {
		closeOwn(files)
		return nil, nil, err
	}
	files[link.SocketFD] = os.NewFile(uintptr(ends[1]), "batch")
	return files, os.NewFile(uintptr(ends[0]), "line"), nil
}

// closeOwn closes the files that descriptors opened. Nothing is buffered.
func closeOwn(files []*os.File) {
	_, _, _ = files[0].Close(), files[link.SocketFD].Close(), files[link.ResultFD].Close()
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
	a.process.Signal(syscall.SIGCONT)   // a stopped process would not hear
}

// result is the attempt's End record.
func (r *local) result(a *attempt) (record journal.Record) {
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
		record = record.Stopped(r.interrupted == syscall.SIGHUP)
	}
	if a.stage != link.Ended {
		if saved, found := r.logs.readResult(a.log); found {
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
