package selector

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/voice"
	"vramrun/select/internal/rule"
)

// The names of the site's rules that can hold a waiter, as in the site file and in the ledger.
const (
	CapRule      = "max-gpus-per-user"
	ReservedRule = "reserved"
)

// Rules are the site's. The zero value of each is no rule.
type Rules struct {
	// File is where they are written, for messages.
	File string
	// GPUsPerUser is the most that one user may have booked at once. A part of a GPU counts as that fraction.
	GPUsPerUser float64
	// Reserved GPUs go only to a request whose Devices name them.
	Reserved DeviceList
	// DefaultDevices is set if the request's Devices are only the site's default, and so name no reserved GPU.
	DefaultDevices bool
}

// CapText names the cap and its file, for a message.
func (r Rules) CapText() string {
	return r.spell(CapRule, strconv.FormatFloat(r.GPUsPerUser, 'f', -1, 64))
}

func (r Rules) reservedText() string { return r.spell(ReservedRule, r.Reserved.String()) }

func (r Rules) spell(name, value string) string {
	if r.File == "" {
		return name + " = " + value
	}
	return fmt.Sprintf("%s = %s in %s", name, value, r.File)
}

// setAsideReserved takes the reserved GPUs out of the pool, unless the user has named them.
func (p *pool) setAsideReserved(request Request) error {
	rules := request.Rules
	if rules.Reserved == nil || request.Devices != nil && !rules.DefaultDevices {
		return nil
	}
	p.reserved = slices.DeleteFunc(slices.Clone(p.devices), func(d gpu.Device) bool { return !rules.Reserved.Has(d) })
	p.devices = slices.DeleteFunc(p.devices, rules.Reserved.Has)
	if len(p.devices) > 0 || len(p.reserved) == 0 {
		return nil
	}
	return voice.WithHint(fmt.Errorf("the job %w: every GPU that it may use is kept by %s", ErrNeverFits, rules.reservedText()),
		"if one is meant for you, name it with -d, as in -d %d", p.reserved[0].Index)
}

// onReserved returns what the request would book on each reserved GPU that could ever hold it.
func (a *acquisition) onReserved(ctx context.Context, r *reader) (fitting []candidate) {
	for _, device := range a.pool.reserved {
		if read := r.read(ctx, device.UUID); read.device == device && read.err == nil && a.refusal(device, read) == nil {
			if c := a.measure(ctx, r, read); c.bigEnough() {
				fitting = append(fitting, c)
			}
		}
	}
	return fitting
}

// blameReserved names the rule in an error, if the reserved GPUs would have made up for those that the request lacks.
func (a *acquisition) blameReserved(ctx context.Context, r *reader, err error, lacking int) error {
	reserved := a.onReserved(ctx, r)
	if len(reserved) < max(lacking, 1) {
		return err
	}
	return voice.WithHint(fmt.Errorf("%w; %s keeps %s for jobs that ask by -d", err, a.request.Rules.reservedText(), labels(reserved)),
		"%s; or if a reserved GPU is meant for you, name it with -d", voice.HintOf(err))
}

func labels(candidates []candidate) string {
	var names []string
	for _, c := range candidates {
		names = append(names, c.device.Label())
	}
	return voice.List(names, 4)
}

// withinCap leaves out the shares that the cap could never allow. For -n all, it lowers the count to what the cap allows.
func (a *acquisition) withinCap(shares []ledger.Share, count int) ([]ledger.Share, int, error) {
	rules, most := a.request.Rules, count
	kept, _ := rule.Affordable(shares, most, rules.GPUsPerUser)
	for ; kept == nil && most > 0; kept, _ = rule.Affordable(shares, most, rules.GPUsPerUser) {
		most--
	}
	if most == count || most > 0 && (a.request.Count == AllGPUs || a.request.AtMost) {
		if most < count && a.request.AtMost {
			a.voice.WarnOnce("cap", "the command gets %d of the %d GPUs that it asks for, because of %s", most, count, rules.CapText())
		} else if most < count {
			a.voice.WarnOnce("cap", "-n all takes %d of the %d GPUs, because of %s", most, count, rules.CapText())
		}
		return slices.DeleteFunc(shares, func(share ledger.Share) bool { return !slices.Contains(kept, share) }), most, nil
	}
	if a.request.Count == AllGPUs || a.request.AtMost {
		count = 1
	}
	err := a.overCapError(shares, count)
	without := ""
	if a.request.Exclusive {
		without = ", without --exclusive"
	}
	switch {
	case most > 0:
		return nil, 0, voice.WithHint(err, "ask for -n %d, or for a smaller part of each GPU with -m%s", most, without)
	case !slices.ContainsFunc(shares, func(share ledger.Share) bool { return !share.Sole }):
		return nil, 0, voice.WithHint(err, "a GPU that takes one process at a time counts whole; share one with --mps and -m%s", without)
	}
	percent := math.Floor(1e4*rules.GPUsPerUser/float64(count)+1e-6) / 100 // rounded down, so that it is allowed
	return nil, 0, voice.WithHint(err, "share a GPU: ask for -m %g%% or less%s", percent, without)
}

