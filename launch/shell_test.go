package launch_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"vramrun/launch"
)

func TestHiddenTextRunsAsShownTextDoes(t *testing.T) {
	dir := t.TempDir()
	aliases := filepath.Join(dir, "aliases")
	if err := os.WriteFile(aliases, []byte("alias echo='echo aliased'\necho sourced\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	// It tells whether the shell has replaced itself.
	last := fmt.Sprintf(`sh -c 'test $PPID = %d && echo replaced "$A"'`, os.Getpid())
	texts := []string{
		last, "A=1 " + last, "cd . && " + last, "true; cd . && " + last, "false || " + last, ". /dev/null && A=1 " + last,
		`trap "echo trapped" EXIT; ` + last, last + " \\\n  a \\\n b", last + " >&2",
		"echo $(echo a $(echo b)) `echo c` \"$(case a in a) echo d;; esac)\" $((1+2))",
		`a=(1 2); echo ${a[1]}; cat <<<"a b" <(echo c)`, "for i in 1 2; do echo $i; done", "f() { echo f; }; f", "! false", "exit 3",
		"echo é \"a\\\nb\" 'a\\\nb' $0 $1 $#", "echo a # b", "echo a & wait", "no-such-program", "false && echo a || echo b | cat",
		"env | grep -c VRAMRUN_SHELL", "true\nenv | grep -c VRAMRUN_SHELL", "cat <<END\n$1\nEND\nexit 4", "set -e\nfalse\necho on",
		". " + aliases + "; echo after", "echo 'unclosed",
	}
	for _, shell := range []string{"bash", "/bin/sh"} {
		for _, startup := range []string{"", aliases} {
			for _, text := range texts {
				shown := launch.Command{Args: []string{shell, "-c", text, "name", "one"}, Env: []string{"PATH=" + os.Getenv("PATH"), "BASH_ENV=" + startup}}
				hidden := shown.WithTextHidden()
				if got, want := outcomeOf(hidden), outcomeOf(shown); got != want {
					t.Errorf("%s -c %q gives %s, want %s", shell, text, got, want)
				}
				if strings.Contains(strings.Join(hidden.Args, " "), text) {
					t.Errorf("%q is in %q", text, hidden.Args)
				}
			}
		}
	}
}

func outcomeOf(c launch.Command) string {
	cmd := exec.Command(c.Args[0], c.Args[1:]...)
	cmd.Env = c.Env
	output, err := cmd.Output()
	return fmt.Sprintf("%q and %v", output, err)
}
