package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"vramrun/guard/limiter"
	"vramrun/internal/cli"
	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	selector "vramrun/select"
	"vramrun/watch"
)

func examine(ctx context.Context, options cli.Options) []check {
	l := ledger.At(options.LedgerDir)
	driver, err := gpu.Open(ctx, options.DriverTimeout)
	if err != nil {
		return append([]check{
			problem("driver", err, "install the NVIDIA driver, or give the container --gpus; --cpu-fallback runs a job without one"),
			examineLedger(l),
		}, examineSite(options)...)
	}
	version, err := driver.Version(ctx)
	if err != nil {
		version = "of unknown version"
	}
	checks := []check{passed("driver", "NVIDIA driver "+version)}
	inherited, err := cli.Inherited(os.LookupEnv)
	if err != nil {
		checks = append(checks, warning("variables", strings.ReplaceAll(voice.Messages(err), "\n", "; "), "mend or unset it: a run that has no flag in its place fails"))
	}
	gpus, working := examineGPUs(ctx, driver, inherited)
	pool, usable := examinePool(driver, working, inherited)
	checks = slices.Concat(checks, gpus, []check{pool}, examineSite(options), examineReserved(driver, options.Rules))
	if pool.Result == fine {
		checks = slices.Concat(checks, examinePlainRun(ctx, driver, l, inherited), examineIdle(ctx, driver, l, usable))
	}
	attribution := examineAttribution(ctx, driver, version)
	checks = append(checks, attribution)
	checks = append(checks, examinePersistence(ctx, driver)...)
	checks = append(checks, examineLedger(l))
	checks = append(checks, examineOtherLedgers(ctx, driver, l)...)
	checks = append(checks, examineMPS(ctx, options, driver))
	return append(checks, examineEnforcement(attribution)...)
}

const faultRemedy = "see what nvidia-smi says of it, and look for Xid errors in dmesg"

func unusable(device gpu.Device, err error) check {
	remedy := faultRemedy
	if cause := gpu.ResetCauseOf(err); cause != "" {
		remedy = cause.Remedy(device.Index)
	}
	return warning("gpu", fmt.Sprintf("%s cannot be used: %v", device.Label(), err), remedy)
}

func examineGPUs(ctx context.Context, driver *gpu.Driver, inherited cli.Options) (checks []check, working []gpu.Device) {
	for _, fault := range driver.Faults {
		checks = append(checks, unusable(gpu.Device{Index: fault.Index}, fault.Err))
	}
	for _, device := range driver.Devices {
		memory, err := driver.Memory(ctx, device.UUID)
		if err != nil {
			checks = append(checks, unusable(device, err))
			continue
		}
		message := fmt.Sprintf("%s: %s, %s", device.Label(), device.Name, units.Bytes(memory.Usable))
		if memory.Unified {
			message += " of system memory"
		}
		switch mode, _ := driver.Mode(ctx, device.UUID); mode {
		case gpu.Prohibited:
			checks = append(checks, warning("gpu", message+", is in prohibited mode and is never chosen",
				fmt.Sprintf("if that is not meant, as root: nvidia-smi -i %d -c DEFAULT", device.Index)))
			continue
		case gpu.Exclusive:
			message += ", takes one process at a time"
		}
		health := driver.Health(ctx, device)
		cause := health.Reset
		switch {
		case cause != "":
			checks = append(checks, warning("gpu", message+", needs a reset and is chosen only by name: "+string(cause), cause.Remedy(device.Index)))
		case health.Doubt != nil:
			checks = append(checks, warning("gpu", message+", is chosen last: "+health.Doubt.Error(), faultRemedy))
		default:
			checks = append(checks, passed("gpu", message))
		}
		if named := inherited.Given("devices") || os.Getenv("CUDA_VISIBLE_DEVICES") != ""; cause == "" || named {
			working = append(working, device)
		}
	}
	return checks, working
}

