package script

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"vramrun/internal/batch/shell"
	"vramrun/internal/cli"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// exitStopped is a client's status once the batch is stopping, or has gone.
const exitStopped = 128 + int(syscall.SIGTERM)

// hook is a client: a vramrun that a script has started.
type hook struct {
	*wire
	// base has what every request says of this process.
	base request
	// place is the batch's answer about its program.
	place reply
}

// Hook runs a client, with the arguments after Flag.
func Hook(args []string) launch.Status {
	h := &hook{base: request{Env: os.Environ(), Streams: [3]stream{streamOf(os.Stdin), streamOf(os.Stdout), streamOf(os.Stderr)}}}
	h.base.Dir, _ = os.Getwd() // without one, a job's cd fails
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: os.Getenv(socketVariable), Net: "unix"})
	if err != nil || !isOwn(conn) || len(args) < 2 && !slices.Equal(args, []string{"ask"}) {
		return launch.Status{Code: exitStopped}
	}
	h.wire = newWire(conn)
	switch args[0] {
	case "ask":
		return h.relayQuestion()
	case "shim":
		return h.shim(args[1], args[2:])
	}
	h.base.Stage, _ = strconv.Atoi(args[0]) // the hooks wrote it
	status := h.program(args[1:])
	if h.place.Unit != "" {
		h.ask(h.request("end", h.place.Unit, strconv.Itoa(status.Code), strconv.Itoa(status.Code)))
	}
	return status
}

func (h *hook) request(words ...string) request {
	r := h.base
	r.Words = words
	return r
}

// ask never returns if the script is to stop.
func (h *hook) ask(r request) reply {
	h.send(r)
	return h.hear()
}

func (h *hook) hear() (r reply) {
	if !h.receive(&r) || r.Stop {
		os.Exit(exitStopped)
	}
	return r
}

// relayQuestion takes a hook's words from stdin, and prints the code that it is to run. The script's own stdout is descriptor 8.
func (h *hook) relayQuestion() launch.Status {
	input, _ := io.ReadAll(os.Stdin) // the batch refuses what is cut short
	r := h.request(strings.Split(strings.TrimSuffix(string(input), "\x00"), "\x00")...)
	stdout := os.NewFile(8, "stdout")
	switch r.Words[0] {
	case "begin":
		r.Streams[1] = streamOf(stdout)
	case "eval":
		r.Text = strings.Join(r.Words[1:], " ")
	case "source":
		r.Name = sourced(strings.Join(r.Words[1:min(2, len(r.Words))], ""))
		content, err := os.ReadFile(r.Name)
		if err != nil || isForeign(r.Name) {
			fmt.Print(". " + voice.ShellWord(r.Name))
			return launch.Status{}
		}
		r.Text = normalize(content)
	}
	answer := h.ask(r)
	for _, output := range answer.Replay {
		if file, err := os.Open(output.Name); err == nil {
			_, _ = io.Copy(map[int]*os.File{1: stdout, 2: os.Stderr}[output.FD], file) // its reader may have had enough
		}
	}
	fmt.Print(answer.Code)
	return launch.Status{}
}

// isForeign is true of a file that sets up an environment. Its code is another program's, and runs as it is.
func isForeign(name string) bool {
	return shell.Among(" activate bashrc .bashrc profile .profile .bash_profile conda.sh mamba.sh setvars.sh setup-env.sh ", path.Base(name)) ||
		strings.Contains(name, "/etc/profile.d/") || strings.HasSuffix(name, "/init/bash") || strings.HasSuffix(name, "/init/sh") || name == "/dev/stdin"
}

// sourced is the file that bash takes the name for: one on PATH comes first.
func sourced(name string) string {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && !info.IsDir() && !strings.Contains(name, "/") {
			return filepath.Join(dir, name)
		}
	}
	return name
}

func normalize(content []byte) string {
	return strings.TrimSuffix(strings.ReplaceAll(strings.TrimPrefix(string(content), "\ufeff"), "\r\n", "\n"), "\n") + "\n"
}

// program runs a command of the script: as it is, with hooks of its own, or as a job.
func (h *hook) program(words []string) launch.Status {
	words = h.takeEnvironment(words)
	h.place = h.ask(h.request(append([]string{"program"}, words...)...))
	switch name := path.Base(words[0]); {
	case h.place.Appends && name == "tee":
		words = slices.Insert(words, 1, "-a")
	case h.place.Redo && shell.Among(compressors, name):
		words = slices.Insert(words, 1, "-f")
	case h.place.Redo && name == "cp":
		words = slices.Insert(words, 1, "-T")
	case h.place.Redo && name == "mv":
		return h.attend(append([]string{"sh", "-c", `cp -aT -- "$0" "$1" && rm -rf -- "$0"`}, words[len(words)-2:]...))
	}
	inner := shell.Unwrap(words)
	wrappers, role := words[:len(words)-len(inner)], shell.RoleOf(words)
	if child := h.childShell(inner); child != nil {
		return h.replace(slices.Concat(wrappers, child))
	}
	isTool := path.Base(inner[0]) == "vramrun" && (!cli.RunsCommand(inner[1:]) || shell.AnyAmong(" --detach --dry-run ", inner))
	switch {
	case role == shell.Work && !h.isQuery(inner) && !isTool && !startsOthers(inner):
		return h.job(words)
	case h.place.Preview && (!role.IsHarmless() || startsOthers(inner)):
		return h.standIn(inner)
	case startsOthers(inner):
		return h.replace(slices.Concat(wrappers, h.withShims(inner)))
	case h.place.Unit == "" && !slices.Contains(h.place.Routes[:], toKept):
		return h.replace(words)
	}
	return h.attend(words)
}

