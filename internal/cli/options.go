// Package cli resolves the command line, the VRAMRUN_ variables and any other layers of settings into Options.
// One table (table.go) describes every option, for parsing, help, completion and the man page.
package cli

import (
	"time"

	"vramrun/guard"
	"vramrun/internal/history"
	"vramrun/internal/launcher"
	"vramrun/internal/ledger"
	"vramrun/internal/mps"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	selector "vramrun/select"
	"vramrun/watch"
)

// Mode is what vramrun was asked to do.
type Mode int

// The modes. Of several, the last here wins.
const (
	Run Mode = iota
	RunBatch
	ShowStatus
	// ShowBatch is --batch with --status.
	ShowBatch
	CancelJob
	ChangeJob
	FollowJob
	ShowHistory
	ShowUsage
	ShowDoctor
	RunSelftest
	ShowCompletion
	ShowVersion
	ShowHelp
)

// IDStyle is how CUDA_VISIBLE_DEVICES names GPUs.
type IDStyle string

// The values of --ids.
const (
	AutoIDs  IDStyle = "auto"
	IndexIDs IDStyle = "index"
	UUIDs    IDStyle = "uuid"
)

// Policy is how a GPU is chosen among those that have room.
type Policy string

// The values of --policy.
const (
	AutoPolicy Policy = "auto"
	Spread     Policy = "spread"
	Pack       Policy = "pack"
)

// Options are the resolved settings. Nothing changes them after Parse.
type Options struct {
	Mode Mode

	// Mem is zero for an idle GPU, and Limit for no ceiling. A lone --limit is in both.
	Mem, Limit units.Size
	// MemAuto asks for a Mem from the history.
	MemAuto bool

	GPUs    int
	Devices selector.DeviceList
	Model   string
	// Avoid has no flag: a batch gives a line the UUIDs of the GPUs to do without.
	Avoid       []string
	Exclusive   bool
	Policy      Policy
	First       bool
	Yield       bool
	Wait        time.Duration
	CPUFallback bool
	IDs         IDStyle
	DryRun      bool

	// Time is zero for no limit.
	Time    time.Duration
	Enforce guard.Mode
	// CeilingGrace is shorter by default, since a job over its ceiling puts its neighbours at risk.
	Grace, CeilingGrace time.Duration
	// Interval is zero for adaptive sampling.
	Interval time.Duration

	IdleAfter              time.Duration
	Reap                   bool
	FailOn, StopOn, Ignore watch.Kinds
	// Baseline is empty for no comparison.
	Baseline  string
	Tolerance units.Tolerance

	Detach bool
	// After are the jobs that must succeed first.
	After []string
	// Logs is empty for the default, and Notify for no command.
	Logs, Notify string

	MPS         bool
	MPSSettings mps.Settings

	Report, Trace, Plot string
	Name                string
	Level               voice.Level

	JSON, Watch, Prometheus bool
	// Targets are the jobs that --cancel, --change or --follow names.
	Targets []string
	// Since is zero for all that is recorded.
	Since time.Duration
	// Shell is the one that --completion names.
	Shell string

	Batch BatchOptions
	// InBatch has no flag: a batch gives it to each line.
	InBatch ledger.BatchLine
	// Nor have these. HistoryKey stands for a Command that doesn't tell the line from others, and
	// LikePeak is that of the lines like it, for a MemAuto that has no history.
	HistoryKey history.Key
	LikePeak   int64
	// Restarts has none: it counts a filler's earlier runs.
	Restarts int
	// Line has no flag either. It has what a batch's line runs, whose Command is only a shell, and is nil for a single run.
	Line *launcher.Line
	// Rules have no flag: they come from the site file.
	Rules Rules
	Site  Site
	// Flags are the options given on the command line, in order.
	Flags []Flag

	// LedgerDir is empty, and DriverTimeout zero, for the defaults.
	LedgerDir     string
	DriverTimeout time.Duration

	// Assignments are the NAME=VALUE words before Command.
	Assignments []string
	Command     []string

	// origins has the layer of each option that was given.
	origins map[string]Origin
	// appliedSite is the part of Site that applies here.
	appliedSite Site
}

func defaults() Options {
	return Options{
		GPUs: 1, Policy: AutoPolicy, Wait: selector.Forever, IDs: AutoIDs, Enforce: guard.Auto, Grace: 30 * time.Second, CeilingGrace: 5 * time.Second, IdleAfter: 10 * time.Minute,
		Tolerance: units.Tolerance{Percent: 10}, origins: map[string]Origin{},
	}
}
