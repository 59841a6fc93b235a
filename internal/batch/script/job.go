package script

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/shell"
	"vramrun/internal/cli"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// Job is a GPU command that the script has come to.
type Job struct {
	plan.Line
	// ID is its key in the journal.
	ID string
	// Earlier is set if an earlier run has done it, and Once if it can't be tried again.
	Earlier, Once bool
	// Background is set if the script does not wait for it, and Rescued once it has done other work in its place.
	Background, Rescued bool
	// Fault is why it can't start, and Status what the script is then to see.
	Fault  error
	Status int

	unit   *unit
	client *client
}

// End lets the script go on, with the job's exit status.
func (s *Session) End(j *Job, status int) {
	if j.client == nil {
		return
	}
	j.client.send(reply{Status: status})
	j.client.job, j.client = nil, nil
	u := j.unit
	own := u.within(isBackground)
	failed := own.failed
	if own.failed = nil; status != 0 && u.within(func(u *unit) bool { return u.tested }).parent != nil {
		own.failed = j
	}
	if failed == nil {
		return
	}
	// As in `big || small`, or a loop that tries again.
	if rescues := u.within(func(u *unit) bool { return u.rescues }).parent != nil; rescues || slices.Equal(failed.Commands[0], j.Commands[0]) {
		failed.Rescued = true
		for i, job := range failed.unit.step.Jobs {
			failed.unit.step.Jobs[i].Rescued = job.Rescued || job.Key == failed.ID
		}
		s.Host.Record(journal.Record{Event: journal.Acted, Step: new(failed.unit.step)})
	}
}

func (s *Session) signal(c *client, sig syscall.Signal) {
	if c.job != nil {
		s.Host.Signal(c.job, sig)
	}
}

// program tells a client where its program stands.
func (s *Session) program(u *unit, r request) reply {
	answer := reply{Files: s.path(u.stageKey(r.Stage)), Preview: s.Preview, Captured: u.isCaptured(), Remote: s.Remote, Limited: s.setsLimits, Redo: u.redo, Appends: u.step.Appended}
	if r.Stage < len(u.stages) {
		answer.Input, answer.Finite = u.stages[r.Stage].input, u.stages[r.Stage].finite
	}
	if u.last {
		answer.Unit = u.id
	}
	words := shell.Unwrap(r.Words[1:])
	if name := path.Base(words[0]); shell.Among(shell.Elsewhere, name) && name != "ssh" {
		s.warn(u, leaves(name))
	}
	if s.Preview {
		if answer.Captured && shell.RoleOf(words) != shell.Reader && shell.RoleOf(words) != shell.Printer || startsOthers(words) {
			s.depends(u)
		}
		return answer
	}
	for i, out := range r.Streams[1:] {
		fd := 1 + slices.IndexFunc(u.inherited[:], out.is)
		switch {
		case out.Path == os.DevNull && !out.is(s.streams[1+i]):
			answer.Routes[i] = toFile
		case out.is(s.streams[1]) || out.is(s.streams[2]):
		case i == 1 && out.is(r.Streams[1]):
			answer.Routes[1] = answer.Routes[0]
		case fd > 0 && !u.mute[fd-1] && !u.step.Open:
			answer.Routes[i] = toKept
			u.step.Outputs = append(u.step.Outputs, journal.Output{Name: fmt.Sprint(u.stageKey(r.Stage), ".", 1+i), FD: fd})
		case fd > 0 || out.Path == "":
			answer.Routes[i] = toSpool
		case slices.ContainsFunc(u.step.Files, func(file journal.File) bool { return file.Written && isAt(file.Path, out) }):
			answer.Routes[i] = toEmptyFile
		default:
			answer.Routes[i] = toFile
		}
	}
	if slices.Max(answer.Routes[:]) >= toSpool || answer.Input || startsOthers(words) {
		_ = os.MkdirAll(s.path(""), report.PrivateDirMode) // the client tells
	}
	return answer
}

func isAt(name string, out stream) bool {
	resolved, _ := filepath.EvalSymlinks(name) // a missing file is no stream's
	return resolved == out.Path
}

