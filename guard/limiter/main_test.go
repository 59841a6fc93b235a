package limiter

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"vramrun/internal/simtest"
)

const (
	mib, gib = 1 << 20, 1 << 30
	gpu0     = "GPU-00000000-aaaa-bbbb-cccc-000000000000"
	gpu1     = "GPU-00000001-aaaa-bbbb-cccc-000000000001"
	// Contexts cost nothing here, so the library's count is the whole figure.
	exactMachine = "driver context=0 overhead=0 rounding=0\ngpu\ngpu"
)

// workDir holds the builds, and is the only place where the tests unpack.
var workDir string

func TestMain(m *testing.M) {
	code := 1
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = m.Run()
	}
	_ = os.RemoveAll(workDir)
	simtest.Cleanup()
	os.Exit(code)
}

func setUp() (err error) {
	if workDir, err = os.MkdirTemp("", "vramrun-limiter-test-"); err != nil {
		return err
	}
	places = func() []string { return []string{workDir} }
	path, err := buildLibrary("plain")
	if err != nil {
		return err
	}
	content, err := os.ReadFile(path)
	library = string(content)
	return err
}

func runTool(name string, args ...string) error {
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %q: %w\n%s", name, args, err, out)
	}
	return nil
}

func buildLibrary(name string, options ...string) (string, error) {
	dir := filepath.Join(workDir, name)
	return filepath.Join(dir, "limiter.so"), runTool("./build.sh", append([]string{dir, "-Werror"}, options...)...)
}

func fixture(name string) string { return filepath.Join(workDir, name) }

func compile(output, arguments string) error {
	const script = `${CC:-cc} -D_GNU_SOURCE -O1 -fPIC -pthread -o "$0" -L"$1" $2 -ldl`
	return runTool("sh", "-c", script, fixture(output), workDir, arguments)
}

var buildFixtures = sync.OnceValue(func() error {
	for _, build := range [][2]string{
		{"libcuda.so.1", "-shared -Wl,-Bsymbolic,-soname,libcuda.so.1 testdata/instant.c"},
		{"client", "testdata/client.c -l:libcuda.so.1"},
		{"liblayer2.so", "-shared -DLAYER=2 testdata/layer.c"},
		{"liblayer1.so", "-shared -DLAYER=1 testdata/layer.c -Wl,--no-as-needed -llayer2"},
		{"lookups", "testdata/lookups.c"},
	} {
		if err := compile(build[0], build[1]); err != nil {
			return err
		}
	}
	return nil
})

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// A variant is a way to run the library: as shipped, or under a sanitizer.
type variant func(cmd *exec.Cmd)

// job is a set of processes under one Limiter.
type job struct {
	*Limiter
	machine *simtest.Machine
	tb      testing.TB
	variant variant
	outer   []string
}

func tenGiB() Config { return Config{Limits: map[string]int64{gpu0: 10 * gib}} }

func newJob(tb testing.TB, v variant, machine string, config Config) *job {
	tb.Helper()
	l, err := Start(config)
	must(tb, err)
	tb.Cleanup(func() { must(tb, l.Close()) })
	return &job{Limiter: l, machine: simtest.NewSimulator(tb, machine), tb: tb, variant: v}
}

func lookUp(env []string) func(string) string {
	return func(name string) string {
		for _, assignment := range slices.Backward(env) {
			if value, ok := strings.CutPrefix(assignment, name+"="); ok {
				return value
			}
		}
		return ""
	}
}

func (j *job) limit(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Env, j.Variables(lookUp(slices.Concat(cmd.Env, j.outer)))...)
	if j.variant != nil {
		j.variant(cmd)
	}
	return cmd
}

func (j *job) bare(script string) *exec.Cmd {
	return j.machine.Command("gpujob", strings.Fields(script)...)
}

func (j *job) gpujob(script string) *exec.Cmd { return j.limit(j.bare(script)) }

// program prepares one of testdata's programs, on the instant driver and without the library.
func (j *job) program(name string, args ...any) *exec.Cmd {
	j.tb.Helper()
	must(j.tb, buildFixtures())
	cmd := j.machine.Command(fixture(name), strings.Fields(fmt.Sprintln(args...))...)
	cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH="+workDir)
	return cmd
}

// output runs a command that must succeed, and returns both its streams.
func (j *job) output(cmd *exec.Cmd) string {
	j.tb.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		j.tb.Fatalf("%q: %v\n%s", cmd.Args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (j *job) expect(cmd *exec.Cmd, lines ...string) {
	j.tb.Helper()
	if got, want := j.output(cmd), strings.Join(lines, "\n"); got != want {
		j.tb.Errorf("%q printed:\n%s\nwant:\n%s", cmd.Args, got, want)
	}
}

func (j *job) run(script string, lines ...string) {
	j.tb.Helper()
	j.expect(j.gpujob(script), lines...)
}

// start returns once the command has printed a line.
func (j *job) start(cmd *exec.Cmd) *exec.Cmd {
	j.tb.Helper()
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	must(j.tb, err)
	must(j.tb, cmd.Start())
	j.tb.Cleanup(func() { _ = cmd.Wait() }) // Killed by now, or already waited for.
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		j.tb.Fatalf("%q ended early: %v", cmd.Args, cmd.Wait())
	}
	return cmd
}

func (j *job) kill(cmd *exec.Cmd) {
	j.tb.Helper()
	must(j.tb, cmd.Process.Kill())
	if _ = cmd.Wait(); cmd.ProcessState.Exited() {
		j.tb.Fatalf("%q had already ended: %v", cmd.Args, cmd.ProcessState)
	}
}

func (j *job) bytes(text string) int64 {
	j.tb.Helper()
	digits, whole := strings.CutSuffix(text, "M")
	n, err := strconv.ParseInt(digits, 10, 64)
	must(j.tb, err)
	if whole {
		return n * mib
	}
	return n
}

func (j *job) used() int64 { return j.bytes(j.output(j.bare("print-used 0"))) }

func (j *job) highWater() int64 {
	return j.bytes(strings.TrimPrefix(strings.Fields(j.output(j.bare("print-high-water 0")))[0], "used="))
}

func (j *job) sample() {
	j.BeginSample()
	j.Reconcile(gpu0, j.used())
}