// examinePool counts the working GPUs that CUDA_VISIBLE_DEVICES, VRAMRUN_DEVICES and the site file leave to a job.
func examinePool(driver *gpu.Driver, working []gpu.Device, inherited cli.Options) (_ check, usable []gpu.Device) {
	plain := plainRequest(inherited)
	request := selector.Request{Devices: plain.Devices, Rules: plain.Rules, FastestFirst: plain.FastestFirst, Allocation: plain.Allocation}
	allows := "jobs may use"
	remedy := "unset it, or list nvidia-smi's indices in it"
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
		request.Visible, allows = &visible, "CUDA_VISIBLE_DEVICES="+visible+" allows"
	}
	if inherited.Devices != nil {
		allows = "with " + inherited.Spell("devices") + ", " + allows
		remedy = "list nvidia-smi's indices in " + inherited.Spell("devices") + ", and in CUDA_VISIBLE_DEVICES if that is set"
	}
	pool, err := selector.Pool(request, driver)
	if errors.Is(err, selector.ErrNeverFits) {
		return warning("pool", "every allowed GPU is reserved, so only a job that names one with -d can run", voice.HintOf(err)), nil
	} else if err != nil {
		return problem("pool", errors.New(voice.Messages(err)), cmp.Or(voice.HintOf(err), remedy)), nil
	}
	usable = slices.DeleteFunc(pool, func(device gpu.Device) bool { return !slices.Contains(working, device) })
	if len(usable) == 0 {
		return problem("pool", errors.New("no allowed GPU can be used"), "mend one of those above"), nil
	}
	return passed("pool", allows+" "+voice.Count(len(usable), "GPU")), usable
}

// examineIdle says so if none of the usable GPUs would be idle even once every job had ended. Work that will end is no fault.
func examineIdle(ctx context.Context, driver *gpu.Driver, l *ledger.Ledger, usable []gpu.Device) []check {
	overview, err := selector.Inspect(ctx, driver, l)
	if err != nil {
		return nil // the check of the ledger tells of it
	}
	var causes []string
	lasting := true
	for _, view := range overview.GPUs {
		if !slices.Contains(usable, view.Device) {
			continue
		}
		if view.NotIdle == "" {
			return nil
		}
		causes, lasting = append(causes, "on "+view.Device.Label()+", "+view.NotIdle), lasting && view.Lasting
	}
	if !lasting {
		return []check{passed("idle", "no GPU is idle for now, so a job with no size waits: "+strings.Join(causes, "; "))}
	}
	return []check{warning("idle", "no GPU can ever be idle while this lasts, so a job with no size waits: "+strings.Join(causes, "; "),
		"give each job a size with -m, or end what holds that memory")}
}

// examineAttribution checks whether a job's memory can be measured here. It goes by the processes
// that are listed now, and only without any by the driver's version, which doesn't always tell.
func examineAttribution(ctx context.Context, driver *gpu.Driver, version string) check {
	const name, consequence = "processes", ", so jobs are unmeasured"
	var listed []gpu.Process
	var failure error
	for _, device := range driver.Devices {
		processes, err := driver.List(ctx, device.UUID, gpu.AllLists)
		if err != nil {
			failure = fmt.Errorf("%s: %w", device.Label(), err)
		}
		listed = append(listed, processes...)
	}
	every := func(test func(gpu.Process) bool) bool {
		return len(listed) > 0 && !slices.ContainsFunc(listed, func(p gpu.Process) bool { return !test(p) })
	}
	var major int
	_, _ = fmt.Sscanf(version, "%d", &major) // an unknown version is as doubtful as an old one

	switch {
	case errors.Is(failure, gpu.ErrUnsupported):
		return warning(name, failure.Error()+consequence, "upgrade the driver")
	case failure != nil:
		return warning(name, failure.Error()+consequence+" there", "see whether nvidia-smi lists processes on it")
	case !proc.Visible():
		return warning(name, "/proc does not show this PID namespace"+consequence, "mount one that does")
	case proc.InGVisor():
		return warning(name, "in a gVisor sandbox, the driver lists every process as pid 1"+consequence, watch.SandboxRemedy)
	case slices.ContainsFunc(listed, isSandbox):
		return warning(name, "as in a gVisor sandbox, the driver lists memory under pid 1"+consequence, watch.SandboxRemedy)
	case gpu.UnderWSL() || every(func(p gpu.Process) bool { return p.Unknown }):
		return warning(name, "the driver gives no figure for a process's memory"+consequence, "none under WSL2 or on Jetson; bookings still hold")
	case every(func(p gpu.Process) bool { return p.Bytes == 0 }):
		return warning(name, "the driver lists every process with 0 bytes"+consequence, watch.ContainerRemedy)
	case proc.InHostNamespace():
		return passed(name, "the driver's PIDs are this namespace's")
	case every(func(p gpu.Process) bool { return proc.OffGPU(p.PID) }):
		return warning(name, "no listed PID is a GPU process here, as when they are another namespace's"+consequence, watch.ContainerRemedy)
	case slices.ContainsFunc(listed, func(p gpu.Process) bool { return p.Bytes > 0 && proc.UsesGPU(p.PID) }):
		return passed(name, "in a container, and the driver translates its PIDs")
	case major >= firstTranslatingDriver:
		return passed(name, "in a container; this driver should translate PIDs, and each run checks")
	default:
		return warning(name, "in a container, where this driver probably gives no figures for processes; each run checks", watch.ContainerRemedy)
	}
}