// skipJob gives a finished job its row.
func (s *Session) skipJob(u *unit, job journal.StepJob) {
	j := &Job{ID: job.Key, Earlier: true, Rescued: job.Rescued, Line: plan.Line{Text: job.Command, Key: job.Command, Values: job.Values}}
	j.Commands = [][]string{strings.Fields(job.Command)}
	if len(u.commands) == 1 && len(u.step.Jobs) == 1 && u.hasRole(shell.Work) {
		j.Commands[0] = u.commands[0].words
	}
	s.number(j, u)
	s.pass(u, job, false)
	s.Host.Add(j)
}

// number counts from 1 on a line that may have more than one job.
func (s *Session) number(j *Job, u *unit) {
	j.Number = u.shownLine()
	s.turns[j.Number]++
	if j.Turn = s.turns[j.Number]; j.Turn == 1 && !u.repeats && s.works[j.Number] <= 1 {
		j.Turn = 0
	}
	for outer := range u.chain {
		outer.hasJob = true
	}
}

// job takes a client's request to run its words. It is answered twice: when its files may be read, and when it has ended.
func (s *Session) job(c *client, u *unit, r request) {
	stage := u.stageKey(r.Stage)
	at := slices.IndexFunc(u.step.Jobs, func(job journal.StepJob) bool { return job.Stage == stage })
	if u.reuses && at >= 0 && s.past.isDone(u.step.Jobs[at]) {
		s.skipJob(u, u.step.Jobs[at])
		c.send(reply{})
		c.send(reply{Status: map[bool]int{true: 1}[u.step.Jobs[at].Rescued]})
		return
	}
	j := &Job{ID: stage, Once: r.Once, Background: u.within(isBackground).parent != nil, unit: u, client: c}
	if r.Fault != "" {
		j.Fault, j.Status = errors.New(r.Fault), r.Status
		if u.tested {
			c.send(reply{})
			c.send(reply{Status: j.Status}) // as in `if sbatch --help`
			return
		}
	}
	s.describe(j, u, r)
	s.number(j, u)
	job := journal.StepJob{Listed: journal.Listed{Line: j.Number, Values: j.Values, Command: j.Text}, Stage: stage, Program: shell.ProgramOf(j.Commands[0]), Began: time.Now()}
	if at >= 0 && (u.reuses || !s.past.isDone(u.step.Jobs[at])) {
		j.ID = u.step.Jobs[at].Key
	}
	if (!u.reuses || at < 0) && !s.Preview {
		_, _ = os.Remove(s.path(stage+".1")), os.Remove(s.path(stage+".2")) // most were never made
	}
	if at >= 0 && u.restores {
		job.Began = u.step.Jobs[at].Began // so that it makes those jobs no staler
	}
	job.Key = j.ID
	// A job in a step's words is skipped with that step.
	for outer := u; outer.parent != nil; outer = outer.parent {
		if outer == u || !outer.step.Open {
			outer.step.Jobs = append(slices.DeleteFunc(outer.step.Jobs, func(other journal.StepJob) bool { return other.Stage == stage }), job)
			s.record(outer)
		}
	}
	s.pass(u, job, true)
	c.job, u.running = j, append(u.running, j)
	c.send(reply{})
	if s.Preview && (u.tested || u.isCaptured()) {
		s.depends(u)
	}
	s.changed = true
	if s.Host.Add(j); s.Preview {
		s.End(j, 0)
	}
}

// readByVramrun begin the names of the variables that the job's vramrun reads, or adds to.
const readByVramrun = "CUDA_ VRAMRUN_ LD_PRELOAD PYTHONUNBUFFERED XLA_ TF_FORCE_ PET_ MASTER_ APPTAINERENV_CUDA SINGULARITYENV_CUDA"

