package batch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/script"
	"vramrun/internal/job"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// A script is held back while this many of its jobs wait, since each has a process. Slurm's queue is the better for more.
const mostArisen, mostArisenForSlurm = 32, 200

// shellAttempt names the result of the script's shell.
const shellAttempt = "shell"

// bash is the batch's side of a script: it takes the jobs as they arise, and tells the script how each has ended.
type bash struct {
	*batch
	script.Options
	session *script.Session
	// process is the vramrun that runs the script's shell. Status is that shell's, once it has gone.
	process *attempt
	status  launch.Status
	// owed are the jobs that the script is waiting for.
	owed map[*script.Job]*line
	// said has the warnings so far, and faults what a dry run has found.
	said   map[string]bool
	faults []plan.Problem
}

// planScript stands for the rest of plan.
func (b *batch) planScript(text string) error {
	o := b.options.Batch
	s := &bash{batch: b, owed: map[*script.Job]*line{}, said: map[string]bool{}}
	s.Options = script.Options{Host: s, Path: b.fileName(), Text: text, Args: o.Args, Env: b.env, Parallel: o.Parallel, Serial: o.Jobs == 1, Remote: o.Slurm}
	var err error
	if s.Bash, err = launch.Resolve(b.shell, b.env); err != nil {
		return err
	}
	if err := b.explain(script.Check(s.Bash, text)); err != nil {
		return err
	}
	if err := b.checkShared(); err != nil {
		return err
	}
	b.script, b.progress = s, newProgress(nil)
	if o.Resume {
		if err := s.checkEarlier(); err != nil {
			return err
		}
	}
	history, err := b.takeLogs()
	if err == nil && o.Resume {
		s.recall(b.logs, history)
	}
	if err == nil {
		s.Logs = b.logs.fullDir
	}
	return err
}

func (s *bash) recall(d *logs, history journal.History) {
	if history.Begin.Batch == "" {
		d.recallOldListing(&history)
		history.Planned, d.unlisted = history.Begin.Lines, history.Begin
	}
	if _, stopped := d.readResult(shellAttempt); stopped && history.Ended.IsZero() {
		history.Ended = d.lastResult()
	}
	s.History, s.Adopted = history, nil
	for key, record := range history.Last {
		if d.leftWithSlurm(record) {
			s.Adopted = append(s.Adopted, key)
		}
	}
}

// checkEarlier refuses to take over from release 0.1.0, or from a list, unless a preview finds the finished jobs in the script.
func (s *bash) checkEarlier() (err error) {
	d := &logs{dir: s.logsDir()}
	if s.Values, err = readValues(d.dir); err != nil {
		return err
	}
	history, inUse, err := journal.Read(d.path(journalName), false)
	if err != nil || inUse || history.Begin.Digest != "" || len(history.Last) == 0 {
		return nil // whatever is wrong with the journal is told when it is opened
	}
	d.recoverResults(history)
	s.recall(d, history)
	trial := s.Options
	trial.Host = silent{s}
	outlook, err := script.Preview(trial, nil)
	if err != nil || outlook.Unmatched == "" {
		return err
	}
	return voice.WithHint(fmt.Errorf("cannot tell whether %s would run `%s` again, which %s has from an earlier release; nothing was changed",
		s.fileName(), voice.Clip(voice.Printable(outlook.Unmatched), commandWidth), d.dir), "undo the changes to the script, or start afresh with another --logs")
}

// silent is the host of a preview that only checks.
type silent struct{ script.Host }

func (silent) Add(*script.Job)     {}
func (silent) Warn(plan.Problem)   {}
func (silent) Refuse(plan.Problem) {}
func (silent) Suggest(int)         {}

// start has the shell run under a vramrun of its own, which stops it if the batch dies.
func (s *bash) start() error {
	files := [3]*os.File{os.Stdin, os.Stdout, os.Stderr}
	if s.reportFile != nil && s.reportFile.File() == "" {
		files[1] = os.Stderr // stdout may be the report's
	}
	session, command, err := script.Open(s.Options, files)
	if err != nil {
		return err
	}
	s.session, s.process = session, &attempt{log: shellAttempt}
	if err := s.spawn(s.process, choreEnvironment(command.Env, command.Args, s.options.Grace), s.name(), files); err != nil {
		session.Close()
		return fmt.Errorf("cannot start bash: %w", err)
	}
	s.process.permit(&s.process.began)
	go s.listen(s.process)
	return nil
}

// calls is nil for a list.
func (s *bash) calls() <-chan func() {
	if s == nil {
		return nil
	}
	return s.session.Calls
}

// hear reports whether the news is the shell's.
func (s *bash) hear(n news) bool {
	if s == nil || n.attempt != s.process {
		return false
	}
	if s.process.hear(n.Message); s.process.gone {
		s.status = s.process.process.Status()
		s.logs.tidy(s.process)
	}
	return true
}

