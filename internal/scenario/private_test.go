package scenario

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"vramrun/internal/simtest"
)

// withUmask prepares a command for root, under the usual umask.
func withUmask(m *simtest.Machine, words ...string) *exec.Cmd {
	return m.Command("sh", append([]string{"-c", `umask 022; exec "$@"`, "sh"}, words...)...)
}

// secretOf is a value that no other test has.
func secretOf(m *simtest.Machine, kind string) string {
	return kind + strings.TrimPrefix(filepath.Base(m.Dir), "vramrun-test")
}

// readableFiles lists the machine's files in which another user can find the text.
func readableFiles(t *testing.T, m *simtest.Machine, text string) []string {
	t.Helper()
	grep := as(t, m, users[0], "grep", "-rlsF", "-D", "skip", "-f", "-", ".")
	grep.Stdin = strings.NewReader(text)
	found, _ := grep.Output() // it fails for the files that it may not read
	return strings.Fields(string(found))
}

// commandLinesWith lists the command lines in which another user can find the text.
func commandLinesWith(t *testing.T, m *simtest.Machine, text string) []string {
	t.Helper()
	all, _ := as(t, m, users[0], "sh", "-c", `for file in /proc/[0-9]*/cmdline; do cat "$file"; echo; done`).Output() // processes come and go
	lines := strings.Split(strings.ReplaceAll(string(all), "\x00", " "), "\n")
	return slices.DeleteFunc(lines, func(line string) bool { return !strings.Contains(line, text) })
}

// secretFiles have a value that bash shows to nobody, and one that is an argument. Each line appends to "up", and waits for "go".
var secretFiles = map[string][]string{
	"list": {
		"HF_TOKEN={hidden} gpujob append up 1 await go append /dev/null {argument}",
		"echo {hidden} | gpujob append up 2 await go; echo public >own",
		"vramrun -m 2G HF_TOKEN={hidden} gpujob append up 3 await go",
	},
	"script": {
		"TOKEN={hidden} KEY={argument}",
		`HF_TOKEN=$TOKEN gpujob append up 1 await go append /dev/null "$KEY" &`,
		"for token in {hidden}; do",
		"  { HF_TOKEN=$token gpujob append up 2 await go <<<{hidden}; echo public >own; } &",
		"done",
		"vramrun -m 2G HF_TOKEN=$TOKEN gpujob append up 3 await go &",
		"HF_TOKEN={hidden} cat chore.pipe",
		"wait",
	},
}

func expectSecretsKept(t *testing.T, m *simtest.Machine, lines []string, launcher ...string) {
	t.Helper()
	hidden, argument := secretOf(m, "hidden"), secretOf(m, "argument")
	text := strings.NewReplacer("{hidden}", hidden, "{argument}", argument).Replace(strings.Join(lines, "\n"))
	writeFile(t, m, "jobs.txt", text+"\n", 0o600)
	writeFile(t, m, "r.json", "an earlier report", 0o644)
	begin(t, m.Command("mkfifo", "chore.pipe")).mustSucceed(t)
	expectNoFiles := func(when string) {
		if files := readableFiles(t, m, hidden+"\n"+argument); len(files) > 0 {
			t.Errorf("%s, another user can read a value in %v", when, files)
		}
	}
	begin(t, withUmask(m, append(launcher, "--detach", "-m", "1G", "--batch", "jobs.txt", "--report", "r.json", "--trace", "t.csv", "--plot", "p.svg")...)).mustSucceed(t)
	simtest.Await(t, "every line", func() bool { return len(linesOf(m, "up")) == 3 })
	expectNoFiles("while the lines run")
	if shown := commandLinesWith(t, m, hidden); len(shown) > 0 {
		t.Errorf("ps shows %q", shown)
	}
	// In a script, a vramrun stands in for the program. It has that program's words, and no more.
	shown := commandLinesWith(t, m, argument)
	for i := range shown {
		if _, words, standsIn := strings.Cut(shown[i], "/exe --script-hook 0 "); standsIn {
			shown[i] = words
		}
	}
	if len(slices.Compact(shown)) != 1 || !strings.HasPrefix(shown[0], "gpujob ") {
		t.Errorf("ps shows %q, want the program alone", shown)
	}
	if m.Touch("go"); strings.Contains(text, "chore.pipe") {
		writeFile(t, m, "chore.pipe", "", 0)
	}
	simtest.Await(t, "the report", func() bool { return strings.Contains(m.AwaitFile("r.json"), argument) })
	expectNoFiles("afterwards")
	if result := m.AwaitFile("r.json"); strings.Count(result, `"status": "succeeded"`) != 3 {
		t.Errorf("want three successes, got %s", result)
	}
	if files := readableFiles(t, m, "public"); !slices.Equal(files, []string{"./own"}) {
		t.Errorf("another user finds the line's own output in %v, want only its own file", files)
	}
}

