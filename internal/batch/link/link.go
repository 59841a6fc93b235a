// Package link is what passes between a batch and the vramrun of one of its
// lines. Both are the same program, so none of it is a public format.
//
// On one machine they share a socket. The line sends Messages. The batch sends
// one byte when the line may join the queue, and answers Booked with another, to
// let the command start. Dismiss, or the end of the batch's side, means stop.
// The line also writes its result to a file, in case the batch never hears of it.
// Under Slurm the line leaves files instead.
package link

import (
	"encoding/binary"
	"encoding/json"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"vramrun/internal/cli"
	"vramrun/internal/launcher"
	"vramrun/internal/report"
	"vramrun/launch"
)

// The variables that make a job a line. Its command never sees them.
const (
	variablePrefix = "VRAMRUN_LINE_"
	// SocketVariable has the batch's PID. It is set when descriptors SocketFD, LockFD and ResultFD are the batch's.
	SocketVariable = variablePrefix + "SOCKET"
	// FilesVariable is the path that a Slurm task's files begin with.
	FilesVariable = variablePrefix + "FILES"
	// LayersVariable holds the settings that are neither the line's flags nor inherited variables.
	LayersVariable = variablePrefix + "LAYERS"
	// BatchVariable has the batch's id, a blank and the line's label.
	BatchVariable = variablePrefix + "BATCH"
	// AvoidVariable has the UUIDs of the GPUs that the line is to do without if it can, with blanks between.
	AvoidVariable = variablePrefix + "AVOID"
	// HistoryVariable has the line's key in the history, and PeakVariable the peak that the batch expects of it. Either may be empty.
	HistoryVariable = variablePrefix + "HISTORY"
	PeakVariable    = variablePrefix + "PEAK"
	// RestartsVariable has how often a filler's line has been stopped for another job.
	RestartsVariable = variablePrefix + "RESTARTS"
	// ChoreVariable has the grace of a line that needs no GPU, whose arguments are only its command.
	ChoreVariable = variablePrefix + "CHORE"
	// argumentVariable, with an index after it, has one of the line's arguments.
	argumentVariable = variablePrefix + "ARGUMENT_"
	// programsVariable, with an index after it, has a piece of the launcher.Line, as JSON.
	programsVariable = variablePrefix + "PROGRAMS_"
	// ProbeVariable runs no line, and only asks whether the driver starts and has the GPUs with these UUIDs.
	ProbeVariable = variablePrefix + "PROBE"
)

// WithArguments puts the arguments of a line's vramrun in its environment, since every user can read a process's arguments.
// Each has a variable of its own, which may be as long as an argument.
func WithArguments(env launch.Env, args []string) launch.Env {
	for i, arg := range args {
		env = env.With(argumentVariable+strconv.Itoa(i), arg)
	}
	return env
}

// WithPrograms tells a line's vramrun what the line runs, by the same route. The text is in pieces, since a variable holds only 128 KiB.
func WithPrograms(env launch.Env, line launcher.Line) launch.Env {
	text, _ := json.Marshal(line) // it has only plain values
	for i, piece := range slices.Collect(slices.Chunk(text, 64<<10)) {
		env = env.With(programsVariable+strconv.Itoa(i), string(piece))
	}
	return env
}

func inheritedPrograms() *launcher.Line {
	var line launcher.Line
	_ = json.Unmarshal([]byte(strings.Join(inherited(programsVariable), "")), &line) // without it, nothing is inferred
	return &line
}

// inherited returns the values of the variables that have this name and an index.
func inherited(name string) (values []string) {
	for {
		value, set := os.LookupEnv(name + strconv.Itoa(len(values)))
		if !set {
			return values
		}
		values = append(values, value)
	}
}

// EncodeLayers is the value of LayersVariable. It is not JSON, which would spoil a path that is not UTF-8.
func EncodeLayers(layers []cli.Layer) string {
	values := url.Values{}
	for _, layer := range layers {
		for _, flag := range layer.Flags {
			values.Add(strconv.Itoa(int(layer.Origin)), flag.Name+"="+flag.Value)
		}
	}
	return values.Encode()
}

func decodeLayers(text string) (layers []cli.Layer) {
	values, _ := url.ParseQuery(text) // only EncodeLayers writes it
	for key, flags := range values {
		origin, _ := strconv.Atoi(key)
		layer := cli.Layer{Origin: cli.Origin(origin)}
		for _, flag := range flags {
			name, value, _ := strings.Cut(flag, "=")
			layer.Flags = append(layer.Flags, cli.Flag{Name: name, Value: value})
		}
		layers = append(layers, layer)
	}
	return layers
}

// The descriptors that a line is given. It holds the lock for as long as it lives.
const (
	SocketFD = 3
	LockFD   = 4
	ResultFD = 5
)

// The bytes that a batch sends. Cancel and HangUp are Dismiss with its reason.
const (
	Permit  = 1
	Dismiss = 2
	Cancel  = 3
	HangUp  = 4
	resize  = 5
)

// ResizeTo is what a batch sends to have a running line book this many bytes.
func ResizeTo(bytes int64) []byte {
	return binary.NativeEndian.AppendUint64([]byte{resize}, uint64(bytes))
}

// Size is what a running line has been measured at. Steady is 0 until it has worked at one size for a while.
type Size struct{ Peak, Steady int64 }

// HangUpHint is the next step after a hang-up.
const HangUpHint = "add --resume --detach to run the rest, in a batch that outlives its terminal"

// The endings of a Slurm task's files. Started and Ended each hold a Message.
const (
	StartedSuffix = ".started"
	EndedSuffix   = ".ended"
	FailedSuffix  = ".failed"
)

// Stage is how far a line has come.
type Stage string

// The stages.
const (
	Queued  Stage = "queued"
	Booked  Stage = "booked"
	Running Stage = "running"
	Ended   Stage = "ended"
	// Measured is no stage, but brings a new Size.
	Measured Stage = "measured"
)

// Message is a line's news.
type Message struct {
	Stage Stage `json:"stage"`
	// Job is the report so far.
	Job *report.Report `json:"job,omitempty"`
	// Stopped is set if the line ended because it was told to, whatever its status.
	Stopped bool `json:"stopped,omitempty"`
	Size    Size `json:"size,omitzero"`
	// InFull is set if its peak is all that the command needs.
	InFull bool `json:"in_full,omitempty"`
	// Fault says why the command did not start, if that was not the line's doing. Hint is the next step.
	Fault string `json:"fault,omitempty"`
	Hint  string `json:"hint,omitempty"`
	// InDriver is set if the fault would fail a command too.
	InDriver bool `json:"in_driver,omitempty"`
}
