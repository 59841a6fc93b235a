package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/mps"
	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
)

const (
	// slowDriver is when a wait for the driver is worth a line.
	slowDriver = 5 * time.Second
	// driverAllowance is what a hung driver may add to --wait.
	driverAllowance = 3 * time.Second
)

var errDriverWait = fmt.Errorf("%w waiting for the NVIDIA driver, which has not answered", selector.ErrWaitOver)

// Booking is what a job was given to run on. It has no shares for a run on the CPU.
type Booking struct {
	selector.Booking
	// Ceiling is the --limit that holds on these GPUs, or zero.
	Ceiling units.Size
	Waited  time.Duration

	driver *gpu.Driver
	// ceilingIsBooked is set if one percentage gave both. It books a little less than it says, and the ceiling follows.
	ceilingIsBooked bool
	// joinedQueue is set even if the wait was too short to be spoken of.
	joinedQueue bool
	// daemon is nil without --mps, and lease unless vramrun runs that daemon.
	daemon *mps.Daemon
	lease  *mps.Lease
}

// ceilingOn is in bytes, and 0 for none.
func (b Booking) ceilingOn(share selector.Share) int64 {
	if b.ceilingIsBooked && !share.Whole {
		return share.Booked
	}
	return b.Ceiling.Of(share.Memory.Usable)
}

// acquire waits for the job's GPUs, and takes any --change meanwhile. The Booking must be released even after an error.
func (r runner) acquire(ctx context.Context, spec *Spec) (booking Booking, err error) {
	r.ceiling(*spec, nil) // its warning should come before the wait
	r.saySite(*spec)
	ask, began := selector.Acquire, time.Now()
	if spec.DryRun {
		ask = selector.Preview
	}
	err = r.interruptibly(ctx, func(ctx context.Context) (err error) {
		var plan mpsPlan
		booking, plan, err = r.selectGPUs(ctx, spec, ask)
		booking.Waited, booking.Ceiling = time.Since(began), r.ceiling(*spec, booking.Shares)
		booking.ceilingIsBooked = booking.Ceiling.Percent > 0 && booking.Ceiling == spec.Mem && spec.wants.Share == 0
		if err == nil && spec.MPS {
			booking.daemon, booking.lease, err = r.joinMPS(ctx, *spec, booking, plan)
		}
		return err
	})
	switch {
	case errors.Is(err, gpu.ErrAbsent) && spec.CPUFallback:
		r.voice.Say("%v; running without one", err)
		return booking, nil
	case err != nil:
		return booking, HintFallback(NameSiteDefaults(*spec, err))
	case booking.Shown != nil && booking.Renumbered:
		return booking, voice.WithHint(fmt.Errorf("a GPU was lost during the wait, so %s could now mean another card", spec.wants.Names.Text), "see what nvidia-smi says of the GPUs")
	case spec.IDs == cli.IndexIDs && booking.Renumbered:
		return booking, voice.WithHint(errors.New("a GPU was lost during the wait, so an index could now mean another card"), "use --ids uuid, or auto")
	}
	return booking, nil
}

// saySite tells of the site's defaults, and of a mistake that was made in its file after a line's batch, or an outer job, began.
func (r runner) saySite(spec Spec) {
	if defaults := spec.SiteDefaults(); defaults != nil {
		r.voice.Explain("from %s: %s", spec.Rules.File, strings.Join(defaults, ", "))
	}
	if spec.Site.Err != nil {
		r.voice.Say("warning: %v; this job goes on, but no new one starts until that is mended", voice.Causes(spec.Site.Err)[0])
	}
}

// NameSiteDefaults adds to a request's refusal the parts of the request that the user never gave.
func NameSiteDefaults(spec Spec, err error) error {
	defaults := spec.SiteDefaults("mem", "limit", "gpus", "devices", "model", "exclusive", "ids", "wait", "mps")
	if defaults == nil || errors.Is(err, gpu.ErrAbsent) || errors.As(err, new(interruption)) || len(voice.Causes(err)) > 1 {
		return err
	}
	return fmt.Errorf("%w (with %s from %s)", voice.Causes(err)[0], strings.Join(defaults, ", "), spec.Rules.File)
}

// HintFallback names --cpu-fallback if the error is that there is no GPU.
func HintFallback(err error) error {
	if errors.Is(err, gpu.ErrAbsent) {
		return voice.WithHint(err, "to run the command anyway where there is no GPU, add --cpu-fallback")
	}
	return err
}

// checkRequest finds out whether the request could ever be booked, for a run that has failed already.
func (r runner) checkRequest(spec Spec) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := r.checkAhead(ctx, spec); ctx.Err() == nil && !errors.Is(err, gpu.ErrAbsent) {
		return err
	}
	return nil
}

// checkAhead fails if the request could never be booked.
func (r runner) checkAhead(ctx context.Context, spec Spec) error {
	_, _, err := r.selectGPUs(ctx, &spec, selector.Preview)
	if err == nil || errors.Is(err, selector.ErrWaitOver) || errors.Is(err, gpu.ErrAbsent) && spec.CPUFallback {
		return nil
	}
	return HintFallback(err)
}

