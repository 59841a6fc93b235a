package link

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/job"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
	"vramrun/watch"
)

const (
	// lastMoment is how long a command may still run before its batch's stop is passed on.
	// One that has done its work and is exiting must not be told to stop, or it would run again.
	lastMoment = 200 * time.Millisecond
	// permitTimeout is how long a line keeps its booking for a batch that doesn't answer, as on a stalled disk.
	permitTimeout = 10 * time.Second
	// worthSync is how long a command must have run for its result to be worth a wait for the disk.
	worthSync = time.Second
)

// socketLine is a line's side of the socket.
type socketLine struct {
	socket   *os.File
	batchPID int
	permits  chan struct{}
	voice    *voice.Voice
	// plateau and told belong to the sampling. Sizes has the latest that is yet to be sent.
	plateau watch.Plateau
	told    Size
	sizes   chan Size

	mu sync.Mutex
	// result is nil once it has the last word.
	result  *journal.ResultFile
	command *launch.Process
	booking job.Booking
	// judged is set if a finding can still fail a command that has exited with 0.
	judged bool
	// unwanted is set when the batch ends, dismisses the line or leaves it waiting, and hungUp if that was for a hang-up.
	unwanted, hungUp bool
}

// socketObserver also returns a context that ends when the batch wants the line gone, or has died.
func socketObserver(batchPID int, v *voice.Voice) (context.Context, job.Observer) {
	socket, result := os.NewFile(SocketFD, "batch"), journal.NewResultFile(os.NewFile(ResultFD, "result"))
	s := &socketLine{socket: socket, batchPID: batchPID, permits: make(chan struct{}, 2), sizes: make(chan Size, 1), result: result, voice: v}
	go s.tellSizes()
	wanted, dismiss := context.WithCancelCause(context.Background())
	go func() {
		word := s.listen()
		if s.giveUp(word); word == Cancel {
			dismiss(job.ErrCancelled)
		}
		dismiss(nil)
	}()
	return wanted, job.Observer{
		Resolved: s.awaitPermit,
		Queued:   func() { s.send(Message{Stage: Queued}) },
		Booked: func(ctx context.Context, soFar job.Result) error {
			s.send(Message{Stage: Booked, Job: new(soFar.Report())})
			return s.awaitStart(ctx)
		},
		Started:   s.started,
		Sampled:   s.sampled,
		Succeeded: s.succeeded,
		Ended:     s.ended,
	}
}

// listen returns the byte with which the batch dismisses the line. The death of the batch is a Dismiss too.
func (s *socketLine) listen() byte {
	for word := make([]byte, 1); ; {
		if _, err := s.socket.Read(word); err != nil {
			return Dismiss
		}
		switch word[0] {
		case Permit:
			s.permits <- struct{}{}
		case resize:
			s.resize()
		default:
			return word[0]
		}
	}
}

func (s *socketLine) resize() {
	var bytes int64
	s.mu.Lock()
	booking := s.booking
	s.mu.Unlock()
	if binary.Read(s.socket, binary.NativeEndian, &bytes) == nil {
		_ = booking.Resize(bytes) // it then keeps what it has
	}
}

// sampled tells the batch when the line has become steady, or has grown by a part worth a message.
func (s *socketLine) sampled(_ watch.Job, sample watch.Sample) {
	const part = 50
	if s.plateau.Observe(sample); s.plateau.Steady != s.told.Steady || s.plateau.Peak > s.told.Peak+s.told.Peak/part {
		s.told = Size{Peak: s.plateau.Peak, Steady: s.plateau.Steady}
		select {
		case <-s.sizes:
		default:
		}
		s.sizes <- s.told
	}
}

// tellSizes runs apart from the sampling, which a stopped batch must not hold up.
func (s *socketLine) tellSizes() {
	for size := range s.sizes {
		s.send(Message{Stage: Measured, Size: size})
	}
}

// giveUp comes before the stop.
func (s *socketLine) giveUp(word byte) {
	s.mu.Lock()
	command := s.command
	s.unwanted, s.hungUp = true, word == HangUp
	s.mu.Unlock()
	if command == nil {
		return
	}
	select {
	case <-command.Done():
	case <-time.After(lastMoment):
	}
}

// hasExited also knows a command that has yet to be reaped, as when this process was itself stopped.
func hasExited(command *launch.Process) bool {
	info, err := proc.Stat(command.PID)
	select {
	case <-command.Done():
		return true
	default:
		return errors.Is(err, fs.ErrNotExist) || err == nil && info.Ended()
	}
}

func (s *socketLine) awaitPermit(ctx context.Context) error {
	select {
	case <-s.permits:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// awaitStart gives up the booking if the batch is suspended or doesn't answer, so that others can have the GPU.
// The batch then launches the line again.
func (s *socketLine) awaitStart(ctx context.Context) error {
	const lookEvery = 50 * time.Millisecond
	for booked := time.Now(); time.Since(booked) < permitTimeout; {
		select {
		case <-s.permits:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(lookEvery):
		}
		if batch, err := proc.Stat(s.batchPID); err == nil && batch.Stopped() {
			break
		}
	}
	s.giveUp(Dismiss)
	return errors.New("the batch did not let the line start")
}

// send drops its error, since a batch that is gone shows in listen.
func (s *socketLine) send(message Message) { _ = json.NewEncoder(s.socket).Encode(message) }

func (s *socketLine) started(soFar job.Result, command *launch.Process) {
	s.mu.Lock()
	s.booking = soFar.Booking
	s.command, s.judged = command, len(soFar.Spec.FailOn)+len(soFar.Spec.StopOn) > 0
	s.mu.Unlock()
	s.send(Message{Stage: Running})
}

// succeeded saves a success at once: the last checks can take seconds, and this process may not see their end.
// Under --fail-on or --stop-on they could still fail the line, so it then waits for them.
func (s *socketLine) succeeded() {
	go func() { // a slow disk must not keep the booking
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.result != nil && !s.judged {
			_ = s.result.Write(journal.Record{Status: journal.Succeeded}) // ended tries again, and tells
		}
	}()
}

func (s *socketLine) ended(result job.Result) {
	message := Message{Stage: Ended, Job: new(result.Report()), InFull: result.MeasuredInFull()}
	s.mu.Lock()
	ran, file, hungUp, cancelled := s.command != nil, s.result, s.hungUp, result.Outcome == report.Cancelled
	message.Stopped = !cancelled && s.unwanted && (!ran || result.ToldToStop)
	s.result = nil
	s.mu.Unlock()

	if !ran {
		if fault := faultOf(result); fault != nil && !cancelled {
			message.Fault, message.Hint, message.InDriver = fault.Error(), voice.HintOf(fault), result.DriverFailed()
		}
		s.send(message)
		return
	}
	if message.Stopped && hungUp {
		s.voice.Announce("stopped, because the batch got a hang-up, as when its terminal is closed")
		s.voice.Say("hint: %s", HangUpHint)
	} else if message.Stopped {
		s.voice.Announce("stopped, because the batch has ended")
	}
	record := journal.Verdict(message.Job)
	if message.Stopped || result.Outcome == report.Yielded {
		record = record.Stopped(hungUp)
	}
	// A stopped batch may never take the message, and a slow disk should keep no GPU empty.
	err := file.Write(record)
	s.send(message)
	if err := errors.Join(err, file.Close(result.Ran >= worthSync)); err != nil {
		s.voice.Say("warning: if the batch has been killed, it will not know how this line ended: %v", err)
	}
}
