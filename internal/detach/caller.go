package detach

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"vramrun/internal/voice"
	"vramrun/launch"
)

// Caller is the background's side: the vramrun that started this one, and waits to hear from it.
type Caller struct {
	// ID is the one that the job or the batch is to have.
	ID string
	// Messages goes to the caller's stderr at first, and later to the log.
	Messages *os.File

	messages        int
	toLog, released sync.Once
}

// FindCaller returns nil unless Start made this process.
func FindCaller() *Caller {
	id := os.Getenv(idVariable)
	if id == "" {
		return nil
	}
	_ = os.Unsetenv(idVariable) // fails only for a name that no variable has
	unix.CloseOnExec(pipeFD)
	if keeper := launch.Attached(); keeper != nil {
		keeper.Retain(pipeFD, true)
	}
	messages, _ := unix.FcntlInt(pipeFD, unix.F_DUPFD_CLOEXEC, pipeFD+1) // with no descriptors, the run fails anyway
	return &Caller{ID: id, Messages: os.NewFile(uintptr(messages), "messages"), messages: messages}
}

// SpeakToLog sends later messages to the log. Should the run still fail before Release, the caller reads them there.
// Like Release, it does nothing to a nil Caller.
func (c *Caller) SpeakToLog(v *voice.Voice) {
	if c != nil {
		c.toLog.Do(func() {
			v.Flush()
			_ = unix.Dup3(unix.Stderr, c.messages, unix.O_CLOEXEC) // both are open
		})
	}
}

// Release lets the caller print the id and exit.
func (c *Caller) Release(v *voice.Voice) {
	if c.SpeakToLog(v); c != nil {
		c.released.Do(func() {
			_, _ = unix.Write(pipeFD, []byte{readyByte}) // the job goes on even if the caller was killed
			_ = unix.Close(pipeFD)
		})
	}
}

// DropStdin lets go of a batch's file once it has been read, since that may be the caller's pipe or terminal.
func (c *Caller) DropStdin() error {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	return unix.Dup3(int(null.Fd()), unix.Stdin, 0)
}
