// Package notify runs the --notify command for a job's or a batch's events.
//
// A second vramrun, the notifier, runs the commands. It starts before the job and has
// a session of its own, so it and its children are never stopped or counted with the job.
// Being apart, it can also outlast vramrun's exit, and tell of a vramrun that was killed.
package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/voice"
	"vramrun/launch"
)

// Event is the value of VRAMRUN_EVENT.
type Event string

// The events.
const (
	Start   Event = "start"
	Finding Event = "finding"
	End     Event = "end"
	// ifKilled is the End to use if vramrun goes without one.
	ifKilled Event = "if-killed"
)

const (
	// Flag is the argument that makes vramrun a notifier. It is no option of the user's.
	Flag            = "--as-notifier"
	commandVariable = "VRAMRUN_NOTIFY"
	// backlog is how many events may wait for a slow command. Later findings are dropped.
	backlog = 64
	// exitDelay is how long the last command may hold up vramrun's exit, which may end a container or a CI job too.
	exitDelay = 2 * time.Second
)

// message is one event, on its way to the notifier.
type message struct {
	Event   Event
	Summary string
	Report  json.RawMessage
}

// Notifier is a run's side of the notifier. No method but End waits, and all are safe on a nil one.
type Notifier struct {
	// Socket leads to the notifier, which takes its closing for the death of vramrun.
	Socket *os.File

	voice    *voice.Voice
	messages chan message
	// done is closed when the notifier has ended.
	done chan struct{}
}

// New starts a notifier. It returns nil for no command, or after a warning.
func New(command string, v *voice.Voice) *Notifier {
	if command == "" {
		return nil
	}
	socket, err := spawn(command)
	if err != nil {
		v.Announce("warning: --notify can't be run: %v", err)
		return nil
	}
	return Resume(socket, v)
}

// Resume takes over the notifier at the other end of the socket.
func Resume(socket *os.File, v *voice.Voice) *Notifier {
	n := &Notifier{Socket: socket, voice: v, messages: make(chan message, 2*backlog), done: make(chan struct{})}
	go func() {
		for m := range n.messages {
			_ = json.NewEncoder(socket).Encode(m) // a notifier that has died can't be helped
		}
		_ = socket.Close() // nothing is buffered
	}()
	go n.relay(socket)
	return n
}

// spawn gives the notifier a socket as its only streams, so that it keeps no pipe of the caller's open.
func spawn(command string) (*os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(ends[1]) }()
	theirs := uintptr(ends[1])
	_, err = syscall.ForkExec("/proc/self/exe", []string{"vramrun", Flag}, &syscall.ProcAttr{
		Env: launch.Env(os.Environ()).With(commandVariable, command), Files: []uintptr{theirs, theirs, theirs}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		_ = unix.Close(ends[0]) // it was never used
		return nil, err
	}
	return os.NewFile(uintptr(ends[0]), "notifier"), nil
}

// remark is a line for the user, from the notifier.
type remark struct {
	Level voice.Level
	Text  string
}

func (n *Notifier) relay(socket *os.File) {
	defer close(n.done)
	for decoder := json.NewDecoder(socket); ; {
		var r remark
		if decoder.Decode(&r) != nil {
			return
		}
		n.voice.At(r.Level, "%s", r.Text)
	}
}

// Send takes a summary in one line, and the report for the command's stdin.
func (n *Notifier) Send(event Event, summary string, report any) {
	if n == nil || event == Finding && len(n.messages) >= backlog {
		return
	}
	content, _ := json.Marshal(report) // reports are plain values
	select {
	case n.messages <- message{event, summary, content}:
	default: // the notifier is stopped or dead
	}
}

// IfKilled sets what the end's command gets if vramrun goes without calling End.
func (n *Notifier) IfKilled(name string, report any) {
	n.Send(ifKilled, fmt.Sprintf("%s: %s", name, Killed), report)
}

// Close has the notifier tell that vramrun was killed. Nothing may be sent afterwards.
func (n *Notifier) Close() {
	if n != nil {
		close(n.messages)
	}
}

// Killed is the error in such a report.
const Killed = "its vramrun was killed"

// End sends the last event, and waits a little for its command, or until ctx ends.
func (n *Notifier) End(ctx context.Context, summary string, report any) {
	if n == nil {
		return
	}
	n.Send(End, summary, report)
	select {
	case <-n.done:
	case <-ctx.Done():
	case <-time.After(exitDelay):
		n.voice.Say("the --notify command is still running, and goes on in the background")
	}
}
