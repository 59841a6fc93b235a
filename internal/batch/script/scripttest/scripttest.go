// Package scripttest runs a script under bash and in some other way, with stand-ins
// that record how they were called, and finds what differs.
package scripttest

import (
	_ "embed"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
)

// Name is the script's, in its directory.
const Name = "run.sh"

//go:embed scripts.txtar
var archive []byte

// Scripts are the archive's top-level .sh files, by name. Its other files are in every script's directory.
func Scripts() map[string]string {
	scripts := map[string]string{}
	for _, file := range txtar.Parse(archive).Files {
		if name, found := strings.CutSuffix(file.Name, ".sh"); found && !strings.Contains(name, "/") {
			scripts[name] = string(file.Data)
		}
	}
	return scripts
}

// standIn shows the order too: --after S records how many programs with --stage S have ended.
// While the file "hold" has a number, the call with that number only waits to be stopped.
const standIn = `#!/bin/bash
echo >>"$RECORDS/begun"
if [[ -e $RECORDS/hold ]] && mapfile begun <"$RECORDS/begun" && ((${#begun[@]} >= $(<"$RECORDS/hold"))); then
	: >"$RECORDS/held"
	exec sleep 600
fi
exec 9>"$RECORDS/call.$EPOCHREALTIME.$$"
name=${0##*/} status=0
printf '%s\0' "${CUDA_VISIBLE_DEVICES-none}" >&9
printf '%q ' "$name" "$@" in "$PWD" >&9
for word; do
	case $last in
	--after) ended=(); [[ -e $RECORDS/stage.$word ]] && mapfile ended <"$RECORDS/stage.$word"; printf 'after %s ' ${#ended[@]} >&9 ;;
	--stage) stage=$word ;;
	--read) printf 'read %q ' "$(<"$word")" >&9 ;;
	--write) echo "$*" >"$word" ;;
	--exit) status=$word ;;
	esac
	[[ $word == - ]] && printf 'stdin %q ' "$(</dev/stdin)" >&9
	last=$word
done
mapfile -d '' variables </proc/$$/environ
printf '\0%s' "${variables[@]}" >&9
echo "$name $*"
echo "$name complains" >&2
[[ $stage && $STAGE_SECONDS ]] && sleep "$STAGE_SECONDS"
[[ $stage ]] && echo >>"$RECORDS/stage.$stage"
((status)) && : >"$RECORDS/failed"
exit $status
`

// Place is a script's directory, and the variables that put the stand-ins on its PATH.
type Place struct {
	Dir string
	Env []string
	// Parallel is set for a run under --parallel.
	Parallel bool

	t       testing.TB
	text    string
	records string
}

// NewPlace has stand-ins for python and the other programs named.
func NewPlace(t testing.TB, text string, programs ...string) *Place {
	root := t.TempDir()
	p := &Place{Dir: filepath.Join(root, "work"), t: t, text: text, records: filepath.Join(root, "records")}
	p.Env = []string{"PATH=" + root + "/bin:/usr/bin:/bin", "HOME=" + p.Dir, "RECORDS=" + p.records, "INHERITED=from outside"}
	for _, name := range append(programs, "python", "torchrun", "accelerate", "train") {
		p.write(filepath.Join(root, "bin", name), standIn)
	}
	p.Reset()
	return p
}

func (p *Place) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// write leaves the writing to a child, so that no fork of ours can hold a program open while it is started.
func (p *Place) write(path, content string) {
	p.check(os.MkdirAll(filepath.Dir(path), 0o755))
	if content != standIn {
		p.check(os.WriteFile(path, []byte(content), 0o644))
		return
	}
	first := filepath.Join(filepath.Dir(path), ".stand-in")
	if _, err := os.Stat(first); err != nil {
		install := exec.Command("install", "/dev/stdin", first)
		install.Stdin = strings.NewReader(content)
		p.check(install.Run())
	}
	p.check(os.Symlink(first, path))
}

// Reset puts the directory back as it was, and forgets the calls.
func (p *Place) Reset() {
	p.check(os.RemoveAll(p.Dir))
	p.check(os.RemoveAll(p.records))
	p.check(os.Mkdir(p.records, 0o755))
	p.write(filepath.Join(p.Dir, Name), p.text)
	for _, file := range txtar.Parse(archive).Files {
		if strings.Contains(file.Name, "/") {
			p.write(filepath.Join(p.Dir, file.Name), string(file.Data))
		}
	}
}

// Hold has the call with this number, and any later one, wait to be stopped. It returns what tells that one does, and what ends the hold.
func (p *Place) Hold(call int) (held func() bool, release func()) {
	p.write(filepath.Join(p.records, "hold"), fmt.Sprint(call))
	held = func() bool { _, err := os.Stat(filepath.Join(p.records, "held")); return err == nil }
	return held, func() {
		p.check(os.Remove(filepath.Join(p.records, "hold")))
		p.check(os.Remove(filepath.Join(p.records, "held")))
	}
}