// isQuery is true of a python -c that works out a value, such as a count of GPUs, or sees whether a module is there.
func (h *hook) isQuery(words []string) bool {
	if len(words) < 3 || !strings.HasPrefix(path.Base(words[0]), "python") || words[1] != "-c" {
		return false
	}
	return h.place.Captured || strings.HasPrefix(words[2], "import ") && !strings.Contains(words[2], "(")
}

// standIn prints, in a preview, a word for what the program would.
func (h *hook) standIn(words []string) launch.Status {
	if h.place.Captured {
		fmt.Println("‹" + path.Base(words[len(strings.Fields(shell.ProgramOf(words)))-1]) + "›")
	}
	return launch.Status{}
}

// takeEnvironment does what an env does before a GPU command, so that the batch knows its variables. A nohup or setsid has nothing left to do.
func (h *hook) takeEnvironment(words []string) (rest []string) {
	if shell.RoleOf(words) != shell.Work {
		return words
	}
	inner, inEnv := shell.Unwrap(words), false
	wrappers := words[:len(words)-len(inner)]
	for i := 0; i < len(wrappers); i++ {
		switch word := wrappers[i]; {
		case shell.IsAssignment(word):
			h.base.Env = h.base.Env.Assign([]string{word})
		case shell.Among(" env nohup setsid ", path.Base(word)) && !shell.AnyAmong(" -C -S ", wrappers):
			inEnv = true
		case inEnv && shell.Among(" -u --unset ", word):
			i++
			h.base.Env = h.base.Env.Without(wrappers[i])
		case inEnv && shell.Among(" -i - --ignore-environment ", word):
			h.base.Env = slices.DeleteFunc(h.base.Env, func(entry string) bool { return !strings.HasPrefix(entry, "__vr_") })
		case !inEnv || !strings.HasPrefix(word, "-"):
			rest, inEnv = append(rest, word), false
		}
	}
	return append(rest, inner...)
}

// resolve tells of a program that can't be run, as bash would. It also returns the status for that.
func (h *hook) resolve(name string) (path string, status int, err error) {
	if path, err = launch.Resolve(name, h.base.Env); err == nil {
		return path, 0, nil
	}
	fmt.Fprintln(os.Stderr, "vramrun:", err)
	if failure, ok := errors.AsType[*launch.Error](err); ok {
		return "", failure.Status, err
	}
	return "", 126, err
}

// replace becomes the program.
func (h *hook) replace(words []string) launch.Status {
	path, status, err := h.resolve(words[0])
	if err == nil {
		fmt.Fprintln(os.Stderr, "vramrun:", words[0]+":", syscall.Exec(path, words, h.base.Env))
	}
	return launch.Status{Code: cmp.Or(status, 126)}
}

// signals are those that a script may send to its programs. One that is ignored, as INT is after &, stays so.
func signals() <-chan os.Signal {
	caught := make(chan os.Signal, 8)
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2} {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
	return caught
}

// attend runs housekeeping as a child, to keep its output or to see it end.
func (h *hook) attend(words []string) launch.Status {
	path, status, err := h.resolve(words[0])
	if err != nil {
		return launch.Status{Code: status}
	}
	outputs := []io.Writer{os.Stdout, os.Stderr}
	for i, route := range h.place.Routes {
		if i == 1 && h.sharesStream() {
			outputs[1] = outputs[0]
		} else if route == toKept {
			kept := &lateFile{name: h.spool(i)}
			_ = os.Remove(kept.name) // a first run has none
			outputs[i] = io.MultiWriter(kept, outputs[i])
		}
	}
	caught := signals()
	// A daemon that it leaves may hold the pipes open.
	child := &exec.Cmd{Path: path, Args: words, Env: h.base.Env, Stdin: os.Stdin, Stdout: outputs[0], Stderr: outputs[1], WaitDelay: time.Second}
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := child.Start(); err != nil {
		fmt.Fprintln(os.Stderr, "vramrun:", err)
		return launch.Status{Code: 126}
	}
	go func() {
		for sig := range caught {
			_ = child.Process.Signal(sig) // it may have ended
		}
	}()
	_ = child.Wait() // the state tells
	if state := child.ProcessState.Sys().(syscall.WaitStatus); state.Signaled() {
		return launch.KilledBy(state.Signal())
	}
	return launch.Status{Code: child.ProcessState.ExitCode()}
}
