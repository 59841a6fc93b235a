package cli

import (
	"errors"
	"fmt"
	"slices"

	"vramrun/internal/units"
	"vramrun/internal/voice"
	selector "vramrun/select"
)

// reconcile settles options that contradict each other. The one from the higher
// layer wins, and two from the same layer are a mistake.
func (p *parser) reconcile() {
	o := &p.options
	if o.Limit.Below(o.Mem) && o.origins["mem"] == o.origins["limit"] {
		p.fail(voice.WithHint(fmt.Errorf("%s %s is below %s %s", o.Spell("limit"), o.Limit, o.Spell("mem"), o.Mem),
			"raise --limit, or give it alone to book that much"))
	}
	if o.origins["mem"] == FromSite && o.Given("limit") {
		// A user's lone --limit is their --mem, whatever the site would book for those who give neither.
		o.Mem, o.MemAuto = units.Size{}, false
		delete(o.origins, "mem")
	}
	if o.origins["model"] == FromSite && o.Given("devices") {
		o.Model = "" // the user has said which GPUs
		delete(o.origins, "model")
	}
	if o.Mem.IsZero() && !o.MemAuto {
		o.Mem = o.Limit
	}
	if most := selector.LongestFillerGrace; o.Yield && o.Grace > most {
		if o.origins["grace"] == o.origins["yield"] {
			p.fail(voice.WithHint(fmt.Errorf("%s %s is too long for %s, since other jobs wait for it", o.Spell("grace"), ExactDuration(o.Grace), o.Spell("yield")),
				"give --grace %s or less", ExactDuration(most)))
		}
		o.Grace = most
	}
	p.reconcileTime()
	p.reconcileMPS()
	p.reconcileKinds("fail-on", &o.FailOn)
	p.reconcileKinds("stop-on", &o.StopOn)
}

// Ceiling is the --limit that holds, on GPUs of these sizes if they are known: only a size can
// tell whether a percentage is below a number. If --mem overrides it, there is none, and a warning.
func (o Options) Ceiling(sizes ...int64) (limit units.Size, warning error) {
	below := o.Limit.Below(o.Mem) || slices.ContainsFunc(sizes, func(size int64) bool { return o.Limit.Of(size) < o.Mem.Of(size) })
	if o.Limit.IsZero() || !below || !o.Overrides("mem", "limit") {
		return o.Limit, nil
	}
	return units.Size{}, fmt.Errorf("there is no ceiling, since %s %s is above %s %s; to have one, give a --limit beside that --mem",
		o.Spell("mem"), o.Mem, o.Spell("limit"), o.Limit)
}

var modeFlags = map[Mode]string{
	RunBatch: "batch", ShowStatus: "status", ShowBatch: "batch --status", CancelJob: "cancel", ChangeJob: "change", FollowJob: "follow",
	ShowHistory: "history", ShowUsage: "usage",
	ShowDoctor: "doctor", RunSelftest: "selftest", ShowCompletion: "completion",
}

// modeOptions are the options of each mode that runs no command.
var modeOptions = map[Mode][]string{
	ShowStatus:     {"status", "json", "prometheus", "watch", "interval", "quiet", "verbose"},
	ShowBatch:      {"status", "batch", "logs", "json", "quiet", "verbose"},
	CancelJob:      {"cancel", "quiet", "verbose"},
	ChangeJob:      append([]string{"change", "quiet", "verbose"}, changeable...),
	FollowJob:      {"follow", "quiet", "verbose"},
	ShowHistory:    {"history", "since", "json", "quiet", "verbose"},
	ShowUsage:      {"usage", "since", "json", "quiet", "verbose"},
	ShowDoctor:     {"doctor", "json", "quiet", "verbose"},
	RunSelftest:    {"selftest", "json", "devices", "model", "wait", "quiet", "verbose"},
	ShowCompletion: {"completion"},
}

// checkMode refuses a flag that would have no effect.
func (p *parser) checkMode() {
	mode := p.options.Mode
	if mode <= RunBatch && !slices.ContainsFunc([]string{"json", "watch", "prometheus", "since"}, p.options.Given) {
		return // a batch asks this for each of its lines
	}
	if p.options.Prometheus && (p.options.JSON || p.options.Watch) {
		p.fail(errors.New("--prometheus goes with neither --json nor --watch"))
	}
	for _, o := range AllOptions() {
		switch {
		case p.options.origins[o.Name] != FromFlag:
		case mode > RunBatch && !slices.Contains(modeOptions[mode], o.Name):
			p.fail(fmt.Errorf("--%s does not go with --%s", o.Name, modeFlags[mode]))
		case mode <= RunBatch && o.Name == "json":
			p.fail(voice.WithHint(errors.New("--json goes only with --status, --history, --usage, --doctor or --selftest"), "for a run's result as JSON, use --report FILE"))
		case mode <= RunBatch && o.Name == "prometheus":
			p.fail(errors.New("--prometheus goes only with --status"))
		case mode <= RunBatch && o.Name == "since":
			p.fail(errors.New("--since goes only with --history or --usage"))
		case mode <= RunBatch && o.Name == "watch":
			p.fail(voice.WithHint(errors.New("--watch goes only with --status"), "to follow a run's memory, use --trace FILE"))
		}
	}
}
