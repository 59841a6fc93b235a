package completion

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
)

// A completer returns what the last word of a line becomes after a Tab.
type completer func(t *testing.T, line string) string

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// require skips the test without this program or file, except in CI.
func require(t *testing.T, name string) {
	t.Helper()
	_, err := exec.LookPath(name)
	if filepath.IsAbs(name) {
		_, err = os.Stat(name)
	}
	if err != nil && os.Getenv("REQUIRE_TOOLS") != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
}

// home returns a directory with the shell's script in it as setup/NAME, and things to complete.
func home(t *testing.T, shell, name string) string {
	t.Helper()
	require(t, shell)
	dir := t.TempDir()
	for path, text := range map[string]string{
		"setup/" + name: Script(shell), "bin/trainer": "", "bin/vramrun": "",
		"jobs.txt": "", "sweep.txt": "", "sweep-logs/1": "", "two words": "", "spare": "",
	} {
		path = filepath.Join(dir, path)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), 0o755))
	}
	return dir
}

func command(t *testing.T, dir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Env = []string{"HOME=" + dir, "PATH=" + dir + "/bin:" + os.Getenv("PATH"), "TERM=xterm", "LC_ALL=C.UTF-8", "INPUTRC=/dev/null"}
	return cmd
}

// onTerminal starts bash or zsh, in which a stand-in for vramrun shows its last argument.
func onTerminal(t *testing.T, dir, setup string, args ...string) completer {
	t.Helper()
	setup += `
vramrun() { local last; for last; do :; done; printf '<<%s>>\n' "$last"; }
PS1='ready> '
unset HISTFILE
`
	must(t, os.WriteFile(filepath.Join(dir, "setup", "rc"), []byte(setup), 0o644))
	cmd := command(t, dir, args...)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 200, Cols: 200})
	must(t, err)
	t.Cleanup(func() {
		_ = cmd.Wait() // Killed with the test's context.
		terminal.Close()
	})

	answer := regexp.MustCompile(`(?s)<<(.*)>>.*ready> `)
	enter := func(t *testing.T, keys string) string {
		t.Helper()
		watchdog := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
		defer watchdog.Stop()
		_, err := terminal.WriteString(keys + "\n")
		must(t, err)
		var screen []byte
		for buffer := make([]byte, 4096); !answer.Match(screen); {
			n, err := terminal.Read(buffer)
			if screen = append(screen, buffer[:n]...); err != nil {
				t.Fatalf("%v after %q", err, screen)
			}
		}
		if strings.Contains(string(screen), "bash: ") || strings.Contains(string(screen), "_vramrun") || strings.Contains(string(screen), "_arguments") {
			t.Errorf("the shell complains: %q", screen)
		}
		return string(answer.FindSubmatch(screen)[1])
	}
	enter(t, ". setup/rc; vramrun")
	return func(t *testing.T, line string) string { return enter(t, line+"\t") }
}

// inFish needs no terminal, since fish can be asked for its candidates.
func inFish(dir, setup string) completer {
	return func(t *testing.T, line string) string {
		cmd := command(t, dir, "fish", "-c", setup+"; complete --do-complete=$LINE")
		cmd.Env = append(cmd.Env, "LINE="+line)
		var complaint strings.Builder
		cmd.Stderr = &complaint
		out, err := cmd.Output()
		if err != nil || complaint.Len() > 0 {
			t.Fatalf("%v: %s", err, &complaint)
		}
		typed := line[strings.LastIndex(line, " ")+1:]
		var matches []string
		for candidate := range strings.Lines(string(out)) {
			// Fish also lists loose matches, which a Tab passes over.
			if word, _, _ := strings.Cut(strings.TrimSuffix(candidate, "\n"), "\t"); strings.HasPrefix(word, typed) {
				matches = append(matches, word)
			}
		}
		if len(matches) != 1 {
			return typed
		}
		return matches[0]
	}
}
