package watch

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/proc"
	"vramrun/internal/units"
)

const (
	// leastHidden is the unlisted growth that raises a doubt. It is more than the driver keeps for itself as a job starts.
	leastHidden = 512 * units.MiB
	// desktopDrift is how much a desktop may grow, unlisted, as windows open.
	desktopDrift = 2 * units.GiB
	// processOverhead is more than the 9 MiB that the driver keeps for each process, unlisted.
	processOverhead = 16 * units.MiB
	// contextDelay allows for a driver that is slow to list a new context.
	contextDelay = 10 * time.Second
	// leastServerGrowth is more than an MPS server takes for a context of its own.
	leastServerGrowth = usualContext / 2
)

// treeState is what the last survey saw in the tree, where the driver's lists left something unexplained.
type treeState struct {
	// containerClient is a member that has another program do the work, as docker does.
	containerClient string
	// unlistedUser is set if a member uses a GPU while none is listed.
	unlistedUser bool
	// unlistedOpener is set if one has got as far as opening a GPU with CUDA.
	unlistedOpener bool
	// orphanedWorker is set if a worker that outlived its parent has a GPU open.
	orphanedWorker bool
}

// inspectTree looks in /proc for an explanation, if the lists lack the job or have a PID that is no live process.
func (s *Sampler) inspectTree() {
	anyUnresolved := slices.ContainsFunc(s.gpus, (*gpuState).hasUnresolved)
	s.treeState = treeState{}
	if s.listed() && !anyUnresolved && !s.anyGone() {
		return
	}
	members := s.tree.Members()
	if !s.listed() {
		s.containerClient = HiddenClient(members, s.label)
		s.unlistedUser = (anyUnresolved || slices.ContainsFunc(s.gpus, (*gpuState).serverGrew)) &&
			slices.ContainsFunc(members, func(m proc.Info) bool { return proc.UsesGPU(m.PID) })
		s.unlistedOpener = slices.ContainsFunc(s.gpus, func(w *gpuState) bool { return Sandboxed(w.processes) || w.unlisted.grown >= leastRealUse }) &&
			slices.ContainsFunc(members, openedWithCUDA)
	}
	s.orphanedWorker = (anyUnresolved || s.anyGone()) && slices.ContainsFunc(members, func(m proc.Info) bool {
		return m.PID != s.command && s.tree.Orphaned(m) && s.isForkedWorker(m)
	})
	lasting := slices.ContainsFunc(s.gpus, func(w *gpuState) bool { return len(w.unresolved) > 0 })
	s.foreign = s.foreign || lasting && s.unlistedUser && !s.orphanedWorker && !s.inHostNamespace
}

// openedWithCUDA leaves out a monitor, such as a nested vramrun, which has the devices open too.
func openedWithCUDA(member proc.Info) bool {
	return proc.OpenedGPU(member.PID) && proc.LoadedCUDA(member.PID)
}

// SandboxPID is the PID under which the driver lists a whole gVisor sandbox.
const SandboxPID = 1

// Sandboxed reports whether a GPU's list has memory under SandboxPID.
func Sandboxed(processes []gpu.Process) bool {
	return slices.ContainsFunc(processes, func(p gpu.Process) bool { return p.PID == SandboxPID && p.Bytes > 0 })
}

// SandboxRemedy is for a driver that sees only the sandbox.
const SandboxRemedy = "no driver can tell a sandbox's processes apart; bookings hold, and --enforce alloc still refuses allocations over --limit"

func (w *gpuState) serverGrew() bool { return w.serverBytes-w.serverBytesBefore >= leastServerGrowth }

func (s *Sampler) anyGone() bool {
	return slices.ContainsFunc(s.gpus, func(w *gpuState) bool {
		return slices.ContainsFunc(w.Holders, func(h Holder) bool { return h.Gone })
	})
}

// doubt looks for a sign that the job holds memory which the sample leaves out.
func (s *Sampler) doubt(sample Sample) *Doubt {
	if !s.procVisible {
		return &Doubt{Certain: true, Cause: "/proc does not show this PID namespace", Remedy: "mount one that does, as with unshare --mount-proc"}
	}
	for _, w := range s.gpus {
		if Sandboxed(w.processes) && s.unlistedOpener && !s.listed() {
			return &Doubt{
				Device: w.Device.UUID,
				Cause:  fmt.Sprintf("the driver lists memory on %s under pid %d and none under the job's processes, as it does in a gVisor sandbox", w.Device.Label(), SandboxPID),
				Remedy: SandboxRemedy,
			}
		}
		if !w.Granted {
			continue
		}
		if doubt := s.doubtOn(w, sample.Held() > 0, sample.At); doubt != nil {
			doubt.Device = w.Device.UUID
			return doubt
		}
	}
	if s.containerClient != "" && !s.listed() {
		return &Doubt{
			Certain: true, Client: s.containerClient,
			Cause:  fmt.Sprintf("`%s` does its work in a container that vramrun neither places on the booked GPUs, measures nor stops", s.containerClient),
			Remedy: "make the client the command itself, as in `vramrun -m 20G docker run --gpus all IMAGE`, or run vramrun inside the container",
		}
	}
	return nil
}

