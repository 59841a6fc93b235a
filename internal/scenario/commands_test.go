package scenario

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/simtest"
)

// commands are what scripts can say besides testscript's own.
var commands = map[string]func(*testscript.TestScript, bool, []string){
	"status":   usage("STATUS COMMAND...", status),
	"start":    usage("NAME COMMAND...", start),
	"finish":   usage("NAME STATUS", finish),
	"signal":   usage("NAME SIGNAL", signal),
	"await":    usage("FILE [REGEXP]", await),
	"queued":   usage("COUNT", queued),
	"measured": usage("COUNT", measured),
	"machine":  usage("FILE", replaceMachine),
	"driver":   usage("BUILD", useDriver),
	"load":     usage("VARIABLE FILE", load),
	"json":     usage("FILE PATH REGEXP", matchJSON),
	"fields":   usage("FILE SAMPLE", matchFields),
	"engine":   usage("STATE", setEngine),
	"watcher":  usage("PID", loadWatcher),
	"alive":    usage("PID", func(ts *testscript.TestScript, args []string) { expectAlive(ts, args[0], true) }),
	"dead":     usage("PID", func(ts *testscript.TestScript, args []string) { expectAlive(ts, args[0], false) }),
}

func usage(synopsis string, run func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	words := strings.Fields(synopsis)
	least, most := len(words)-strings.Count(synopsis, "["), len(words)
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) < least || len(args) > most && !strings.HasSuffix(synopsis, "...") {
			ts.Fatalf("usage, without a !: %s", synopsis)
		}
		run(ts, args)
	}
}

type sessionKey struct{}

// session is a script's background processes, and the variables it began with.
type session struct {
	variables []string
	started   map[string]*exec.Cmd
	engine    *engine
}

func sessionOf(ts *testscript.TestScript) *session { return ts.Value(sessionKey{}).(*session) }

// status runs a command that must end in exactly this way: a number, or a signal's name.
func status(ts *testscript.TestScript, args []string) {
	expectEnd(ts, ts.Exec(args[1], args[2:]...), args[0])
}

func expectEnd(ts *testscript.TestScript, err error, want string) {
	got := "0"
	var exit *exec.ExitError
	if errors.As(err, &exit) {
		got = strconv.Itoa(exit.ExitCode())
		if wait := exit.Sys().(syscall.WaitStatus); wait.Signaled() {
			got = strings.TrimPrefix(unix.SignalName(wait.Signal()), "SIG")
		}
	} else {
		ts.Check(err)
	}
	if got != want {
		ts.Fatalf("ended with %s, want %s", got, want)
	}
}

// start runs a command in the background, into NAME.out and NAME.err, and sets $NAME to its PID.
func start(ts *testscript.TestScript, args []string) {
	name := args[0]
	cmd := exec.Command("/usr/bin/env", args[1:]...)
	cmd.Dir = ts.MkAbs(".")
	for _, variable := range sessionOf(ts).variables {
		key, _, _ := strings.Cut(variable, "=")
		cmd.Env = append(cmd.Env, key+"="+ts.Getenv(key))
	}
	stdout, err := os.Create(ts.MkAbs(name + ".out"))
	ts.Check(err)
	stderr, err := os.Create(ts.MkAbs(name + ".err"))
	ts.Check(err)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	ts.Check(errors.Join(cmd.Start(), stdout.Close(), stderr.Close()))
	sessionOf(ts).started[name] = cmd
	ts.Setenv(name, strconv.Itoa(cmd.Process.Pid))
	ts.Defer(func() {
		if cmd.ProcessState == nil {
			_, _ = cmd.Process.Kill(), cmd.Wait()
		}
	})
}

func startedAs(ts *testscript.TestScript, name string) *exec.Cmd {
	cmd := sessionOf(ts).started[name]
	if cmd == nil {
		ts.Fatalf("nothing was started as %s", name)
	}
	return cmd
}

// finish waits for a background command, and makes its output the script's stdout and stderr.
func finish(ts *testscript.TestScript, args []string) {
	cmd := startedAs(ts, args[0])
	giveUp := time.AfterFunc(timeout, func() { _ = cmd.Process.Kill() })
	err := cmd.Wait()
	inTime := giveUp.Stop()
	_, _ = fmt.Fprint(ts.Stdout(), ts.ReadFile(args[0]+".out"))
	_, _ = fmt.Fprint(ts.Stderr(), ts.ReadFile(args[0]+".err"))
	if !inTime {
		ts.Fatalf("%s never ended", args[0])
	}
	expectEnd(ts, err, args[1])
}

