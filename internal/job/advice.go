package job

import (
	"fmt"
	"slices"

	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/launch"
	"vramrun/watch"
)

// advise fits a finding's hint to what its detector can't know: the options, the site's rules and the program.
func (m *monitor) advise(finding watch.Finding) string {
	share, _ := m.job.GrantOn(finding.Device)
	usesTorch := func() bool {
		return slices.ContainsFunc(finding.PIDs, func(pid int) bool { return proc.Loaded(pid, "libtorch") })
	}
	switch {
	case finding.Kind == watch.OverBooking:
		return finding.Hint + "; " + m.adviseBooking(share, finding.Needed)
	case finding.Kind == watch.Limit && finding.Needed > 0:
		return finding.Hint + ", or " + m.adviseLimit(share, finding.Needed)
	case finding.Hint == watch.CacheHint && usesTorch():
		return finding.Hint + "; in PyTorch, drop the references and call torch.cuda.empty_cache()"
	case finding.Kind == watch.Growth && usesTorch():
		return finding.Hint + "; in PyTorch that is often a loss that is logged without .item() or .detach()"
	default:
		return finding.Hint
	}
}

// adviseBooking is for a job that held this much, which is more than its share.
func (m *monitor) adviseBooking(share watch.Share, held int64) string {
	size := units.FlagAtLeast(held)
	advice := "book at least -m " + size
	switch forbidden := m.forbiddenByCap(share, held); {
	case m.booking.Nested:
		return advice + ", within the booking of " + outerJob
	case m.booking.Shares[0].Whole:
		return "have the job use less, since it has booked the GPU whole"
	case forbidden != "":
		return "have the job use less, since " + forbidden
	case share.Limit > 0 && held > share.Limit:
		return advice + ", with a --limit that is no lower"
	case m.spec.MemAuto:
		return "the job has outgrown the earlier peaks that sized it, and this one counts from now on; if its size varies, " + advice
	case m.spec.InBatch.ID != "":
		return fmt.Sprintf("give this line a `vramrun -m %s` of its own, or more", size)
	default:
		return advice + ", or use -m auto"
	}
}

// adviseLimit is for a job that needed this much, which is more than its ceiling.
func (m *monitor) adviseLimit(share watch.Share, needed int64) string {
	size, limit := units.FlagAtLeast(needed), m.spec.Spell("limit")
	isBooking := !m.spec.Given("mem") // as a lone --limit is
	switch forbidden := m.forbiddenByCap(share, needed); {
	case share.Memory.Usable > 0 && needed > share.Memory.Usable:
		return fmt.Sprintf("use a larger GPU, since %s has only %s", share.Device.Label(), units.Bytes(share.Memory.Usable))
	case m.booking.Nested:
		return fmt.Sprintf("give --limit %s or more, within the booking of %s", size, outerJob)
	case isBooking && forbidden != "":
		return "ask the machine's admin, since " + forbidden
	case !m.spec.Given("limit"):
		return fmt.Sprintf("give --limit %s or more, in place of %s", size, limit)
	default:
		return fmt.Sprintf("raise %s to at least %s", limit, size)
	}
}

const outerJob = "the vramrun job that this one runs inside"

// forbiddenByCap names the site's cap if it would refuse this much of each of the job's GPUs.
func (m *monitor) forbiddenByCap(share watch.Share, bytes int64) string {
	rules, usable := m.spec.SelectionRules(), float64(share.Memory.Usable)
	if rules.GPUsPerUser == 0 || usable == 0 || float64(bytes)*float64(len(m.job.Grants)) <= rules.GPUsPerUser*usable {
		return ""
	}
	return fmt.Sprintf("%s allows no booking of %s", rules.CapText(), units.Bytes(bytes))
}

// stopHint says how to stop processes that outlived the command. The reader may be outside the container whose PIDs these are.
func stopHint(pids []int) string {
	switch {
	case launch.PID() == 1:
		return "let the container end, which stops them"
	case proc.Namespace() != 0 && !proc.InHostNamespace():
		return "run " + watch.KillCommand(pids) + " in the job's container"
	default:
		return "run " + watch.KillCommand(pids)
	}
}
