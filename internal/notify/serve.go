package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
)

const (
	// commandTimeout keeps a hung command from holding back later events for ever.
	commandTimeout = time.Minute
	// mostLines is how much of a command's output is shown.
	mostLines = 10
	// longestSummary keeps VRAMRUN_MESSAGE fit for a subject line.
	longestSummary = 400
)

// Serve is the notifier: it runs the command for each event in turn, until the end's.
func Serve() launch.Status {
	_ = os.WriteFile("/proc/self/comm", []byte(proc.NotifierName), 0) // without it, an outer job's stop takes this too
	closeInherited()
	supervisor, queue := launch.NewSupervisor(), make(chan message, backlog+1)
	go receive(queue)
	hung := 0
	for m := range queue {
		// The end's report has the findings that piled up behind a hung command.
		if hung--; hung >= 0 && m.Event == Finding {
			continue
		}
		if err := run(supervisor, m); errors.Is(err, context.DeadlineExceeded) {
			hung = len(queue)
			say(voice.Quiet, "warning: the --notify command for %q was stopped after %s", m.Event, units.Duration(commandTimeout))
		} else if err != nil {
			say(voice.Quiet, "warning: the --notify command for %q failed: %v", m.Event, err)
		}
	}
	return launch.Status{}
}

// closeInherited lets go of the caller's descriptors, such as a lock or the end of a pipe. Go's own close on exec.
func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd") // this program was started through /proc
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > unix.Stderr && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}

// receive reads on while a command runs, and always ends the queue with an End if it has one.
func receive(queue chan<- message) {
	defer close(queue)
	var fallback *message
	for decoder := json.NewDecoder(os.Stdin); ; {
		var m message
		switch err := decoder.Decode(&m); {
		case err != nil:
			if fallback != nil {
				queue <- *fallback
			}
			return
		case m.Event == ifKilled:
			fallback = &message{End, m.Summary, m.Report}
		case m.Event == End:
			queue <- m
			return
		case len(queue) < backlog:
			queue <- m
		}
	}
}

// run passes the job's text only in a variable and on stdin, never in the command.
func run(supervisor *launch.Supervisor, m message) error {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	env := launch.Env(os.Environ()).Without(commandVariable).
		With("VRAMRUN_EVENT", string(m.Event)).With("VRAMRUN_MESSAGE", voice.Clip(voice.Printable(m.Summary), longestSummary))
	content, err := report.JSON(m.Report)
	if err != nil {
		return err
	}
	command := launch.Command{Path: "/bin/sh", Args: []string{"sh", "-c", os.Getenv(commandVariable)}, Env: env}.WithTextHidden()
	output, status, err := supervisor.RunHelper(ctx, command, string(content))
	level := voice.Normal
	if err == nil && status.Code != 0 {
		level, err = voice.Quiet, fmt.Errorf("exit status %d", status.Code)
	}
	lines := strings.FieldsFunc(output, func(c rune) bool { return c == '\n' || c == '\r' })
	for _, line := range lines[:min(len(lines), mostLines)] {
		say(level, "notify: %s", line)
	}
	return err
}

// say is lost once vramrun has gone.
func say(level voice.Level, format string, args ...any) {
	_ = json.NewEncoder(os.Stdout).Encode(remark{level, fmt.Sprintf(format, args...)})
}