// runs reports whether more jobs may arise. Idle is set if the runner has nothing left that it will start or wait for.
func (s *bash) runs(idle bool) bool {
	if s == nil {
		return false
	}
	if idle && len(s.gate.held) == 0 && (len(s.owed) > 0 || s.halted) {
		s.session.Stop() // it must not go on as if they had failed
		for j := range s.owed {
			s.answer(j, launch.KilledBy(syscall.SIGTERM).Code)
		}
	}
	s.session.Settle()
	return s.session.Busy() && s.interrupted == 0 || !s.process.gone
}

// interrupt passes the signal on, as a terminal would, so that the script's traps run.
func (s *bash) interrupt(sig syscall.Signal) {
	if s != nil {
		s.session.Stop()
		s.process.process.Signal(sig)
	}
}

// close returns once the shell has gone.
func (s *bash) close() {
	if s == nil {
		return
	}
	s.session.Close()
	for s.process.dismissWith(s.stopWord()); !s.process.gone; {
		s.hear(<-s.news)
	}
}

// failed is true of a script that has ended badly by itself.
func (s *bash) failed() bool {
	return s != nil && s.status.Code != 0 && !s.closed() && s.stranded == nil
}

func (s *bash) answer(j *script.Job, status int) {
	delete(s.owed, j)
	s.session.End(j, status)
}

// finish takes a job that will not run again.
func (s *bash) finish(l *line) {
	status := cmp.Or(l.job.Status, exitFailed)
	if l.status() == journal.Succeeded {
		status = 0
	} else if l.last.Job != nil {
		status = cmp.Or(l.last.Job.ExitCode, status)
	}
	s.answer(l.job, status)
}

// Add gives the job its row, and has it run unless it is done.
func (s *bash) Add(j *script.Job) {
	l := &line{Line: j.Line, job: j, key: j.ID, place: len(s.lines), earlier: j.Earlier, last: s.History.Last[j.ID], attempts: s.History.Attempts[j.ID], request: &request{}}
	s.lines, s.progress.total = append(s.lines, l), s.progress.total+1
	if !j.Earlier {
		if l.request = s.requestOf(l); l.request.unlimited != nil {
			s.Warn(plan.Problem{Number: l.Number, Err: l.request.unlimited})
		}
	}
	fault := cmp.Or(j.Fault, l.request.invalid, l.request.unfit)
	if !s.options.DryRun {
		s.Record(journal.Record{Event: journal.Arise, Lines: []journal.Listed{l.listed()}})
	}
	switch s.recallSize(l); {
	case j.Earlier:
		s.progress.end(l, false)
		return
	case s.options.DryRun:
		if fault != nil {
			s.faults = append(s.faults, plan.Problem{Number: l.Number, Err: fault})
		}
		return
	case l.status() == journal.Succeeded:
		s.again(l)
	}
	if s.owed[j] = l; fault != nil {
		s.voice.Fail(fmt.Errorf("%s, line %s: %w", s.fileName(), l.id(), fault))
		j.Once, j.Status = true, cmp.Or(j.Status, job.ExitError)
		s.ended(l, journal.Record{Status: journal.Failed, Reason: "could not start"})
		return
	}
	s.resumeLine(l)
	s.gate.held = append(s.gate.held, l)
}

// Signal leaves it to the batch if that is stopping anyway.
func (s *bash) Signal(j *script.Job, sig syscall.Signal) {
	if l := s.owed[j]; l != nil && s.interrupted == 0 {
		l.dropped = l.dropped || launch.AsksToStop(sig)
		s.runner.signal(l, sig)
	}
}

// Full holds the script back.
func (s *bash) Full() bool {
	most := mostArisen
	if s.Remote {
		most = mostArisenForSlurm
	}
	return len(s.owed)-len(s.progress.running) >= most
}

// Record adds to the journal.
func (s *bash) Record(record journal.Record) {
	record.Batch = s.id
	s.append(record)
}

// Warn tells each thing once.
func (s *bash) Warn(problem plan.Problem) {
	if !s.said[problem.Error()] {
		s.said[problem.Error()] = true
		s.warn([]plan.Problem{problem})
	}
}

// Refuse is for a step that must not run.
func (s *bash) Refuse(problem plan.Problem) {
	s.stranded = cmp.Or(s.stranded, s.explain([]plan.Problem{problem}))
}

// Suggest is for a script that runs in order.
func (s *bash) Suggest(number int) {
	s.voice.Say("the jobs of line %d run one after another, as under bash; if they are independent, --parallel runs them side by side", number)
}

// preview is a script's dry run.
func (s *bash) preview() error {
	outlook, err := script.Preview(s.Options, os.Stderr)
	var doubts []plan.Problem
	for _, number := range outlook.Depends {
		doubts = append(doubts, plan.Problem{Number: number, Err: errors.New("what follows depends on results, so a real run may have other jobs")})
	}
	s.warn(doubts)
	if outlook.CutAt > 0 {
		s.Warn(plan.Problem{Number: outlook.CutAt, Err: errors.New("the preview ends here, in a loop that only a real run may end")})
	} else if outlook.Status != 0 {
		s.voice.Say("warning: %s exited with %d in the preview, where nothing is made; a real run may go further", s.fileName(), outlook.Status)
	}
	s.refusal = cmp.Or(s.refusal, s.stranded, s.explain(s.faults))
	return err
}
