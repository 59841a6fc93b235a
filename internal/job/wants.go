package job

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"vramrun/guard"
	"vramrun/internal/cli"
	"vramrun/internal/launcher"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
	"vramrun/watch"
)

// NewSpec adds to the options what the command's words ask for. It is the one place where a single run, a
// batch's line and a batch's check of that line consult the table of launchers. It does no I/O.
func NewSpec(options cli.Options, env launch.Env) Spec {
	line := cmp.Or(options.Line, &launcher.Line{Commands: [][]string{options.Command}})
	s := Spec{Options: options, Env: env, wants: launcher.Read(*line, env.Get)}
	s.readContainers(*line)
	names := s.wants.Names
	switch numbers := names.Numbers(); {
	case s.Given("gpus"):
		// Numbers below -n count the granted GPUs. In a script they stay names, if there are as many.
		if numbers != nil && names.Physical == nil && slices.Max(numbers) < s.GPUs && (!line.Script || len(numbers) < s.GPUs) {
			s.wants.Names = launcher.Names{}
		}
		s.wants.Count = 0
	case s.wants.Count == launcher.All:
		s.GPUs = selector.AllGPUs
	case s.wants.Count > 0:
		s.GPUs = s.wants.Count
	}
	if s.wants.Names.Spare {
		s.Ignore = append(slices.Clip(s.Ignore), watch.UnusedDevice)
	}
	if s.Enforce == guard.Alloc && !s.Limit.IsZero() {
		s.wants.Share = 0 // the limiter shows vLLM a card of the ceiling's size
	}
	return s
}

// GPUsToSee is how many GPUs a scheduler must give the job, for each number that the command names to be among them.
func (s Spec) GPUsToSee() int {
	if names := s.wants.Names; names.Text != "" && !names.Doubtful && !s.Given("gpus") {
		return max(s.GPUs, slices.Max(names.Numbers())+1)
	}
	return s.GPUs
}

// sayInferred is for the opening line.
func sayInferred(spec Spec, booking Booking) (text string) {
	switch wants, got := spec.wants, len(booking.Shares); {
	case booking.Shown != nil && wants.Names.Spare:
		text = fmt.Sprintf("; %s that the command could use with %s", voice.Count(got, "GPU"), wants.Names.Text)
	case booking.Shown != nil:
		text = "; named by " + wants.Names.Text
	case wants.Count == 0 || wants.CountText == "":
	case got < wants.Count:
		text = fmt.Sprintf("; only %s for %s", voice.Count(got, "GPU"), wants.CountText)
	default:
		text = fmt.Sprintf("; %s for %s", voice.Count(got, "GPU"), wants.CountText)
	}
	if spec.wants.Share > 0 && !booking.Shares[0].Whole {
		text += fmt.Sprintf("; vLLM takes %.4g%% of a GPU", 100*spec.wants.Share)
	}
	return text
}

// sayWanted tells a waiter why it waits for more than its options ask for.
func (r runner) sayWanted(spec Spec) {
	if wants := spec.wants; (wants.Names.Text != "" || wants.Count != 0) && !spec.Given("gpus") && !spec.Given("devices") {
		r.voice.Say("the command asks for GPUs with %s; -n or -d overrides that", cmp.Or(wants.Names.Text, wants.CountText))
	}
	if spec.wants.Share > 0 && !spec.Mem.IsZero() {
		r.voice.Say("vLLM takes %.4g%% of a GPU whatever -m says; its --gpu-memory-utilization changes that", 100*spec.wants.Share)
	}
}

// freePort returns the assignment that keeps two torchruns off one port, or nil. The
// port is free only now, but the kernel picks at random among thousands.
func freePort(spec Spec) []string {
	if !spec.wants.Port {
		return nil
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil // torchrun's default may still do
	}
	defer unix.Close(fd)
	if unix.Bind(fd, &unix.SockaddrInet4{}) != nil {
		return nil
	}
	address, _ := unix.Getsockname(fd)
	if bound, ok := address.(*unix.SockaddrInet4); ok {
		return []string{launcher.PortVariable + "=" + strconv.Itoa(bound.Port)}
	}
	return nil
}
