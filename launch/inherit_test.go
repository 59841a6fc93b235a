package launch_test

import (
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"vramrun/internal/simtest"
)

func TestStreamsPassUntouched(t *testing.T) {
	data := make([]byte, 1<<20)
	_, _ = rand.Read(data) // never fails
	bothWays(t, func(w way) {
		cmd := w.command("", "sh", "-c", "cat; echo aside >&2")
		cmd.Stdin = strings.NewReader(string(data))
		j := w.start(cmd)
		j.wantEnding(exited(0))
		equal(w.T, "stdout is stdin", j.stdout.rest() == string(data), true)
		equal(w.T, "stderr", j.stderr.rest(), "aside\n")
	})
}

func TestInheritedState(t *testing.T) {
	for name, c := range map[string]struct{ settings, ignored, blocked, fds string }{
		"plain":          {"", "", "", " 0 1 2 9"},
		"nohup":          {"ignore=1", " 1", "", " 0 1 2 9"},
		"background job": {"ignore=2 ignore=3", " 2 3", "", " 0 1 2 9"},
		"ignored":        {"ignore=11 ignore=13 ignore=17 ignore=20 ignore=22 ignore=23 ignore=40", " 11 13 17 20 22 23 40", "", " 0 1 2 9"},
		"blocked":        {"block=4 block=10 block=15 block=17 block=21 block=23 block=64", "", " 4 10 15 17 21 23 64", " 0 1 2 9"},
		"no stdin":       {"close=0", "", "", " 1 2 9"},
		"no stderr":      {"close=2", "", "", " 0 1 9"},
		"no streams":     {"close=0 close=1 close=2", "", "", " 9"},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(w way) {
				cmd := w.aloud().command(c.settings+" nofile=200", "probe", "state")
				r, wr := w.pipe()
				cmd.ExtraFiles = []*os.File{9 - 3: wr}
				w.run(cmd, exited(0), "")
				want := "ignored:" + c.ignored + "\nblocked:" + c.blocked + "\nnofile: 200\nfds:" + c.fds + "\n"
				equal(w.T, "state", follow(w.T, r).rest(), want)
			})
		})
	}
}

func TestPeersSeeDescriptorsClose(t *testing.T) {
	bothWays(t, func(w way) {
		cmd := w.command("", "sh", "-c", "echo extra >&4; exec <&- >&- 4>&-; read x <&3; exit $x")
		theirs, orders := w.pipe()
		extra, theirExtra := w.pipe()
		cmd.ExtraFiles = []*os.File{theirs, theirExtra}
		j := w.start(cmd)

		equal(w.T, "descriptor 4", follow(w.T, extra).rest(), "extra\n")
		equal(w.T, "stdout", j.stdout.rest(), "")
		simtest.Await(w, "stdin to break", func() bool {
			_, err := j.stdin.WriteString("x")
			return errors.Is(err, syscall.EPIPE)
		})
		_, err := orders.WriteString("5\n")
		check(w.T, err)
		j.wantEnding(exited(5))
	})
}

func TestBrokenStderr(t *testing.T) {
	bothWays(t, func(w way) {
		cmd := w.aloud().command("", "probe", "signals")
		r, wr := w.pipe()
		check(w.T, r.Close())
		cmd.Stderr = wr
		j := w.start(cmd)
		j.ready()
		j.wantSignals(j.cmd.Process.Pid) // and so no PIPE
		j.send("q\n")
		j.wantEnding(exited(0))
	})
}

func TestFullStderr(t *testing.T) {
	bothWays(t, func(w way) {
		cmd := w.aloud().command("", "sh", "-c", "echo up; exec sleep 600")
		_, wr := w.pipe()
		size, err := unix.FcntlInt(wr.Fd(), unix.F_GETPIPE_SZ, 0)
		check(w.T, err)
		_, err = wr.Write(make([]byte, size))
		check(w.T, err)
		cmd.Stderr = wr
		j := w.start(cmd)
		j.stdout.wantLine("up")
		j.signal(syscall.SIGTERM)
		j.wantEnding(killed(syscall.SIGTERM))
	})
}

func TestNameAndArgumentsAreAsTyped(t *testing.T) {
	bothWays(t, func(w way) {
		w.run(w.command("", "probe", "name"), exited(0), "probe\n")
		w.run(w.command("", "printf", "[%s]", "", "a b", "--", "-q", "\xff"), exited(0), "[][a b][--][-q][\xff]")
	})
}

func TestScriptWithoutShebangInDotPath(t *testing.T) {
	bothWays(t, func(w way) {
		writeFile(w.T, w.machine.Path("script"), `echo "$0|$1|$#"; exit 4`, 0o755)
		cmd := w.command("", "script", "a b", "c")
		editPath(cmd, func(path string) string { return ".:" + path })
		w.run(cmd, exited(4), "./script|a b|2\n")
	})
}

func TestCommandsThatCannotStart(t *testing.T) {
	bothWays(t, func(w way) {
		writeFile(w.T, w.machine.Path("data"), "", 0o644)
		writeFile(w.T, w.machine.Path("garbage"), "\x7fELF\x00\x00\x00\n", 0o755)
		for name, code := range map[string]int{"no-such-command": 127, "./data": 126, "/": 126, "./garbage": 126} {
			j := w.run(w.unwrapped("", "bash", "-c", w.shell()+" "+name), exited(code), "")
			if said := j.stderr.rest(); !strings.Contains(said, name) {
				w.Errorf("%q doesn't name %s", said, name)
			}
		}
	})
}
