package script

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/shell"
	"vramrun/internal/report"
	"vramrun/internal/voice"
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
	own.failed = nil
	if status != 0 && u.isWithin(func(u *unit) bool { return u.tested }) {
		own.failed = j
	}
	if failed == nil {
		return
	}
	// As in `big || small`, or a loop that tries again.
	if u.isWithin(func(u *unit) bool { return u.rescues }) || slices.Equal(failed.Commands[0], j.Commands[0]) {
		failed.Rescued = true
		for i, job := range failed.unit.step.Jobs {
			failed.unit.step.Jobs[i].Rescued = job.Rescued || job.Key == failed.ID
		}
		s.store(failed.unit.step)
	}
}

func (s *Session) signal(c *client, sig syscall.Signal) {
	if c.job != nil {
		s.Host.Signal(c.job, sig)
	}
}

// program tells a client where its program stands.
func (s *Session) program(u *unit, r request) reply {
	answer := reply{
		Files: s.path(u.stageKey(r.Stage)), Preview: s.Preview, Remote: s.Remote, Limited: s.setsLimits, Captured: u.isCaptured(),
		Input: u.stage(r.Stage).input, Finite: u.stage(r.Stage).finite, Appends: u.step.Appended, Redo: u.redo,
	}
	if u.last {
		answer.Unit = u.id
	}
	words := shell.Unwrap(r.Words[1:])
	if name := path.Base(words[0]); shell.Among(shell.Elsewhere, name) && name != "ssh" {
		s.warn(u, voice.WithHint(fmt.Errorf("what %s starts runs outside the batch, with no booking", name), "put `vramrun` before any GPU command that you give it"))
	}
	if s.Preview {
		if answer.Captured && !shell.RoleOf(words).IsHarmless() || startsOthers(words) {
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
	if turn := s.turns[j.Number]; turn > 1 || u.repeats || s.works[j.Number] > 1 {
		j.Turn = turn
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
		status := 0
		if u.step.Jobs[at].Rescued {
			status = 1
		}
		c.endAtOnce(status)
		return
	}
	j := &Job{ID: stage, Once: r.Once, Background: u.isWithin(isBackground), unit: u, client: c}
	if r.Fault != "" {
		j.Fault, j.Status = errors.New(r.Fault), r.Status
		if u.tested {
			c.endAtOnce(j.Status) // as in `if sbatch --help`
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
		job.Began = u.step.Jobs[at].Began // so that the finished jobs are not stale for it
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
	s.Host.Add(j)
	if s.Preview {
		s.End(j, 0)
	}
}

// endAtOnce gives both answers for a job that does not run.
func (c *client) endAtOnce(status int) {
	c.send(reply{})
	c.send(reply{Status: status})
}