// describe fills in what the batch needs to run the job as the client would have.
func (s *Session) describe(j *Job, u *unit, r request) {
	words, env := r.Words[1:], withoutHooks(r.Env)
	j.Text, j.Values = u.show(r.Stage, words, env), u.shownValues()
	if inner := shell.Unwrap(words); path.Base(inner[0]) == "vramrun" {
		flags, count, err := cli.LeadingFlags(inner[1:])
		command := inner[1+count:]
		for ; len(command) > 0 && shell.IsAssignment(command[0]); command = command[1:] {
			env = env.Assign(command[:1])
		}
		if j.Flags = flags; len(command) > 0 && err == nil {
			words = slices.Concat(words[:len(words)-len(inner)], command)
		} else {
			j.Fault, j.Status = cmp.Or(err, errors.New("its vramrun has no command")), 125
		}
	}
	// What a variable holds may be a secret, and the name is public. A program's name is none.
	public := []string{shell.Unwrap(words)[0]}
	for _, word := range shell.Unwrap(words)[1:] {
		if strings.HasPrefix(word, "-") || strings.Contains(s.Text, path.Base(word)) || r.Stage < len(u.stages) && slices.Contains(u.stages[r.Stage].public, word) {
			public = append(public, word)
		}
	}
	j.Name, j.Commands, j.Script = cli.DefaultName(public), [][]string{words}, "exec "
	if j.Key = j.Text; r.Dir != s.dir {
		j.Key += "\ncd " + s.relative(r.Dir)
	}
	j.Key += steadyOf(s.exported(env))
	j.HistoryText = j.Key + u.valuesText()
	setup := "cd " + voice.ShellWord(r.Dir) + " || exit\nunset OLDPWD\n"
	for _, entry := range s.Env {
		name, _, _ := strings.Cut(entry, "=")
		if _, kept := env.Lookup(name); !kept && syntax.ValidName(name) && !isReadByVramrun(name) {
			setup += "unset " + name + "\n"
		}
	}
	var functions []string
	for _, entry := range env {
		switch name, value, _ := strings.Cut(entry, "="); {
		case slices.Contains(s.Env, entry) && name != "OLDPWD", shell.Among(" _ SHLVL PWD SHELLOPTS BASHOPTS ", name):
		case isReadByVramrun(name):
			j.Variables = append(j.Variables, entry)
		case syntax.ValidName(name):
			setup += "export " + name + "=" + voice.ShellWord(value) + "\n"
		default:
			// A function goes as it was written, without its hooks.
			functions = append(functions, name+"="+cmp.Or(s.definitions[name], value))
		}
	}
	if functions != nil {
		words = slices.Concat([]string{"env"}, functions, words)
	}
	// The report shows the Script, which must also fit in one argument.
	const longest = 50_000
	if j.Script += shell.Join(words); functions != nil || len(j.Script) > longest {
		setup, j.Script = setup+"set -- "+shell.Join(words)+"\n", `exec "$@"`
	}
	j.Setup = []string{setup, r.Setup}
	s.choosePool(j)
}

func isReadByVramrun(name string) bool {
	return slices.ContainsFunc(strings.Fields(readByVramrun), func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// choosePool lets a job that hides every GPU run without one. Slurm chooses its GPUs itself, and is only told how many.
func (s *Session) choosePool(j *Job) {
	switch pool, set := launch.Env(j.Variables).Lookup(shell.PoolVariable); {
	case !set:
	case s.Remote:
		j.Variables = launch.Env(j.Variables).Without(shell.PoolVariable)
		if count := strings.Count(pool, ",") + 1; count > 1 {
			j.Flags = slices.Insert(j.Flags, 0, cli.Flag{Name: "gpus", Value: strconv.Itoa(count)})
		}
	case pool == "" || pool == "-1":
		s.warn(j.unit, errors.New(shell.PoolVariable+" hides every GPU here, so the job runs without one"))
		j.Variables, j.Flags = launch.Env(j.Variables).With(shell.PoolVariable, ""), append(j.Flags, cli.Flag{Name: "cpu-fallback", Value: "true"})
	}
}

// show is the step for people, with the words that one of its programs has really been given.
func (u *unit) show(stage int, words []string, env launch.Env) string {
	commands := slices.Clone(u.commands)
	if stage >= len(commands) || u.kind == opens {
		commands, stage = []command{{}}, 0
	}
	commands[stage].words = words
	var parts []string
	for i, c := range commands {
		var shown []string
		for _, assignment := range c.assignments {
			name, value, _ := strings.Cut(assignment, "=")
			if i == stage {
				value = env.Get(name)
			}
			shown = append(shown, name+"="+showWord(value))
		}
		for _, word := range c.words {
			shown = append(shown, showWord(word))
		}
		for _, redirect := range c.redirects {
			if !strings.HasSuffix(redirect[0], "&") {
				redirect[0] += " "
			}
			shown = append(shown, redirect[0]+showWord(redirect[1]))
		}
		parts = append(parts, strings.Join(shown, " "))
	}
	return strings.Join(parts, " | ")
}
