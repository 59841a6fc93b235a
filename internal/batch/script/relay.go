package script

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/batch/shell"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// A job may run on another machine, or more than once. So it gets no descriptor of the script's, but opens files by name.

// followEvery is how often a job's spooled output is passed on.
const followEvery = 50 * time.Millisecond

// job stands in for the program, while the batch runs that.
func (h *hook) job(words []string) launch.Status {
	words = slices.Clone(words)
	r := h.request()
	for i, word := range words {
		if strings.Contains(word, "/dev/fd/") { // as from <(…)
			words[i], r.Once = strings.ReplaceAll(word, "/dev/fd/", fmt.Sprintf("/proc/%d/fd/", os.Getpid())), true
		}
	}
	r.Words = append([]string{"job"}, words...)
	if words[0] != "vramrun" && !h.place.Remote && !h.place.Preview {
		if _, status, err := h.resolve(words[0]); err != nil {
			r.Fault, r.Status = err.Error(), status
		}
	}
	if !h.place.Preview {
		input, err := h.input(&r)
		if err != nil {
			r.Fault, r.Status = fmt.Sprint("cannot keep its input: ", err), 125
		}
		r.Setup = h.limits() + "exec" + input + h.outputs() + " || exit\n"
	}
	caught := signals()
	h.ask(r)
	if h.place.Preview {
		h.hear()
		return h.standIn(shell.Unwrap(words))
	}
	ended := make(chan reply)
	go func() { ended <- h.hear() }()
	var offsets [2]int64
	var tick <-chan time.Time
	// A value must be that of the last attempt alone.
	if slices.Max(h.place.Routes[:]) >= toSpool && !h.place.Captured {
		tick = time.Tick(followEvery)
	}
	for sent := syscall.Signal(0); ; {
		select {
		case sig := <-caught:
			sent = sig.(syscall.Signal)
			h.send(request{Words: []string{"signal"}, Signal: sent})
		case <-tick:
			h.follow(&offsets)
		case end := <-ended:
			h.follow(&offsets)
			// Bash goes on after Ctrl-C unless its program has died of it.
			if launch.AsksToStop(sent) && (end.Status != 0 || sent == syscall.SIGINT) {
				return launch.KilledBy(sent)
			}
			return launch.Status{Code: end.Status}
		}
	}
}

func (h *hook) sharesStream() bool { return h.base.Streams[1].is(h.base.Streams[2]) }

// spool is the file for stdout, 0, or stderr, 1.
func (h *hook) spool(i int) string { return fmt.Sprint(h.place.Files, ".", 1+i) }

// follow opens the files anew each time, which shows what another machine has written.
func (h *hook) follow(offsets *[2]int64) {
	for i, to := range []*os.File{os.Stdout, os.Stderr} {
		if file, err := os.Open(h.spool(i)); err == nil && h.place.Routes[i] >= toSpool {
			copied, _ := io.Copy(to, io.NewSectionReader(file, offsets[i], 1<<62)) // a broken pipe ends this process, and so the job
			offsets[i] += copied
			_ = file.Close() // it was only read
		}
	}
}

func (h *hook) outputs() (code string) {
	for i, route := range h.place.Routes {
		name := h.base.Streams[1+i].Path
		if route >= toSpool {
			name = h.spool(i)
		}
		switch {
		case route == toLog:
		case i == 1 && h.sharesStream():
			code += " 2>&1"
		case route == toEmptyFile, route >= toSpool && h.place.Captured:
			code += fmt.Sprintf(" %d>%s", 1+i, voice.ShellWord(name))
		default:
			code += fmt.Sprintf(" %d>>%s", 1+i, voice.ShellWord(name))
		}
	}
	return code
}

// input is the job's redirection of stdin. Input that ends is kept whole first, so that no job holds a GPU while it waits for another.
func (h *hook) input(r *request) (code string, err error) {
	stdin := h.base.Streams[0]
	offset, _ := os.Stdin.Seek(0, io.SeekCurrent) // a pipe has none
	switch isPipe := stdin.Mode&os.ModeNamedPipe != 0; {
	case stdin.Path != "" && offset == 0:
		return " <" + voice.ShellWord(stdin.Path), nil
	case h.place.Input && (h.place.Finite || h.place.Remote || !isPipe) && stdin.Mode&os.ModeDevice == 0:
		kept := &lateFile{name: h.place.Files + ".in"}
		if _, err = kept.Write(nil); err == nil {
			_, err = io.Copy(kept, os.Stdin)
		}
		return " <" + voice.ShellWord(kept.name), err
	case isPipe && !h.place.Remote:
		r.Once = r.Once || h.place.Input
		return fmt.Sprintf(" </proc/%d/fd/0", os.Getpid()), nil
	}
	return " </dev/null", nil
}

// limits are those of the script's shell: Go has raised its own.
func (h *hook) limits() string {
	mask := syscall.Umask(0)
	syscall.Umask(mask)
	code := fmt.Sprintf("umask %04o\n", mask)
	for _, limit := range []struct {
		option         string
		resource, unit uint64
	}{{"n", unix.RLIMIT_NOFILE, 1}, {"u", unix.RLIMIT_NPROC, 1}, {"t", unix.RLIMIT_CPU, 1}, {"s", unix.RLIMIT_STACK, 1024},
		{"v", unix.RLIMIT_AS, 1024}, {"l", unix.RLIMIT_MEMLOCK, 1024}, {"c", unix.RLIMIT_CORE, 1024}, {"f", unix.RLIMIT_FSIZE, 1024}} {
		var now unix.Rlimit
		if h.place.Limited && unix.Prlimit(os.Getppid(), int(limit.resource), nil, &now) == nil {
			value := "unlimited"
			if now.Cur != unix.RLIM_INFINITY {
				value = fmt.Sprint(now.Cur / limit.unit)
			}
			code += fmt.Sprintf("ulimit -S -%s %s 2>/dev/null\n", limit.option, value)
		}
	}
	return code
}

// lateFile is made at its first write, since most steps print nothing.
type lateFile struct {
	name string
	file *os.File
}

func (f *lateFile) Write(content []byte) (n int, err error) {
	if f.file == nil {
		if f.file, err = os.OpenFile(f.name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, report.PrivateMode); err != nil {
			return 0, err
		}
	}
	return f.file.Write(content)
}
