package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/mps"
	"vramrun/internal/proc"
	"vramrun/internal/voice"
	selector "vramrun/select"
)

// slowDaemon is how long a launch waits for a daemon's answer without saying so.
const slowDaemon = 4 * time.Second

var (
	errNotOffered  = errors.New("the MPS daemon does not offer it")
	errRenumbering = voice.WithHint(errors.New("--ids index cannot be used with this MPS daemon, which may renumber the GPUs"), "use --ids uuid, or auto")
)

// mpsPlan is what is known of a job's MPS daemon before the wait.
type mpsPlan struct {
	tool mps.Tool
	// daemon is nil without --mps, or if the job is to have a private one.
	daemon *mps.Daemon

	// These are for the selector.Request.
	use        ledger.MPS
	refuse     func(gpu.Device) error
	serverUser func(context.Context) (string, error)
}

// planMPS finds the daemon that the job will use.
func (r runner) planMPS(ctx context.Context, spec Spec, driver *gpu.Driver) (mpsPlan, error) {
	if !spec.MPS {
		return r.planAmbientMPS(ctx, spec, driver), nil
	}
	tool, err := mps.LocateFor(r.keeper.Supervisor, spec.Env, spec.DriverTimeout)
	if err != nil {
		return mpsPlan{}, err
	}
	plan, inherited := mpsPlan{tool: tool}, spec.Env.Get(mps.PipeVariable)
	daemon, err := tool.Find(ctx, inherited)
	var setup mps.Setup
	switch {
	case errors.Is(err, mps.ErrNoDaemon):
		if err := tool.CheckServer(); err != nil {
			return plan, err
		}
		plan.use = ledger.MPS{Daemon: tool.Private(mpsScope(spec)...).Dir(), Private: true}
	case errors.Is(err, mps.ErrBusy):
		return plan, err
	case err != nil:
		return plan, voice.WithHint(err, "see whether `echo get_server_list | %s` works; MPS v3's commands are not supported", mps.Program)
	case spec.IDs == cli.IndexIDs:
		return plan, errRenumbering
	default:
		plan.daemon, setup = &daemon, daemon.Setup()
		plan.use = ledger.MPS{Daemon: daemon.Dir(), MultiUser: setup.MultiUser}
		if !setup.MultiUser {
			plan.serverUser = (&serverWatch{daemon: daemon, ledger: ledger.At(spec.LedgerDir), voice: r.voice}).user
		}
		if err := daemon.CheckOwnServer(); err != nil {
			r.voice.WarnOnce("mps server", "%v; %s", err, voice.HintOf(err))
		}
	}
	if inherited != "" && daemon.PipeDir != inherited {
		r.voice.WarnOnce("mps", "%s, so another is used", mps.Absence(inherited))
	}
	offered, err := offeredBy(setup, driver)
	if err != nil {
		return plan, fmt.Errorf("the MPS control daemon in %s offers no GPU that is seen here", daemon.Dir())
	}
	plan.refuse = func(device gpu.Device) error {
		if !slices.Contains(offered, device) {
			return errNotOffered
		}
		return driver.CheckMPS(ctx, device)
	}
	return plan, nil
}

// planAmbientMPS is for a job without --mps, whose programs join any daemon that they find.
func (r runner) planAmbientMPS(ctx context.Context, spec Spec, driver *gpu.Driver) mpsPlan {
	daemon := mps.Daemon{PipeDir: spec.Env.Get(mps.PipeVariable)}
	if !mps.Ambient(daemon.PipeDir) {
		return mpsPlan{}
	}
	setup := daemon.Setup()
	var err error
	if daemon.Tool, err = mps.LocateFor(r.keeper.Supervisor, spec.Env, spec.DriverTimeout); err == nil && setup.Process == (proc.ID{}) {
		if errors.Is(daemon.Ping(ctx), mps.ErrNoDaemon) {
			return mpsPlan{} // a dead daemon left its files
		}
	}
	offered, err := offeredBy(setup, driver)
	return mpsPlan{use: ledger.MPS{Ambient: true}, refuse: func(device gpu.Device) error {
		if err == nil && !slices.Contains(offered, device) {
			return errNotOffered
		}
		return nil
	}}
}

// offeredBy returns the GPUs that a daemon's clients can have: all of them, in doubt.
func offeredBy(setup mps.Setup, driver *gpu.Driver) ([]gpu.Device, error) {
	all := driver.Devices
	if setup.FastestFirst && slices.ContainsFunc(all, func(d gpu.Device) bool { return d.Name != all[0].Name }) {
		return all, nil
	}
	return selector.Pool(selector.Request{Visible: setup.Visible}, driver)
}

