package cli

import (
	"fmt"

	"vramrun/internal/units"
	"vramrun/internal/voice"
)

// reconcile settles options that contradict each other. A flag wins over a
// variable; two flags, or two variables, are a mistake.
func (p *parser) reconcile() {
	o := &p.options
	// Bytes against a percentage can only be judged on a GPU, so there a variable gives way unseen.
	mixed := !o.Mem.IsZero() && !o.Limit.IsZero() && (o.Mem.Percent > 0) != (o.Limit.Percent > 0)
	if o.Limit.Below(o.Mem) || mixed && p.sources["mem"] != p.sources["limit"] && p.sources["limit"] == fromFlag {
		switch p.loser("mem", "limit") {
		case "mem":
			o.Mem = units.Size{}
		case "limit":
			o.Limit = units.Size{}
		default:
			p.fail(voice.WithHint(fmt.Errorf("%s %s is below %s %s", p.spell("limit"), o.Limit, p.spell("mem"), o.Mem),
				"raise --limit, or give it alone to book that much"))
		}
	}
	if o.Mem.IsZero() {
		o.Mem = o.Limit
	}
}

// loser is the option that came from a variable when the other is a flag, or else "".
func (p *parser) loser(a, b string) string {
	switch {
	case p.sources[a] < p.sources[b]:
		return a
	case p.sources[b] < p.sources[a]:
		return b
	default:
		return ""
	}
}
