package selftest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/gpu"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

// skip is why a check does not apply. It is no failure.
type skip string

func (s skip) Error() string { return string(s) }

const (
	passed  = "ok"
	failed  = "failed"
	skipped = "skipped"
)

// results is --selftest --json. Without that flag, each check is printed as it ends.
type results struct {
	Version       int          `json:"version"`
	Passed        bool         `json:"passed"`
	Vramrun       string       `json:"vramrun"`
	DriverVersion *string      `json:"driver_version"`
	HostPIDs      bool         `json:"host_pid_namespace"`
	Device        *device      `json:"device"`
	Checks        []result     `json:"checks"`
	Measurements  measurements `json:"measurements"`
	Seconds       float64      `json:"seconds"`

	asJSON   bool
	began    time.Time
	writeErr error
}

type device struct {
	Index       int       `json:"index"`
	UUID        string    `json:"uuid"`
	Name        string    `json:"name"`
	MIG         bool      `json:"mig"`
	UsableBytes *int64    `json:"usable_bytes"`
	Mode        *gpu.Mode `json:"compute_mode"`
}

type result struct {
	Name    string   `json:"name"`
	Result  string   `json:"result"`
	Message string   `json:"message"`
	Remedy  *string  `json:"remedy"`
	Log     []string `json:"log"`
}

type measurements struct {
	Init         *float64 `json:"init_seconds"`
	MemoryRead   *float64 `json:"memory_read_seconds"`
	ProcessList  *float64 `json:"process_list_seconds"`
	Start        *float64 `json:"start_seconds"`
	ContextBytes *int64   `json:"context_bytes"`
	Linger       *float64 `json:"linger_seconds"`
}

func newResults(asJSON bool) *results {
	return &results{
		Version: 1, Vramrun: strings.TrimPrefix(cli.Version(), "vramrun "), HostPIDs: proc.InHostNamespace(),
		asJSON: asJSON, began: time.Now(),
	}
}

func (r *results) add(name, message string, err error, log []string) {
	c := result{Name: name, Result: passed, Message: message, Log: report.List(log)}
	if err != nil {
		c.Result, c.Message, c.Remedy = failed, strings.ReplaceAll(err.Error(), "\n", "; "), report.Known(voice.HintOf(err))
	}
	if errors.As(err, new(skip)) {
		c.Result = skipped
	}
	r.Checks = append(r.Checks, c)
	r.line(c.Result, name, c.Message)
	if c.Remedy != nil {
		r.line("", "", "remedy: "+*c.Remedy)
	}
}

// missing is a skip unless the named check, if any, has passed.
func (r *results) missing(name string) error {
	if name == "" || slices.ContainsFunc(r.Checks, func(c result) bool { return c.Name == name && c.Result == passed }) {
		return nil
	}
	return skip("needs the " + name + " check to pass")
}

// finish prints what is left to print, and returns the verdict.
func (r *results) finish() error {
	var failures []string
	for _, c := range r.Checks {
		if c.Result == failed {
			failures = append(failures, c.Name)
		}
	}
	var verdict error
	switch {
	case len(failures) > 0:
		verdict = voice.WithHint(fmt.Errorf("the selftest failed on %s", voice.List(failures, len(failures))),
			"for a bug report, send the output of `vramrun --selftest --json`")
	case r.missing("booking") != nil:
		verdict = errNoRoom
	}
	r.Passed, r.Seconds = verdict == nil, report.Seconds(time.Since(r.began))
	if r.asJSON {
		return cmp.Or(report.PrintJSON(r), verdict)
	}
	if r.missing("placement") == nil {
		m := r.Measurements
		r.line("measured", "calls", fmt.Sprintf("Init %s, a memory read %s, a process list %s", brief(m.Init), brief(m.MemoryRead), brief(m.ProcessList)))
		if m.Linger != nil {
			r.line("measured", "linger", "memory was free within "+brief(m.Linger)+" of its program's end")
		}
	}
	if r.Passed {
		r.line("passed", "selftest", "in "+units.Duration(time.Since(r.began)))
	}
	return cmp.Or(r.writeErr, verdict)
}

func (r *results) line(verdict, name, message string) {
	if !r.asJSON && r.writeErr == nil {
		_, r.writeErr = fmt.Printf("%-9s%-11s%s\n", verdict, name, voice.Printable(message))
	}
}

// brief writes a time that may be far below a millisecond.
func brief(seconds *float64) string {
	switch {
	case seconds == nil:
		return "unknown"
	case *seconds < 0.1:
		return fmt.Sprintf("%.3g ms", *seconds*1000)
	default:
		return fmt.Sprintf("%.0f ms", *seconds*1000)
	}
}
