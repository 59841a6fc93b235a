package job

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"vramrun/guard"
	"vramrun/internal/cli"
	"vramrun/internal/container"
	"vramrun/internal/launcher"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/stop"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
	"vramrun/watch"
)

// clientTime is how long a container's client gets to pass on its last output, and an engine to delay vramrun's exit.
const clientTime = 2 * time.Second

// containers is what a job knows of the `docker run` or `podman run` in its words. It is zero if there is none.
type containers struct {
	// run is the first, whose engine is the job's.
	run     *container.Run
	mistake error
	// unreached are the options that have been turned off, since they don't reach a container.
	unreached []string
	// grant has its engine once that has been checked.
	grant container.Grant
}

// readContainers adds to the Spec what the line's containers ask for.
func (s *Spec) readContainers(line launcher.Line) {
	var names []string
	var text string
	works := false
	for _, words := range line.Commands {
		run := container.Parse(words, s.Env.Get)
		if works = works || run == nil || run.Asks() || run.Unread; run == nil {
			continue
		}
		s.containers.run, s.containers.mistake = cmp.Or(s.containers.run, run), cmp.Or(s.containers.mistake, run.Err)
		if run.Names != nil {
			names, text = append(names, run.Names...), run.Text
		}
		// The container's GPUs are numbered from 0, so a number in its command only says how many it needs.
		inside := launcher.Read(launcher.Line{Commands: [][]string{run.Inside}, Script: line.Script}, launch.Env(nil).Get)
		if numbers := inside.Names.Numbers(); numbers != nil && !inside.Names.Doubtful && inside.Count != launcher.All {
			inside.Count, inside.CountText = slices.Max(numbers)+1, inside.Names.Text
		}
		if run.Count > 0 {
			inside.Count, inside.CountText = run.Count, run.Text
		}
		if s.wants.Share = max(s.wants.Share, inside.Share); s.wants.Count != launcher.All && (inside.Count == launcher.All || inside.Count > max(s.wants.Count, 1)) {
			s.wants.Count, s.wants.CountText = inside.Count, inside.CountText
		}
	}
	if s.containers.run == nil {
		return
	}
	if !works {
		s.containers.mistake = cmp.Or(s.containers.mistake, s.containers.run.NoGPU())
	}
	if names != nil && !s.Given("devices") {
		s.bookNamed(names, text)
	}
	if s.Enforce == guard.Alloc {
		s.Enforce, s.containers.unreached = guard.Poll, []string{"--enforce alloc does not reach a container, so its memory is only polled"}
	}
	if s.MPS {
		s.MPS, s.containers.unreached = false, append(s.containers.unreached, "--mps does not reach a container, so it runs without MPS")
	}
}

// bookNamed takes indices as a launcher's. UUIDs, or more GPUs than -n may want, are as good as --devices.
func (s *Spec) bookNamed(names []string, text string) {
	var indices []int
	for _, name := range names {
		if index, err := strconv.Atoi(name); err == nil {
			indices = append(indices, index)
		}
	}
	if len(indices) == len(names) && !s.Given("gpus") {
		s.wants.Names = launcher.Names{Physical: indices, Text: text}
		return
	}
	devices, err := selector.ParseDeviceList(strings.Join(names, ","))
	if s.Devices = devices; err != nil {
		s.containers.mistake = fmt.Errorf("%s: %w", text, err)
	}
}

// Mistake is what is wrong with how the command's containers ask for GPUs.
func (s Spec) Mistake() error { return s.containers.mistake }

// checkEngine comes before the wait.
func (r runner) checkEngine(ctx context.Context, spec *Spec) error {
	if spec.containers.run == nil {
		return nil
	}
	for _, text := range spec.containers.unreached {
		r.voice.WarnOnce(text, "%s", text)
	}
	return r.interruptibly(ctx, func(ctx context.Context) (err error) {
		spec.containers.grant, err = spec.containers.run.Engine(r.keeper.Supervisor, spec.Env, spec.DriverTimeout).Check(ctx, spec.ID)
		return err
	})
}

// placed gives the command's containers the booking. A line's shell does that itself, through container.Prefix.
func (r runner) placed(spec Spec, booking Booking, env launch.Env) launch.Command {
	run, grant := spec.containers.run, spec.containers.grant
	if run == nil {
		return spec.command(env)
	}
	grant.ByUUID, grant.Level = spec.IDs == cli.UUIDs, spec.Level
	for _, share := range booking.Shares {
		name := share.UUID
		if spec.IDs == cli.IndexIDs {
			name = strconv.Itoa(share.Index)
		}
		grant.UUIDs, grant.CDINames = append(grant.UUIDs, share.UUID), append(grant.CDINames, name)
		grant.Indices = append(grant.Indices, strconv.Itoa(share.Index))
	}
	passed := []string{unbufferedVariable + "=1", "VRAMRUN_UUIDS=" + env.Get("VRAMRUN_UUIDS")}
	for _, setting := range noPreallocation {
		passed = append(passed, setting.assignment)
	}
	grant.Variables = slices.DeleteFunc(passed, func(assignment string) bool { return !slices.Contains(env, assignment) })
	if spec.Line != nil {
		grant.Alone = len(spec.Line.Commands) == 1
		return spec.command(env.Assign(grant.Assignments(r.keeper.PID)))
	}
	spec.Command = run.Place(grant)
	r.voice.Explain("running %s", voice.ShellWords(spec.Command))
	return spec.command(env)
}