// ceiling is the --limit that holds on these shares. It warns if --mem has overridden it.
func (r runner) ceiling(spec Spec, shares []selector.Share) units.Size {
	var sizes []int64
	for _, share := range shares {
		sizes = append(sizes, share.Memory.Usable)
	}
	limit, warning := spec.Ceiling(sizes...)
	if warning != nil {
		r.voice.WarnOnce("ceiling", "%v", warning)
	}
	return limit
}

// selectGPUs opens the driver and calls ask, which is selector.Acquire or Preview. The driver's start counts towards --wait.
func (r runner) selectGPUs(ctx context.Context, spec *Spec,
	ask func(context.Context, selector.Machine, selector.Request) (*selector.Booking, error),
) (Booking, mpsPlan, error) {
	began := time.Now()
	var onDisplacing func()
	if spec.Wait > 0 {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		giveUp := time.AfterFunc(spec.Wait+driverAllowance, func() { cancel(errDriverWait) })
		defer giveUp.Stop()
		ctx = plannedEnd{ctx, began.Add(spec.Wait + driverAllowance)}
		onDisplacing = func() { giveUp.Reset(spec.Wait - time.Since(began) + driverAllowance + selector.LongestDisplacing) }
	}
	slow := time.AfterFunc(slowDriver, func() { r.voice.Say("waiting for the NVIDIA driver to start") })
	driver, err := gpu.Open(ctx, spec.DriverTimeout)
	slow.Stop()
	if err != nil {
		return Booking{}, mpsPlan{}, driverError{err}
	}
	request := spec.Request()
	request.PID, request.AwaitAwake, request.OnDisplacing = launch.PID(), r.awaitAwake, onDisplacing
	if runsWithoutGPU(spec.LedgerDir, request.Outer) {
		request.Outer = "" // it has no booking to divide
	}
	joinedQueue := false
	request.OnQueued = func() {
		joinedQueue = true
		r.observers.queued()
	}
	request.Serve = func(bell *ledger.Bell, change selector.Change) {
		r.serveChanges(bell, spec, func(next Spec) (bool, error) { return change(next.Request()) })
	}
	request.OnExplained = func() {
		slow.Stop()
		r.sayWanted(*spec)
	}
	if time.Since(began) < slowDriver {
		slow = time.AfterFunc(slowDriver-time.Since(began), func() { r.saySlowDriver(driver) })
		defer slow.Stop()
	}
	plan, err := r.planMPS(ctx, *spec, driver)
	if err != nil {
		return Booking{}, plan, err
	}
	request.MPS, request.Refuse, request.ServerUser = plan.use, plan.refuse, plan.serverUser
	if request.Wait > 0 {
		request.Wait = max(0, request.Wait-time.Since(began))
	}
	booked, err := ask(ctx, selector.Machine{Driver: driver, Ledger: ledger.At(spec.LedgerDir), Voice: r.voice}, request)
	if booked == nil {
		return Booking{}, plan, err
	}
	return Booking{Booking: *booked, driver: driver, joinedQueue: joinedQueue}, plan, err
}

// awaitAwake holds a waiter back while its keeper is suspended. /proc is asked first, since waking a thousand keepers is costly.
func (r runner) awaitAwake(ctx context.Context) error {
	if keeper, err := proc.Stat(r.keeper.PID); err == nil && !keeper.Stopped() {
		return nil
	}
	return r.keeper.AwaitAwake(ctx)
}

// saySlowDriver explains a wait that nothing else has, if the driver is seen to be the cause.
func (r runner) saySlowDriver(driver *gpu.Driver) {
	const slowCall = 5 * time.Millisecond
	if costs := driver.Costs(); costs.Query >= slowCall {
		r.voice.Say("waiting for the NVIDIA driver, which takes about %d ms to answer each call", costs.Query.Milliseconds())
	} else if costs.Start > slowDriver/2 || slices.ContainsFunc(driver.Devices, func(device gpu.Device) bool { return driver.Busy(device.UUID) }) {
		r.voice.Say("waiting for the NVIDIA driver, which is slow to answer")
	}
}

// release leaves the MPS daemon first, so that a successor doesn't find its server in the way.
func (r runner) release(booking Booking, peaks map[string]int64) {
	if booking.lease != nil {
		if err := r.interruptibly(context.Background(), booking.lease.End); err != nil {
			r.voice.WarnOnce("mps daemon", "the MPS daemon in %s is left for the next --mps job: %v", booking.daemon.Dir(), err)
		}
	}
	r.keeper.Hold(launch.EntrySlot, nil)
	r.keeperIsAwake() // once it answers, it has let go of the entry, which can then be swept
	booking.Release(peaks)
}

// plannedEnd has a deadline that a filler's grace may put off. The driver shortens its time-outs by it, so that a hung GPU leaves time for the others.
type plannedEnd struct {
	context.Context
	at time.Time
}

func (p plannedEnd) Deadline() (time.Time, bool) { return p.at, true }