const firstTranslatingDriver = 565

func examinePersistence(ctx context.Context, driver *gpu.Driver) []check {
	var on, off []string
	for _, device := range driver.Devices {
		if persistent := driver.Sensors(ctx, device.UUID).Persistent; persistent != nil && *persistent {
			on = append(on, device.Label())
		} else if persistent != nil {
			off = append(off, device.Label())
		}
	}
	switch {
	case len(off) > 0:
		return []check{warning("persistence", "off on "+voice.List(off, 8)+", so each launch may wait seconds for the driver", "as root, enable the nvidia-persistenced service")}
	case len(on) > 0:
		return []check{passed("persistence", "on")}
	default:
		return []check{passed("persistence", "these devices have no such mode")}
	}
}

func examineLedger(l *ledger.Ledger) check {
	mode, err := l.Check()
	switch {
	case err != nil:
		return problem("ledger", err, "")
	case mode&0o777 != 0o777:
		return warning("ledger", fmt.Sprintf("%s has mode %o, so other users' jobs can't book", l.Dir(), mode.Perm()), "as its owner: chmod 1777 "+l.Dir())
	case closedParent(l.Dir()) != "":
		parent := closedParent(l.Dir())
		return warning("ledger", fmt.Sprintf("other users can't pass through %s, so their jobs can't book", parent), "as its owner: chmod a+x "+parent)
	case mode&os.ModeSticky == 0:
		return warning("ledger", l.Dir()+" lets any user delete another's booking", "as its owner: chmod 1777 "+l.Dir())
	default:
		return passed("ledger", l.Dir()+" is open to every user")
	}
}

func examineOtherLedgers(ctx context.Context, driver *gpu.Driver, l *ledger.Ledger) []check {
	for _, device := range driver.Devices {
		processes, _ := driver.List(ctx, device.UUID, gpu.AllLists) // the check of processes tells of a failure
		for _, process := range processes {
			if sign := l.OtherLedger(process.PID, device.Label()); sign != "" {
				return []check{warning("ledger", voice.Printable(sign), ledger.OneLedgerRemedy)}
			}
		}
	}
	return nil
}

func closedParent(path string) string {
	for path != "/" {
		path = filepath.Dir(path)
		if info, err := os.Stat(path); err == nil && info.Mode()&0o011 == 0 {
			return path
		}
	}
	return ""
}

func examineEnforcement(attribution check) []check {
	polling := passed("ceiling", "--enforce poll and warn will work")
	alloc := passed("limiter", "--enforce alloc will work, but is untried on real GPUs, so auto polls")
	if attribution.Result != fine {
		polling = warning("ceiling", "--enforce poll and warn need figures for processes", *attribution.Remedy)
		alloc = warning("limiter", "--enforce alloc will count allocations, but not contexts or modules", *attribution.Remedy)
	}
	if err := limiter.Check(); errors.Is(err, limiter.ErrNotBuiltIn) {
		alloc = warning("limiter", "--enforce alloc polls instead, since "+err.Error(), "build vramrun with install.sh")
	} else if err != nil {
		alloc = warning("limiter", "--enforce alloc polls instead, since "+err.Error(), "set TMPDIR to a directory that allows programs and that only you can write")
	}
	return []check{polling, alloc}
}