// newFollower is nil for a job with no container. A list's line may run any number, as in a loop.
func (r runner) newFollower(spec Spec, tree *proc.Tree) *container.Follower {
	if spec.containers.run == nil {
		return nil
	}
	return spec.containers.run.Engine(r.keeper.Supervisor, spec.Env, spec.DriverTimeout).Follower(spec.ID, tree, spec.Line == nil || spec.Line.Script)
}

// lookAtContainers is called when the command has ended, to learn whether it has left one running.
func (s *stopper) lookAtContainers() {
	ctx, cancel := context.WithTimeout(context.Background(), clientTime)
	defer cancel()
	s.containers.Look(ctx)
}

// measureWithContainers asks the engine before it calls a new process a stranger, since that may be a container's that has just started.
func (m *monitor) measureWithContainers(ctx context.Context, requested bool) watch.Sample {
	if m.stopper.containers == nil {
		return m.measure(ctx, requested)
	}
	adoptions, earlier := m.stopper.Tree.Adoptions(), m.strangers
	sample := m.measure(ctx, requested)
	m.strangers = nil
	for _, usage := range sample.GPUs {
		for _, stranger := range usage.Strangers {
			m.strangers = append(m.strangers, stranger.PID)
		}
	}
	if slices.ContainsFunc(m.strangers, func(pid int) bool { return !slices.Contains(earlier, pid) }) {
		wait, looked := context.WithTimeout(ctx, clientTime) // a slow answer is still heard, later
		go func() {
			defer looked()
			m.stopper.containers.Look(context.Background())
		}()
		<-wait.Done()
	}
	if m.stopper.Tree.Adoptions() == adoptions {
		return sample
	}
	return m.measure(ctx, true)
}

// containerDoubt is nil while the job's containers can be measured.
func (s *stopper) containerDoubt(over bool) *watch.Doubt {
	err := s.containers.Blind(over)
	if err == nil {
		return nil
	}
	return &watch.Doubt{
		Certain: over, Cause: err.Error(),
		Remedy: fmt.Sprintf("unless it was only too brief, see whether `%s ps` answers; vramrun must run where the engine does, or else inside the container", s.containers.Engine),
	}
}

// stopJob stops the job's containers through their engine, and its own processes by signals.
func (s *stopper) stopJob(ctx context.Context, grace time.Duration) {
	if client := watch.HiddenClient(s.Tree.Own(), container.Label("")); client != "" {
		s.hiddenClient.Store(&client)
	}
	// A nested run's container outlives its client, and only that run can stop it.
	if watch.HiddenClient(s.Tree.Own(), container.Label(s.job)) != "" {
		defer ledger.At(s.ledgerDir).CancelWithin(s.job)
	}
	if s.containers == nil {
		s.Stop(ctx, grace, stop.All)
		return
	}
	s.catchCommand()
	end := time.Now().Add(grace)
	// A line's shell goes at once, or it would start its next step. A client would pass its TERM
	// on, so that the container had two. It and whatever reads its output go last.
	var shells sync.WaitGroup
	shells.Go(func() {
		s.Stop(ctx, grace, func(p proc.Info) bool { return p.Name == "bash" || p.Name == "sh" || p.Name == "dash" })
	})
	stopped, err := s.containers.Stop(ctx, grace)
	for deadline := time.Now().Add(clientTime); stopped && err == nil && len(s.Tree.Own()) > 0 && time.Now().Before(deadline); {
		time.Sleep(survivorCheck)
	}
	shells.Wait()
	if s.Stop(ctx, max(0, time.Until(end)), stop.All); err == nil {
		_, err = s.containers.Stop(ctx, max(0, time.Until(end))) // one may have been starting
	}
	if err != nil {
		s.voice.Announce("warning: the container could not be stopped, and vramrun goes on trying: %v", err)
	}
}

// sayKeptForContainers reports whether the booking is kept for any.
func (e *execution) sayKeptForContainers() bool {
	f := e.stopper.containers
	if e.survivors == nil || !f.MayRun() {
		return false
	}
	ids := f.Running()
	if ids == nil {
		e.voice.Say("the booking is kept until the engine says whether the container runs")
		return true
	}
	for i, id := range ids {
		ids[i] = id[:12] // as the clients print them
	}
	e.voice.Say("the booking is kept while container %s runs", voice.List(ids, len(ids)))
	e.voice.Say("hint: to free it, run `%s stop %s`", f.Engine, strings.Join(ids, " "))
	return true
}

// unlessRunningOn replaces what judge has said of a stop, where that may not have ended a container.
func (s *stopper) unlessRunningOn(result Result, why string) string {
	switch client := s.hiddenClient.Load(); {
	case !result.stopped || why == "":
		return why
	case client != nil:
		return fmt.Sprintf("the run ends as %s, but vramrun could end only the client, `%s`; its container may still be running, with no booking", result.Outcome, *client)
	case s.containers.MayRun():
		return fmt.Sprintf("the run ends as %s, but its container may still be running", result.Outcome)
	default:
		return why
	}
}
