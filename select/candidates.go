package selector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/select/internal/rule"
)

// candidate is a working GPU of the pool, measured against the request.
type candidate struct {
	device gpu.Device
	share  ledger.Share
	// capacity is the most room that it could ever have. It is exact only where the share comes near it.
	capacity int64
	// nearly is set if the size is at most a little beyond that, so that the whole GPU will do.
	nearly bool
	// raised is set if the share is what the command takes, since the request's size is less.
	raised bool
}

// contextAllowance covers what a command that takes a part of a GPU holds besides, such as its context.
const contextAllowance = units.GiB

func (c candidate) bigEnough() bool { return c.share.Bytes <= c.capacity }

// resolve turns the request into what it would book on each GPU that could
// ever hold it, and fails if there are too few.
func (a *acquisition) resolve(ctx context.Context, r *reader) (shares []ledger.Share, count int, err error) {
	candidates, err := a.candidates(ctx, r)
	if err != nil {
		return nil, 0, a.blameReserved(ctx, r, err, a.request.Count)
	}
	candidates = a.withoutDisplayCards(a.preferWholeGPUs(candidates))
	a.sortByPreference(candidates)
	if count = a.request.Count; count == AllGPUs || a.request.AtMost && count > len(candidates) {
		count = len(candidates)
	}
	if count > len(candidates) {
		err := voice.WithHint(fmt.Errorf("%s can never be had: only %s may be used here",
			voice.Count(count, "GPU"), voice.Count(len(candidates), "GPU")), "%s", a.countHint(len(candidates)))
		return nil, 0, a.blameReserved(ctx, r, err, count-len(candidates))
	}

	enough := len(slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return !c.bigEnough() })) >= count
	var rounded []string
	for _, c := range candidates {
		switch {
		case c.bigEnough():
			shares = append(shares, c.share)
		case c.nearly && !enough:
			c.share.Bytes, c.share.Whole = 0, true
			shares = append(shares, c.share)
			rounded = appendNew(rounded, []string{units.Bytes(c.capacity)})
		default:
			a.voice.Explain("%s is too small: it holds %s", c.device.Label(), units.Bytes(c.capacity))
		}
	}
	if a.request.AtMost {
		count = min(count, max(len(shares), 1))
	}
	if len(shares) < count {
		return nil, 0, a.blameReserved(ctx, r, a.tooLarge(candidates, count, r.outer != nil), count-len(shares))
	}
	if a.request.Rules.GPUsPerUser > 0 && r.outer == nil {
		if shares, count, err = a.withinCap(shares, count); err != nil {
			return nil, 0, err
		}
	}
	if len(rounded) > 0 {
		a.voice.Say("%s is just over the %s that a GPU here holds, so it means a whole GPU", a.request.Mem, voice.List(rounded, 3))
	}
	return a.avoid(shares, candidates, count), count, nil
}

// countHint is for a request for more GPUs than there are. A cap may allow fewer still.
func (a *acquisition) countHint(most int) string {
	if limit := a.request.Rules.GPUsPerUser; limit > 0 && limit < float64(most) {
		return "ask for -n all, which takes as many as " + a.request.Rules.CapText() + " allows"
	}
	return fmt.Sprintf("ask for -n %d, or -n all", most)
}

// avoid leaves out the GPUs that the request would rather not have, and can do without.
func (a *acquisition) avoid(shares []ledger.Share, candidates []candidate, count int) []ledger.Share {
	for _, uuid := range a.request.Avoid {
		at := slices.IndexFunc(candidates, func(c candidate) bool { return c.device.UUID == uuid })
		if at >= 0 && len(shares) > count {
			shares = slices.DeleteFunc(shares, func(share ledger.Share) bool { return share.UUID == candidates[at].share.UUID })
			a.voice.Say("leaving out %s, where earlier jobs failed", candidates[at].device.Label())
		}
	}
	return shares
}

// preferWholeGPUs keeps MIG instances out of a request for several GPUs, where
// there is a choice: a process that is shown an instance may see nothing else.
func (a *acquisition) preferWholeGPUs(candidates []candidate) []candidate {
	whole := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return c.device.IsMIG() })
	count := a.request.Count
	switch {
	case count == 1 || len(candidates) == 1 || len(whole) == len(candidates):
	case len(whole) >= max(count, 1) && (count != AllGPUs || !a.pool.named):
		a.voice.Explain("MIG instances are left out of a request for several GPUs")
		return whole
	default:
		a.voice.WarnOnce("mig", "a process may see only one MIG instance, so start one for each entry of CUDA_VISIBLE_DEVICES")
	}
	return candidates
}