// mpsScope sets apart what can't share a daemon: containers, and Slurm allocations and steps, which end their own processes.
func mpsScope(spec Spec) []string {
	return []string{ledger.At(spec.LedgerDir).Dir(), fmt.Sprint(proc.Namespace()), os.Getenv("SLURM_JOB_ID"), os.Getenv("SLURM_STEP_ID")}
}

// serverWatch finds out whether programs that don't use vramrun keep a shared daemon for another user.
type serverWatch struct {
	daemon mps.Daemon
	ledger *ledger.Ledger
	voice  *voice.Voice

	// last is the last answer, which stands while the daemon is busy.
	last    string
	givenUp bool
}

func (w *serverWatch) user(ctx context.Context) (string, error) {
	if w.givenUp {
		return "", nil
	}
	slow := time.AfterFunc(slowDaemon, func() {
		w.voice.WarnOnce("mps slow", "the MPS control daemon in %s has not answered yet; %s", w.daemon.Dir(), mps.BusyHint)
	})
	clients, err := w.daemon.Clients(ctx)
	slow.Stop()
	switch user := w.otherUser(clients); {
	case user != "" || err == nil:
		w.last = user
	case !errors.Is(err, mps.ErrBusy):
		return "", err
	case w.last == "":
		// CUDA's clients still get through, and one forgotten terminal must not fail every job.
		w.voice.WarnOnce("mps busy", "%v; going on without knowing whether another user has its server", err)
		w.givenUp = true
	}
	return w.last, nil
}

// otherUser passes over a user who has a job on the daemon, since the queue knows of those.
func (w *serverWatch) otherUser(clients []mps.Client) string {
	entries, _ := w.ledger.Scan() // selection will report it
	for _, client := range clients {
		uid, err := proc.Owner(client.PID)
		hasJob := slices.ContainsFunc(entries, func(e ledger.Entry) bool {
			return e.Live && e.State == ledger.Running && e.UID == uid && e.MPS.Daemon == w.daemon.Dir()
		})
		if err == nil && uid != os.Geteuid() && client.Namespace == proc.Namespace() && !hasJob {
			return proc.UserName(uid)
		}
	}
	return ""
}

// joinMPS makes sure of the daemon after the wait, since a client without one runs on silently.
func (r runner) joinMPS(ctx context.Context, spec Spec, booking Booking, plan mpsPlan) (daemon *mps.Daemon, lease *mps.Lease, err error) {
	var uuids []string
	if daemon = plan.daemon; daemon == nil || daemon.IsPrivate() {
		uuids = privateGPUs(ctx, booking)
		if booking.Shown != nil && !offersEveryLower(uuids, booking) {
			return nil, nil, voice.WithHint(fmt.Errorf("the job %w: this MPS daemon would renumber the GPUs that %s counts",
				selector.ErrNeverFits, spec.wants.Names.Text), "run it without --mps")
		}
	}
	if daemon == nil {
		daemon = new(plan.tool.Private(append(mpsScope(spec), uuids...)...))
		if spec.IDs == cli.IndexIDs && len(uuids) < len(booking.driver.Devices) {
			return nil, nil, errRenumbering
		}
	}
	switch {
	case spec.DryRun:
		if daemon.IsPrivate() {
			r.voice.Say("a dry run starts no MPS daemon, and without one these variables do nothing")
		}
	case daemon.IsPrivate():
		lease, err = daemon.Lease(ctx, uuids)
	case booking.joinedQueue:
		err = daemon.Ping(ctx)
	}
	return daemon, lease, err
}

// offersEveryLower reports whether a daemon with these GPUs leaves those that the command is shown their numbers.
func offersEveryLower(uuids []string, booking Booking) bool {
	return !slices.ContainsFunc(booking.driver.Devices, func(device gpu.Device) bool {
		return !slices.Contains(uuids, device.UUID) && slices.ContainsFunc(booking.Shown, func(shown gpu.Device) bool { return device.Index <= shown.Index })
	})
}

// privateGPUs are those that a private daemon offers. Its server opens them
// all, which would take an exclusive-process GPU from everyone else.
func privateGPUs(ctx context.Context, booking Booking) []string {
	driver := booking.driver
	devices, _ := selector.Pool(selector.Request{Visible: slurmAllocation()}, driver) // the booking came from it
	var shared, booked []string
	for _, device := range devices {
		if mode, err := driver.Mode(ctx, device.UUID); err == nil && mode == gpu.Shared && driver.CheckMPS(ctx, device) == nil {
			shared = append(shared, device.UUID)
		}
	}
	for _, share := range booking.Shares {
		booked = append(booked, share.UUID)
	}
	if slices.ContainsFunc(booked, func(uuid string) bool { return !slices.Contains(shared, uuid) }) {
		return booked
	}
	return shared
}
