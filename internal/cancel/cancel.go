// Package cancel carries out --cancel. It leaves a request in the ledger, and the job stops itself.
// Nothing here signals a process: a PID from the ledger is only looked at, or named in a hint.
package cancel

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/job"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
)

const (
	checkEvery = 20 * time.Millisecond
	// slowStop is when the wait is worth a line.
	slowStop = 3 * time.Second
	// silenceTimeout is how long a job may go without a heartbeat, which it gives every second or when rung.
	silenceTimeout = 10 * time.Second
	// exitTimeout is how long a vramrun that has left the ledger gets to write its report.
	exitTimeout = 3 * time.Second
)

// Run returns when the job has gone, or it is known why it has not.
func Run(options cli.Options, v *voice.Voice) launch.Status {
	defer v.Flush()
	l := ledger.At(options.LedgerDir)
	t, err := find(l, options.Cancel)
	if err == nil {
		err = cancel(l, t, v)
	}
	if err == nil {
		v.Say("cancelled %s", t)
		return launch.Status{}
	}
	if several, ok := errors.AsType[ambiguous](err); ok {
		several.tell(v)
	} else {
		v.Fail(err)
	}
	return launch.Status{Code: job.ExitError}
}

func cancel(l *ledger.Ledger, t target, v *voice.Voice) error {
	var process proc.ID
	if info, err := proc.Stat(t.PID); err == nil && t.visible() {
		process = info.ID
	}
	ask := l.CancelJob
	if t.isBatch {
		ask = l.CancelBatch
	}
	request, err := ask(t.ID, t.UID)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot cancel %s: it belongs to %s, and only its owner or root can", t, proc.UserName(t.UID))
	case err != nil:
		return fmt.Errorf("cannot cancel %s: %w", t, err)
	}
	defer request.Close()
	if err := await(request, t, process, v); err != nil {
		return err
	}
	for deadline := time.Now().Add(exitTimeout); proc.Alive(process) && time.Now().Before(deadline); {
		time.Sleep(checkEvery)
	}
	return nil
}

// await waits for as long as the job is awake, since only the job knows its --grace.
func await(request *ledger.Cancellation, t target, process proc.ID, v *voice.Voice) error {
	slow := time.AfterFunc(slowStop, func() {
		v.Say("waiting for %s to stop, which may take its --grace", t)
	})
	defer slow.Stop()
	var lastBeat time.Time
	for heard := time.Now(); ; time.Sleep(checkEvery) {
		beat, err := request.Heartbeat()
		if errors.Is(err, ledger.ErrGone) {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot tell whether %s has stopped: %w", t, err)
		}
		if !beat.Equal(lastBeat) {
			lastBeat, heard = beat, time.Now()
		}
		if info, err := proc.Stat(process.PID); err == nil && info.ID == process && info.State == 'T' && (t.isBatch || t.State != ledger.Running) {
			return voice.WithHint(fmt.Errorf("%s is suspended, and will be cancelled when it goes on", t), "run `fg` in its shell, or `kill -CONT %d`", t.PID)
		}
		if time.Since(heard) > silenceTimeout {
			return voice.WithHint(fmt.Errorf("%s has not answered for %s, and will be cancelled when it does", t, units.Duration(silenceTimeout)),
				"it or its batch may be suspended or frozen; it gives its pid as %s", t.pid())
		}
	}
}

// visible reports whether the target's PIDs mean anything here.
func (t target) visible() bool { return t.Namespace == proc.Namespace() }

func (t target) pid() string {
	if t.visible() {
		return fmt.Sprint(t.PID)
	}
	return fmt.Sprint(t.PID, " in another container")
}
