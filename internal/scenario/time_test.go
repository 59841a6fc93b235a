package scenario

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"

	"vramrun/internal/simtest"
)

// keyboard is a terminal that a test types on.
type keyboard struct {
	screen
	*testing.T
	terminal *os.File
}

func typeInto(t *testing.T, m *simtest.Machine, name string, args ...string) *keyboard {
	t.Helper()
	cmd := m.Command(name, args...)
	cmd.Env = append(cmd.Env, "TERM=xterm")
	terminal, err := pty.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	k := &keyboard{T: t, terminal: terminal}
	t.Cleanup(func() {
		if _ = terminal.Close(); t.Failed() {
			t.Logf("the terminal shows:\n%s", &k.screen)
		}
	})
	go func() { _, _ = io.Copy(&k.screen, terminal) }() // ends with the command
	return k
}

func (k *keyboard) press(keys string) {
	k.Helper()
	if _, err := k.terminal.WriteString(keys); err != nil {
		k.Fatal(err)
	}
}

// The caller is a script, which unlike an interactive shell repairs nothing.
func TestTimeLimitLeavesTheTerminalAsItWas(t *testing.T) {
	for name, c := range map[string]struct{ command, keys string }{
		"a shell at its prompt": {"bash --norc", "sleep 100 & echo $! >job\n"},
		"a shell's job":         {"bash --norc", "stty tostop; sh -c 'trap \"\" TERM; stty raw -echo; echo $$ >job; exec sleep 100'\n"},
		"a program":             {"sh -c 'stty raw -echo; echo $$ >job; exec sleep 100'", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := simtest.New(t, "gpu")
			k := typeInto(t, m, "sh", "-c", "stty -g >before; vramrun -t 2 --grace 0.1 "+c.command+
				`; echo "status $?"; stty -g >after; echo ready; read line; echo "got $line"`)
			k.press(c.keys)
			k.await(t, "ready")
			k.press("hello\n")
			k.await(t, "got hello")
			for _, want := range []string{"left of the time limit", "stopped at its time limit of 2s\r\n", "status 124"} {
				if !strings.Contains(k.String(), want) {
					t.Errorf("no %q", want)
				}
			}
			if before, after := m.AwaitFile("before"), m.AwaitFile("after"); before != after {
				t.Errorf("the modes were %s, and are %s", before, after)
			}
			if _, err := os.Stat("/proc/" + m.AwaitFile("job")); err == nil {
				t.Error("the job is still there")
			}
		})
	}
}

func TestAJobUnderCtrlZEndsAtItsLimit(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	k := typeInto(t, m, "bash", "--norc")
	k.press("set -b; vramrun -t 2 gpujob touch up await never\n")
	m.AwaitFile("up")
	k.press("\x1a")
	k.await(t, "Stopped")
	k.await(t, "Exit 124") // with no fg
	k.press("exit\n")
}