// candidates measures the GPUs of the pool that the request can use, and fails if there are none.
func (a *acquisition) candidates(ctx context.Context, r *reader) ([]candidate, error) {
	var candidates []candidate
	var broken, refused []string
	forOptions := 0 // of those refused, how many are sound
	for _, fault := range a.pool.broken {
		broken = append(broken, fmt.Sprintf("GPU %d (%v)", fault.Index, fault.Err))
	}
	for _, device := range a.pool.devices {
		read := r.read(ctx, device.UUID)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if read.err != nil {
			broken = append(broken, fmt.Sprintf("%s (%v)", device.Label(), read.err))
		} else if err := a.refusal(device, read); err != nil {
			refused = append(refused, fmt.Sprintf("%s (%v)", device.Label(), err))
			if read.fault() == nil && a.needsReset[device.Card()] == "" {
				forOptions++
			}
			a.voice.Explain("%s is left out: %v", device.Label(), err)
		} else if !slices.ContainsFunc(candidates, func(c candidate) bool { return c.device.SharesMemory(device) }) {
			c := a.measure(ctx, r, read)
			if limit := a.request.MemoryLimit.Of(read.memory.Usable); limit > 0 && limit < c.share.Bytes && !c.raised {
				return nil, voice.WithHint(fmt.Errorf("--limit %s is below --mem %s on %s", a.request.MemoryLimit, a.request.Mem, device.Label()),
					"raise --limit, or give it alone to book that much")
			}
			candidates = append(candidates, c)
		}
	}
	if len(candidates) == 0 {
		hint := "see what nvidia-smi says of them"
		if forOptions > 0 && a.request.ByIndex {
			hint = "use --ids uuid, or auto"
		} else if forOptions > 0 && a.request.MPS.Daemon != "" {
			hint = "run it without --mps"
		}
		return nil, voice.WithHint(fmt.Errorf("no allowed GPU can be used: %s", voice.List(append(broken, refused...), 8)), "%s", hint)
	}
	if len(broken) > 0 {
		a.sawFault = true
		a.voice.WarnOnce("broken", "leaving out %s", voice.List(broken, 8))
	}
	return candidates, nil
}

// refusal says why the request can't use a GPU that answers, or is nil.
func (a *acquisition) refusal(device gpu.Device, read *reading) error {
	switch {
	case read.fault() != nil:
		return read.fault()
	case a.needsReset[device.Card()] != "":
		return fmt.Errorf("it needs a reset: %s", a.needsReset[device.Card()])
	case a.request.ByIndex && !a.driver.IndexReliable(device):
		return errors.New("--ids index cannot name it, because of MIG or a broken GPU")
	case a.request.Refuse != nil:
		return a.request.Refuse(device)
	}
	return nil
}

// measure works out what the request would book on a GPU, and the most room that the GPU could ever have.
func (a *acquisition) measure(ctx context.Context, r *reader, read *reading) candidate {
	mem, usable := a.request.Mem, read.memory.Usable
	if limit := a.request.MemoryLimit; a.request.MemYields && limit.Of(usable) < mem.Of(usable) {
		mem = limit
	}
	share := ledger.Share{UUID: read.device.UUID, GPUInstance: read.device.GPUInstance, Usable: usable, Whole: a.request.Exclusive}
	share.Sole = read.mode == gpu.Exclusive && a.request.MPS.Daemon == "" // MPS's clients share even such a GPU
	switch {
	case mem.IsZero() || mem.Percent == 100:
		share.Whole = true
	case mem.Percent > 0:
		share.Bytes = r.percentage(ctx, read, mem)
	default:
		share.Bytes = mem.Bytes
	}
	c, ownsGPU := candidate{device: read.device, share: share}, true
	if taken := int64(a.request.Takes*float64(usable)) + contextAllowance; a.request.Takes > 0 && !mem.IsZero() && mem.Percent < 100 && taken > share.Bytes {
		c.share.Bytes, c.raised = taken, true
	}
	if r.outer != nil {
		outer := r.outer.ShareOn(share.UUID)
		c.capacity, ownsGPU = outer.Bytes, outer.Whole
		if least := a.request.Least; least > 0 && least <= c.capacity {
			c.share.Bytes = min(c.share.Bytes, c.capacity)
		}
	} else {
		if c.share.Bytes > max(read.memory.Free, usable-rule.DesktopAllowance(usable)-read.nobodysAllowance()) {
			r.list(ctx, read, true) // only then can the desktop's memory matter
			r.examineDesktop(ctx, read)
		}
		desktop, _ := read.desktop(bookedOn(r.jobs, share.UUID))
		c.capacity = max(usable-desktop, read.memory.Free)
	}
	if c.raised && !c.bigEnough() && share.Bytes <= c.capacity {
		if c.share.Bytes = c.capacity; ownsGPU {
			c.share.Bytes, c.share.Whole = 0, true
		}
	}
	c.nearly = ownsGPU && c.capacity >= share.Bytes-share.Bytes/10
	return c
}

func (a *acquisition) tooLarge(candidates []candidate, count int, nested bool) error {
	slices.SortStableFunc(candidates, func(x, y candidate) int { return cmp.Compare(y.capacity, x.capacity) })
	largest := candidates[count-1]
	where := fmt.Sprintf("on %s (%s)", largest.device.Label(), largest.device.Name)
	if nested {
		where = "within the booking of the vramrun job that this one runs inside"
	}
	each := ""
	if count > 1 {
		each = fmt.Sprintf(" on each of %d GPUs", count)
	}
	never := ErrNeverFits
	if a.sawFault {
		never = errors.New(never.Error()) // the GPU that is large enough may come back
	}
	most, why := largest.capacity, ""
	if allowed := int64(a.request.Rules.GPUsPerUser / float64(count) * float64(largest.share.Usable)); !nested && allowed > 0 && allowed < most {
		most, why = allowed, ", because of "+a.request.Rules.CapText()
	}
	return voice.WithHint(fmt.Errorf("%s%s %w: the most that does is %s, %s", a.request.Mem, each, never, units.Bytes(largest.capacity), where),
		"ask for -m %s or less%s", units.FlagAtMost(most), why)
}
