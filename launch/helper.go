package launch

import (
	"cmp"
	"context"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// outputLimit is how much of a helper's output is kept.
const outputLimit = 64 << 10

// RunHelper runs a short program of vramrun's own, and
// returns the beginning of its stdout and stderr. It runs in its own session,
// with default signal dispositions and none of the descriptors that we inherited.
//
// RunHelper returns when the helper exits, even if a daemon that it forked keeps
// the output open. A helper that fails is not an error: see its status. If ctx
// ends first, the helper's process group is killed and the error is ctx's. One
// that can't be started is an *Error.
func (s *Supervisor) RunHelper(ctx context.Context, c Command, stdin string) (output string, status Status, err error) {
	if err := ctx.Err(); err != nil {
		return "", Status{}, err
	}
	p, in, out, err := s.startHelper(c)
	if err != nil {
		return "", Status{}, err
	}
	defer func() { _ = in.Close() }() // ends a write that nobody reads
	go func() {
		_, _ = io.WriteString(in, stdin) // the helper need not read it
		_ = in.Close()
	}()
	collected := make(chan []byte, 1)
	go collect(out, collected)

	select {
	case <-p.Done():
		status = p.Status()
	case <-ctx.Done():
		s.signal(p, -p.PID, unix.SIGKILL) // it leads its own group until it is reaped
		// Not waited for: it may be stuck in the driver.
		status, err = KilledBy(unix.SIGKILL), ctx.Err()
	}
	_ = out.SetReadDeadline(time.Now()) // fails if collect has seen EOF already
	return string(<-collected), status, err
}

// startHelper returns the helper and our ends of its input and output.
func (s *Supervisor) startHelper(c Command) (p *Process, in, out *os.File, err error) {
	theirIn, in, inErr := os.Pipe()
	out, theirOut, outErr := os.Pipe()
	defer func() { _, _ = theirIn.Close(), theirOut.Close() }() // closing a nil file does nothing
	if err = cmp.Or(inErr, outErr); err != nil {
		err = cannotRun(c.name(), err)
	} else {
		// Fd also makes the helper's ends blocking, as programs expect.
		streams := []int{int(theirIn.Fd()), int(theirOut.Fd()), int(theirOut.Fd())}
		p, err = s.spawn(c, false, streams)
	}
	if err != nil {
		_, _ = in.Close(), out.Close()
	}
	return p, in, out, err
}

// collect sends what was written to the pipe before EOF or its read deadline.
// Then it discards the rest, so that a daemon's writes neither block nor fail.
func collect(pipe *os.File, result chan<- []byte) {
	defer func() { _ = pipe.Close() }()
	// Every error here is the deadline, which is one of the two ways to finish.
	kept, _ := io.ReadAll(io.LimitReader(pipe, outputLimit))
	if len(kept) == outputLimit {
		_, _ = io.Copy(io.Discard, pipe)
	}
	result <- append(kept, readBuffered(pipe, outputLimit-len(kept))...)

	_ = pipe.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, pipe)
}

// readBuffered returns up to limit bytes that are in the pipe now, whatever its deadline.
func readBuffered(pipe *os.File, limit int) []byte {
	conn, err := pipe.SyscallConn()
	if err != nil {
		return nil
	}
	buf, n := make([]byte, limit), 0
	_ = conn.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buf) }) // EAGAIN: nothing there
	return buf[:max(n, 0)]
}