// doubtOn is doubt for one booked GPU. measured says whether the job is listed with memory on any.
func (s *Sampler) doubtOn(w *gpuState, measured bool, at time.Duration) *Doubt {
	label, grown := w.Device.Label(), w.Memory.Used()-w.before.Used()
	switch {
	case errors.Is(w.err, gpu.ErrUnsupported):
		return &Doubt{Certain: true, Cause: fmt.Sprintf("%s: %v", label, w.err), Remedy: "a newer driver may list processes; the booking holds either way"}
	case errors.Is(w.err, gpu.ErrHung):
		return DriverHung(fmt.Errorf("%s: %w", label, w.err))
	case w.err != nil:
		return &Doubt{Cause: fmt.Sprintf("%s: %v", label, w.err), Remedy: driverRemedy}
	case slices.ContainsFunc(w.Holders, func(h Holder) bool { return h.Unknown }):
		return &Doubt{Certain: true, Cause: "the driver gives no figure for a process's memory on " + label, Remedy: "that is so under WSL2 and on Jetson; the booking holds either way"}
	case len(w.Holders) > 0 && !measured && sumOf(w.Holders) == 0 && grown >= leastRealUse:
		return &Doubt{
			Cause:  fmt.Sprintf("the driver lists the job with 0 bytes while use of %s has risen by about %s", label, units.Bytes(grown)),
			Remedy: ContainerRemedy,
		}
	case w.serverGrew() && s.unlistedUser && !s.listed():
		return &Doubt{Cause: "the driver lists the memory of MPS clients on " + label + " under their server", Remedy: "a newer driver may list clients; under --mps, each process is still held to the limit"}
	case len(w.unresolved) > 0 && s.orphanedWorker && !s.anyGone():
		return &Doubt{
			Cause:  fmt.Sprintf("a forked worker may be keeping the memory listed on %s under pid %d, which ended unseen", label, w.unresolved[0].PID),
			Remedy: "have the job stop its workers when their parent ends",
		}
	case len(w.unresolved) > 0 && !s.listed() && (s.unlistedUser || s.foreign):
		return &Doubt{
			Cause:  fmt.Sprintf("the driver lists pid %d on %s, which is no GPU process here: its PIDs may be another namespace's", w.unresolved[0].PID, label),
			Remedy: ContainerRemedy,
		}
	default:
		return s.unlistedGrowth(w, at)
	}
}

// unlistedGrowth is the doubt for memory that was taken during the job, and that no list explains.
func (s *Sampler) unlistedGrowth(w *gpuState, at time.Duration) *Doubt {
	cause := fmt.Sprintf("use of %s has risen by %s that the driver lists under no process", w.Device.Label(), units.Bytes(w.unlisted.grown))
	noticeable, tooMuch := leastRealUse, leastHidden+processOverhead*int64(len(w.Holders))
	if w.hasDesktop() {
		noticeable, tooMuch = leastHidden, desktopDrift
	}
	// Beside a neighbour, or in a container, which hides them, the memory is as likely to be theirs.
	alone := at >= w.sharedUntil && s.inHostNamespace
	switch {
	case w.unlisted.grown >= noticeable && s.unlistedOpener && !s.listed():
		doubt := &Doubt{Lasting: never, Cause: cause + ", while the job has a GPU open and is in no list", Remedy: "run `vramrun --selftest` to see whether this driver lists a job at all"}
		// Otherwise the job may only have started CUDA and be loading its data, so the doubt counts only if it is never listed.
		if alone && w.unlisted.grown >= tooMuch {
			doubt.Lasting = contextDelay
		}
		return doubt
	case alone && w.Held() > 0 && w.Held()+w.unlisted.grown-w.peak >= tooMuch:
		// Up to the job's peak, it may be an allocation that the lists missed, and has been checked anyway.
		return &Doubt{Lasting: lingerTime, Partial: true, Cause: cause, Remedy: "the driver leaves managed memory out of a process's figure; if the job uses it, book for that too"}
	default:
		return nil
	}
}

// DriverHung is the doubt for a sample that never came.
func DriverHung(err error) *Doubt {
	return &Doubt{Certain: true, Cause: err.Error(), Remedy: driverRemedy}
}

const driverRemedy = "see whether nvidia-smi works, and look for Xid errors in dmesg"

// ContainerRemedy is the cure for a driver whose process lists are no use in a PID namespace.
const ContainerRemedy = "in a container, add --pid=host, or use driver 565 or later"

// containerClients are programs that ask a daemon to run something, and the verbs with which they do.
var containerClients = map[string][]string{
	"docker":         {"run", "exec", "start", "up"},
	"docker-compose": {"run", "exec", "start", "up"},
	"nerdctl":        {"run", "exec", "start", "up"},
	"podman-remote":  {"run", "exec", "start"},
}

// HiddenClient names a member that has a daemon do the work, unless one of its arguments begins with the label.
func HiddenClient(members []proc.Info, label string) string {
	for _, member := range members {
		verbs := containerClients[member.Name]
		if verbs == nil {
			continue
		}
		args := proc.Args(member.PID)
		verb := slices.IndexFunc(args, func(arg string) bool { return slices.Contains(verbs, arg) })
		switch {
		case verb < 0 || label != "" && slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, label) }):
		case member.Name == "docker" && slices.Contains(args[:verb], "compose"):
			return "docker compose " + args[verb]
		default:
			return member.Name + " " + args[verb]
		}
	}
	return ""
}