func signal(ts *testscript.TestScript, args []string) {
	ts.Check(startedAs(ts, args[0]).Process.Signal(unix.SignalNum("SIG" + args[1])))
}

// timeout is only for failing: no test passes by waiting it out.
const timeout = time.Minute

func poll(ts *testscript.TestScript, what string, happened func() bool) {
	for deadline := time.Now().Add(timeout); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			for name := range sessionOf(ts).started {
				ts.Logf("%s.err:\n%s", name, ts.ReadFile(name+".err"))
			}
			ts.Fatalf("gave up waiting for %s", what)
		}
	}
}

// await waits for a file to exist, and to match if a pattern is given.
func await(ts *testscript.TestScript, args []string) {
	pattern := regexp.MustCompile("(?m)" + strings.Join(args[1:], ""))
	poll(ts, strings.Join(args, " to match "), func() bool {
		content, err := os.ReadFile(ts.MkAbs(args[0]))
		return err == nil && pattern.Match(content)
	})
}

// queued waits until the ledger has exactly this many waiters.
func queued(ts *testscript.TestScript, args []string) {
	poll(ts, args[0]+" waiters", func() bool { return strconv.Itoa(countIn(ts.Getenv("VRAMRUN_DIR"), ledger.Waiting)) == args[0] })
}

// measured waits until this many jobs have published their PIDs. Until then, what they hold counts twice.
func measured(ts *testscript.TestScript, args []string) {
	poll(ts, args[0]+" measured jobs", func() bool {
		entries, _ := ledger.At(ts.Getenv("VRAMRUN_DIR")).Scan() // an error shows as no entry
		entries = slices.DeleteFunc(entries, func(entry ledger.Entry) bool { return !entry.Live || len(entry.PIDs) == 0 })
		return strconv.Itoa(len(entries)) == args[0]
	})
}

func countIn(dir string, state ledger.State) int {
	entries, _ := ledger.At(dir).Scan()
	return len(slices.DeleteFunc(entries, func(entry ledger.Entry) bool { return !entry.Live || entry.State != state }))
}

func replaceMachine(ts *testscript.TestScript, args []string) {
	ts.Check(simtest.WriteMachine(ts.Getenv("VRAMSIM_DIR"), os.Expand(ts.ReadFile(args[0]), ts.Getenv)))
}

func useDriver(ts *testscript.TestScript, args []string) {
	ts.Setenv("LD_LIBRARY_PATH", simtest.LibraryPath(simtest.Driver(args[0])))
}

// load waits for a file and puts its trimmed content in a variable.
func load(ts *testscript.TestScript, args []string) {
	await(ts, []string{args[1], `\S`})
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile(args[1])))
}

// matchJSON matches the whole JSON text at a path such as devices.0.uuid. A last step of "len" is a list's length.
func matchJSON(ts *testscript.TestScript, args []string) {
	decoder := json.NewDecoder(strings.NewReader(ts.ReadFile(args[0])))
	decoder.UseNumber()
	var value any
	ts.Check(decoder.Decode(&value))
	for step := range strings.SplitSeq(args[1], ".") {
		found := false
		switch parent := value.(type) {
		case map[string]any:
			value, found = parent[step]
		case []any:
			if index, err := strconv.Atoi(step); err == nil && index < len(parent) {
				value, found = parent[index], true
			} else if step == "len" {
				value, found = len(parent), true
			}
		}
		if !found {
			ts.Fatalf("no %s in\n%s", args[1], ts.ReadFile(args[0]))
		}
	}
	text, err := json.Marshal(value)
	ts.Check(err)
	if !regexp.MustCompile("^(?:" + args[2] + ")$").Match(text) {
		ts.Fatalf("%s is %s, want %s, in\n%s", args[1], text, args[2], ts.ReadFile(args[0]))
	}
}

func expectAlive(ts *testscript.TestScript, pid string, want bool) {
	number, err := strconv.Atoi(pid)
	ts.Check(err)
	info, err := proc.Stat(number)
	if alive := err == nil && !info.Ended(); alive != want {
		ts.Fatalf("pid %d: alive is %v, want %v", number, alive, want)
	}
}

// loadWatcher sets $watcher to the PID of a keeper's watcher.
func loadWatcher(ts *testscript.TestScript, args []string) {
	keeper, err := strconv.Atoi(args[0])
	ts.Check(err)
	poll(ts, "a watcher", func() bool { return simtest.WatcherOf(keeper) != 0 })
	ts.Setenv("watcher", strconv.Itoa(simtest.WatcherOf(keeper)))
}
