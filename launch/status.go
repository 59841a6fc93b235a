package launch

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Status is how a process ended.
type Status struct {
	Code   int            // 128+n after signal n, as a shell reports it
	Signal syscall.Signal // what it died by; 0 if it exited
}

// KilledBy returns the status of a process that died by sig.
func KilledBy(sig syscall.Signal) Status { return Status{Code: 128 + int(sig), Signal: sig} }

func statusOf(ws unix.WaitStatus) Status {
	if ws.Signaled() {
		return KilledBy(ws.Signal())
	}
	return Status{Code: ws.ExitStatus()}
}

// Exit ends this process, and its keeper, with the status, and never returns. Dying by the signal
// matters: a shell leaves its loop after Ctrl-C only if the child died by INT.
// PID 1 can't, and exits with 128+n.
func Exit(status Status) {
	if attached != nil {
		attached.finish(status, false)
	} else if status.Signal != 0 {
		raise(status.Signal)
		status = KilledBy(status.Signal)
	}
	os.Exit(status.Code)
}