func TestABatchShowsOtherUsersNoValues(t *testing.T) {
	t.Parallel()
	for kind, lines := range secretFiles {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			m := simtest.New(t, "gpu")
			as(t, m, users[0], "true") // it skips without root
			expectSecretsKept(t, m, lines, "vramrun")
		})
	}
}

func TestSlurmTasksShowOtherUsersNoValues(t *testing.T) {
	for kind, lines := range secretFiles {
		t.Run(kind, func(t *testing.T) {
			c := startCluster(t)
			c.Machine.Setenv("SLURM_CONF", c.conf)
			expectSecretsKept(t, c.Machine, lines, "vramrun", "--slurm")
		})
	}
}

func TestASingleRunShowsOtherUsersNoValues(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	as(t, m, users[0], "true") // it skips without root
	hidden, argument := secretOf(m, "hidden"), secretOf(m, "argument")
	m.Setenv("VRAMRUN_NOTIFY", fmt.Sprintf("TOKEN=%s gpujob append events one await go; true", hidden))
	m.Setenv("GITHUB_ACTIONS", "true")
	m.Setenv("GITHUB_STEP_SUMMARY", m.Path("summary"))
	begin(t, withUmask(m, "vramrun", "--detach", "--report", "r.json", "--trace", "t.csv", "--plot", "p.svg",
		"gpujob", "alloc", "1G", "await", "go", "append", "/dev/null", argument)).mustSucceed(t)
	m.AwaitFile("events")
	if shown := commandLinesWith(t, m, hidden); len(shown) > 0 {
		t.Errorf("ps shows %q", shown)
	}
	m.Touch("go")
	if result := m.AwaitFile("r.json"); !strings.Contains(result, argument) {
		t.Errorf("the report lacks the command: %s", result)
	}
	if files := readableFiles(t, m, hidden+"\n"+argument); len(files) > 0 {
		t.Errorf("another user can read a value in %v", files)
	}
	if files := readableFiles(t, m, "held_bytes\n<svg"); len(files) != 2 {
		t.Errorf("another user can read %v, want the trace and the plot", files)
	}
}

func TestResumingClosesAnOpenLogsDirectory(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	as(t, m, users[0], "true") // it skips without root
	hidden := secretOf(m, "hidden")
	writeFile(t, m, "jobs.txt", fmt.Sprintf("A=%[1]s\necho $A\nB=%[1]s gpujob\nB=%[1]s vramrun --report jobs.txt.logs/own.json gpujob\nB=$A gpujob await fixed\n", hidden), 0o600)
	m.Touch("fixed")
	begin(t, withUmask(m, "vramrun", "--detach", "--batch", "jobs.txt", "--report", "jobs.txt.logs/first.json")).mustSucceed(t)
	m.AwaitFile("jobs.txt.logs/first.json")
	// These are the modes that release 0.1.0 gave, and the files that it left when it was killed.
	script := `cd jobs.txt.logs; mkdir -p .results slurm/abc; cp journal .results/0009.log; cp journal slurm/abc/0.ended; touch slurm/abc/id
		cp journal .lines; cp journal .lines.new; cp journal .values; cp 0003.log chores.log; echo mine >2024.log; cp 0003.log ../linked; ln -s ../linked link; chmod -R go+rX . ../vramrun-*.log; chmod 644 ../linked`
	begin(t, withUmask(m, "sh", "-c", script)).mustSucceed(t)
	if files := readableFiles(t, m, hidden); len(files) < 13 {
		t.Fatalf("only %v were open to begin with", files)
	}
	writeFile(t, m, "jobs.txt", "gpujob touch up await go\n", 0o600)
	resumed := begin(t, withUmask(m, "vramrun", "--batch", "jobs.txt", "--resume"))
	m.AwaitFile("up")
	if files := readableFiles(t, m, hidden+"\nmine"); !slices.Equal(slices.Sorted(slices.Values(files)), []string{"./jobs.txt.logs/2024.log", "./linked"}) {
		t.Errorf("another user can read %v, want only the user's own two files", files)
	}
	m.Touch("go")
	resumed.mustSucceed(t)
	if info, err := os.Stat(m.Path("jobs.txt.logs")); err != nil || info.Mode().Perm() != 0o755 {
		t.Errorf("the directory is %v (%v), want its mode kept", info.Mode(), err)
	}
}