func (a *acquisition) overCapError(shares []ledger.Share, count int) error {
	return fmt.Errorf("%s %w within %s", describeNeed(&ledger.Record{Candidates: shares, Count: count}), ErrNeverFits, a.request.Rules.CapText())
}

// checkCap ends a wait that the cap has made endless. A nested request meets the cap only when its outer job ends.
func (a *acquisition) checkCap(e *evaluation) error {
	if e.mine.Status != rule.Capped {
		return nil
	}
	if kept, _ := rule.Affordable(a.record.Candidates, a.record.Count, a.record.Cap); kept != nil {
		return nil
	}
	return voice.WithHint(a.overCapError(a.record.Candidates, a.record.Count), "the job that this one ran inside has ended; run it again with -m")
}

// exceedsCap reports whether the user's outsiders, bookings and claims, this one among them, are more than the cap.
func (a *acquisition) exceedsCap(s *ledgerSnapshot, outside float64) bool {
	return a.record.Cap > 0 && s.outer == nil && !rule.Within(rule.BookedBy(s.all[a.request.ID].UID, s.jobs)+outside, a.record.Cap)
}

// heldBy names the rule without which a waiter would be nearer to starting, if there is one. It says why, too.
func (a *acquisition) heldBy(ctx context.Context, e *evaluation) (name, why string) {
	if e.mine.Shares != nil || e.outer != nil {
		return "", ""
	}
	if heldByCap(e.Result, e.self) {
		return CapRule, a.describeCap(e)
	}
	if len(a.pool.reserved) == 0 || a.request.Count == AllGPUs {
		return "", ""
	}
	withRoom := slices.DeleteFunc(a.onReserved(ctx, e.reader), func(c candidate) bool {
		return !e.describe(ctx, c.share.UUID, c.share.Usable, c.share.Whole).Fits(c.share)
	})
	allowed := slices.DeleteFunc(slices.Clone(e.self.Candidates), func(share ledger.Share) bool { return !e.GPUs[share.UUID].Fits(share) })
	if len(withRoom) == 0 || len(withRoom)+len(allowed) < e.self.Count {
		return "", ""
	}
	return ReservedRule, fmt.Sprintf("there is room on %s, but only with -d, because of %s", labels(withRoom), a.request.Rules.reservedText())
}

// heldByCap is also true of a waiter that the cap keeps off the one small GPU that has room.
func heldByCap(result rule.Result, w rule.Waiter) bool {
	d := result.Decisions[w.ID]
	return d.Status == rule.Capped || d.Shares == nil && slices.ContainsFunc(w.Candidates, func(share ledger.Share) bool {
		return slices.Contains(d.OverCap, share.UUID) && result.GPUs[share.UUID].Fits(share)
	})
}

func (a *acquisition) describeCap(e *evaluation) string {
	booked := rule.BookedBy(e.self.UID, e.jobs)
	text := fmt.Sprintf("held by %s: your jobs have booked %s", a.request.Rules.CapText(), strconv.FormatFloat(math.Round(booked*100)/100, 'f', -1, 64))
	if e.self.Outside > 0 {
		text += fmt.Sprintf(", and your programs that don't use vramrun hold %g", e.self.Outside)
	}
	if kept, _ := rule.Affordable(e.self.Candidates, e.self.Count, e.self.Cap-booked-e.self.Outside); kept != nil && e.mine.Status == rule.Capped {
		text += ", and the rest is kept for your waiting jobs that come first"
	}
	return text
}