// Overlaps reports whether the script has commands whose order bash leaves open.
func (p *Place) Overlaps() bool {
	return p.Parallel || regexp.MustCompile(`[^&>|]&(\s|$|\))|xargs -P|parallel`).MatchString(p.text)
}

// Call is one run of a stand-in. Pool is its CUDA_VISIBLE_DEVICES, or "none".
type Call struct{ Command, Pool, Env string }

// Outcome is what a script came to.
type Outcome struct {
	Calls []Call
	// If the script overlaps, Calls are sorted, and so are the lines of its Files.
	Files []string
	// Output is the script's stdout under bash.
	Output string
	// Failed is set if a stand-in failed.
	Failed bool
}

// Bash runs the script, and waits for whatever that leaves running.
func (p *Place) Bash(bash string) Outcome {
	ended, held, err := os.Pipe()
	p.check(err)
	defer ended.Close()
	cmd := &exec.Cmd{Path: bash, Args: []string{"bash", Name}, Dir: p.Dir, Env: p.Env, ExtraFiles: []*os.File{held}}
	var output strings.Builder
	cmd.Stdout = &output
	p.check(cmd.Start())
	_, _ = held.Close(), cmd.Wait() // a script may fail
	_, _ = io.Copy(io.Discard, ended)
	o := p.Outcome()
	o.Output = output.String()
	return o
}

// Outcome is what has happened since the last Reset.
func (p *Place) Outcome() (o Outcome) {
	records, _ := filepath.Glob(p.records + "/call.*")
	for _, record := range records {
		content, err := os.ReadFile(record)
		p.check(err)
		fields := strings.Split(string(content), "\x00")
		env := slices.DeleteFunc(fields[2:], func(entry string) bool {
			// The shell's own, and the booking's.
			return slices.ContainsFunc([]string{"_=", "SHLVL=", "CUDA_VISIBLE_DEVICES=", "CUDA_DEVICE_ORDER=", "VRAMRUN_", "PET_MASTER_PORT=", "BASH_FUNC_", "STAGE_SECONDS=",
				"TF_FORCE_GPU_ALLOW_GROWTH=", "XLA_PYTHON_CLIENT_PREALLOCATE=", "PYTHONUNBUFFERED=1", "APPTAINERENV_", "SINGULARITYENV_"},
				func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
		})
		slices.Sort(env)
		o.Calls = append(o.Calls, Call{fields[1], fields[0], strings.Join(env, "\n")})
	}
	if p.Overlaps() {
		slices.SortFunc(o.Calls, func(a, b Call) int { return strings.Compare(a.Command+a.Env+a.Pool, b.Command+b.Env+b.Pool) })
	}
	p.check(filepath.WalkDir(p.Dir, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // a directory has none
		// A trace shows vramrun before each program.
		lines := slices.DeleteFunc(slices.Collect(strings.Lines(string(content))), func(line string) bool { return strings.HasPrefix(line, "+") })
		if p.Overlaps() {
			slices.Sort(lines)
		}
		o.Files = append(o.Files, fmt.Sprintf("%s %q", strings.TrimPrefix(path, p.Dir), lines))
		return err
	}))
	_, err := os.Stat(p.records + "/failed")
	o.Failed = err == nil
	return o
}

// Differences lists where a batch's outcome is not bash's. Booked reports whether a program with that pool may see those GPUs.
func Differences(bash, batch Outcome, booked func(pool, seen string) bool) (found []string) {
	compare := func(kind string, want, got []string) {
		left := slices.Clone(got)
		for _, item := range want {
			if at := slices.Index(left, item); at >= 0 {
				left = slices.Delete(left, at, at+1)
			} else {
				found = append(found, "only bash has the "+kind+" "+item)
			}
		}
		for _, item := range left {
			found = append(found, "only the batch has the "+kind+" "+item)
		}
	}
	commands := func(o Outcome) (all []string) {
		for _, call := range o.Calls {
			all = append(all, call.Command)
		}
		return all
	}
	if compare("call", commands(bash), commands(batch)); found != nil {
		return found
	}
	for i, want := range bash.Calls {
		got := batch.Calls[i]
		if got.Command != want.Command {
			return []string{fmt.Sprintf("call %d is %s, and under bash %s", i+1, got.Command, want.Command)}
		}
		compare("variable", strings.Split(want.Env, "\n"), strings.Split(got.Env, "\n"))
		if !booked(want.Pool, got.Pool) {
			found = append(found, fmt.Sprintf("%swith the pool %q is on %q", want.Command, want.Pool, got.Pool))
		}
	}
	compare("file", bash.Files, batch.Files)
	return found
}
