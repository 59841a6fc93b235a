package job

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"vramrun/guard"
	"vramrun/internal/cli"
	"vramrun/internal/ledger"
	"vramrun/internal/mps"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
)

const (
	visibleVariable    = "CUDA_VISIBLE_DEVICES"
	unbufferedVariable = "PYTHONUNBUFFERED"
)

// noPreallocation lists the settings that stop a framework from taking most of the
// card at start, and the variables that show that the user has chosen otherwise.
var noPreallocation = []struct {
	assignment string
	unless     []string
}{
	{"XLA_PYTHON_CLIENT_PREALLOCATE=false", []string{
		"XLA_PYTHON_CLIENT_PREALLOCATE", "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_ALLOCATOR",
	}},
	{"TF_FORCE_GPU_ALLOW_GROWTH=true", []string{"TF_FORCE_GPU_ALLOW_GROWTH"}},
}

// environment returns the command's.
func environment(spec Spec, booking Booking, e enforcer) launch.Env {
	assignments := append(variables(spec, booking, e.mode), freePort(spec)...)
	if spec.Detach || spec.InBatch.ID != "" {
		assignments = append(assignments, Unbuffered(spec.Env, spec.Command)...)
	}
	return passToApptainer(e.preload(spec.Env.Assign(assignments)), assignments)
}

// Unbuffered returns the assignments for a command whose log vramrun has chosen, unless the user has set the variable.
// Python holds back what it prints to a file, and loses that when it is stopped.
func Unbuffered(env launch.Env, command []string) []string {
	if _, set := env.Lookup(unbufferedVariable); set {
		return nil
	}
	assignments := []string{unbufferedVariable + "=1"}
	// In a container, a copy would win over what the command itself sets.
	setsIt := func(word string) bool { return strings.Contains(word, unbufferedVariable+"=") }
	if !hasApptainerCopy(env, unbufferedVariable) && !slices.ContainsFunc(command, setsIt) {
		assignments = append(assignments, apptainerPrefix+assignments[0], singularityPrefix+assignments[0])
	}
	return assignments
}

// variables returns the assignments that the booking adds to the command's environment.
func variables(spec Spec, booking Booking, mode guard.Mode) []string {
	var assignments, uuids, visible []string
	shown := booking.Shown
	for _, share := range booking.Shares {
		if uuids = append(uuids, share.UUID); booking.Shown == nil {
			shown = append(shown, share.Device)
		}
	}
	byUUID := spec.IDs == cli.UUIDs || spec.IDs == cli.AutoIDs && booking.NeedsUUIDs
	for _, device := range shown {
		if byUUID {
			visible = append(visible, device.UUID)
		} else {
			visible = append(visible, strconv.Itoa(device.Index))
		}
	}
	if visible != nil {
		assignments = append(assignments, visibleVariable+"="+strings.Join(visible, ","))
	}
	// A command that names a GPU may write that index into the variable itself.
	if visible != nil && (!byUUID || booking.Shown != nil) {
		assignments = append(assignments, "CUDA_DEVICE_ORDER=PCI_BUS_ID")
	}
	assignments = append(assignments, "VRAMRUN_UUIDS="+strings.Join(uuids, ","))
	assignments = append(assignments, mpsVariables(spec, booking, mode)...)
	if !spec.DryRun {
		assignments = append(assignments, proc.JobVariable+"="+spec.ID)
		if outer := os.Getenv(proc.JobVariable); outer != "" {
			assignments = append(assignments, proc.OuterVariable+"="+strings.TrimPrefix(os.Getenv(proc.OuterVariable)+","+outer, ","))
		}
	}
	if dir := spec.LedgerDir; dir != "" && !filepath.IsAbs(dir) {
		assignments = append(assignments, "VRAMRUN_DIR="+ledger.At(dir).Dir()) // a nested run may start elsewhere
	}

	// A first run under -m auto must show its own size, not the card's.
	shared := spec.MemAuto || slices.ContainsFunc(booking.Shares, func(share selector.Share) bool { return !share.Whole })
	for _, setting := range noPreallocation {
		chosen := slices.ContainsFunc(setting.unless, func(name string) bool { _, set := spec.Env.Lookup(name); return set })
		if shared && !chosen {
			assignments = append(assignments, setting.assignment)
		}
	}
	return assignments
}

func mpsVariables(spec Spec, booking Booking, mode guard.Mode) []string {
	if booking.daemon == nil {
		return nil
	}
	var limits []mps.Limit
	for _, share := range booking.Shares {
		if limit := booking.ceilingOn(share); limit > 0 && mode != guard.Warn {
			// Without the slack, the driver would fail a module that loads on top of a full cache.
			limits = append(limits, mps.Limit{UUID: share.UUID, Bytes: limit + mode.Slack(limit)})
		}
	}
	assignments := spec.MPSSettings.Variables(limits)
	if booking.daemon.PipeDir != spec.Env.Get(mps.PipeVariable) {
		assignments = append(assignments, mps.PipeVariable+"="+booking.daemon.Dir())
	}
	return assignments
}

// printVariables takes the place of execute under --dry-run. Its output is safe to eval.
func printVariables(r Result) Result {
	isName := regexp.MustCompile(`^[A-Za-z_]\w*$`).MatchString
	isPlain := regexp.MustCompile(`^[\w@%+=:,./-]*$`).MatchString
	var text strings.Builder
	for _, assignment := range launch.Env(nil).Assign(slices.Concat(r.Spec.Assignments, variables(r.Spec, r.Booking, r.Spec.Enforce))) {
		name, value, _ := strings.Cut(assignment, "=")
		if !isPlain(value) {
			value = voice.ShellWord(value)
		}
		if isName(name) {
			fmt.Fprintf(&text, "%s=%s\n", name, value)
		}
	}
	if _, err := os.Stdout.WriteString(text.String()); err != nil {
		return r.failed(err)
	}
	return r.endedAs(report.Finished, 0)
}
