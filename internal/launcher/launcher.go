// Package launcher reads what a command's words say of the GPUs that it wants. It does no I/O.
//
// The words are only evidence. Where they have two meanings, the answer covers both, since
// a GPU too many costs time, and a GPU too few may cost a result.
package launcher

import (
	"slices"
	"strings"
)

const (
	// All is the count for every GPU that the job may use.
	All = -1
	// PortVariable gives torchrun its port, unless an option does.
	PortVariable = "PET_MASTER_PORT"

	visibleVariable = "CUDA_VISIBLE_DEVICES"
	mostGPUs        = 255
)

// Line is what a job runs.
type Line struct {
	// Commands has the words of each program, with any wrappers.
	Commands [][]string
	// Script is set for a script's job, which is to have the GPUs that it would use under bash.
	Script bool
	// OwnList is set if that script has set CUDA_VISIBLE_DEVICES, and has not just inherited it.
	OwnList bool
}

// Wants is what a Line asks for. The zero value asks for nothing.
type Wants struct {
	// Count is how many GPUs will do if the Names are not followed, or 0. CountText has the words that say so.
	Count     int
	CountText string
	Names     Names
	// Share is the part of each GPU that vLLM takes, or 0.
	Share float64
	// Port is set if PortVariable should have a free port.
	Port bool
}

// Names are the GPUs that a Line asks for by number.
type Names struct {
	// Ordinals count the GPUs that the command would see without vramrun. Physical are nvidia-smi's indices. Either may be either.
	Ordinals, Physical, Either []int
	// Text has the words that name them, and is empty if there are none.
	Text string
	// ShowLower is set if the command must also see the GPUs with lower numbers.
	ShowLower bool
	// Doubtful is set if the words may well name no GPU, and Spare if some of the GPUs may go unused.
	Doubtful, Spare bool
}

// Numbers lists them all once, in order.
func (n Names) Numbers() []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(n.Ordinals, n.Physical, n.Either))))
}

// options are a launcher's own.
type options []option

// get returns the last option that has one of the names, as argparse does.
func (own options) get(names ...string) option {
	for _, o := range slices.Backward(own) {
		if slices.Contains(names, o.name) {
			return o
		}
	}
	return option{}
}

// reader gathers the evidence of a Line's commands.
type reader struct {
	Wants
	script bool
	getenv func(string) string
	// used is how many GPUs some command uses by counting from 0.
	used int
	// launches is set if a launcher has no count of its own, and takesAll if it then uses every GPU that it sees.
	launches, takesAll bool
	// wholeMachine has the words with which a launcher goes beyond what it sees, without naming the GPUs.
	wholeMachine string
	// named is set once a number can't be left to any GPU, and certain if that number can only be a name.
	named, certain bool
	torchruns      int
}

// Read returns what the line wants, in the environment that it would have without vramrun.
func Read(line Line, getenv func(string) string) Wants {
	r := reader{script: line.Script}
	for _, words := range line.Commands {
		r.command(words, getenv)
	}
	r.Port = r.Port && r.torchruns == 1 // two that run at once can't share it

	list := strings.Trim(getenv(visibleVariable), ", ")
	listed := strings.Count(list, ",") + 1
	switch {
	case r.Names.Physical != nil:
	case line.OwnList && list != "" && (!r.certain || r.launches || r.Count > 0): // `cuda:2` alone picks one of the list
		r.Count, r.CountText, r.named = listed, "`"+visibleVariable+"="+list+"`", false
	case r.wholeMachine != "":
		r.Count, r.CountText, r.named = All, "`"+r.wholeMachine+"`", false
	case r.launches && listed > max(r.Count, 1):
		r.Count, r.CountText = listed, "`"+visibleVariable+"="+list+"`"
	case r.takesAll && line.Script:
		r.Count, r.CountText, r.named = All, "a launcher that takes every GPU", false
	}
	// Ordinals within the count are any GPUs.
	if !r.named || r.Names.Physical == nil && r.Names.Either == nil && slices.Max(r.Names.Ordinals) < r.Count {
		r.Names = Names{}
		return r.Wants
	}
	if r.takesAll {
		r.used = max(r.used, slices.Max(r.Names.Numbers())+1) // it will see the lower ones too
	}
	asked := r.Names.Numbers()
	r.Names.Ordinals = append(r.Names.Ordinals, below(r.used)...)
	r.Names.ShowLower = r.Names.ShowLower || r.Names.Ordinals != nil || r.Names.Either != nil
	r.Names.Doubtful, r.Names.Spare = !r.certain, len(r.Names.Numbers()) > len(asked)
	if r.certain {
		r.Count = max(r.Count, len(asked))
	}
	return r.Wants
}

func (r *reader) command(words []string, getenv func(string) string) {
	command, assignments := Unwrap(words)
	if len(command) == 0 {
		return
	}
	own := map[string]string{}
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		own[name] = value
	}
	r.getenv = func(name string) string {
		if value, set := own[name]; set {
			return value
		}
		return getenv(name)
	}
	before := *r
	r.arguments(r.launcher(program(command)))
	r.physical(numbers(own[visibleVariable]), visibleVariable+"="+own[visibleVariable])
	switch {
	case len(r.Names.Physical) > len(before.Names.Physical):
		// It replaces the variable, so its other numbers count within its own list.
		r.Names.Ordinals, r.Names.Either, r.used, r.takesAll = before.Names.Ordinals, before.Names.Either, before.used, before.takesAll
	case len(r.Names.Ordinals)+len(r.Names.Either) == len(before.Names.Ordinals)+len(before.Names.Either):
		r.used = max(r.used, 1) // it names no GPU, and so uses the first that it sees
	}
}

// launcher reads a launcher's own options, and returns the words that are not those.
func (r *reader) launcher(name string, args []string) []string {
	if name == "accelerate" {
		if len(args) == 0 || args[0] != "launch" {
			return nil
		}
		args = args[1:]
	}
	for _, l := range launchers {
		if !Among(l.names, name) {
			continue
		}
		var own options
		for len(args) > 0 && (l.switches == "" || strings.HasPrefix(args[0], "-")) {
			var o option
			o, args = nextOption(args, l.switches)
			own = append(own, o)
		}
		if l.read != nil {
			l.read(r, own)
		}
	}
	return args
}

// arguments reads those of a program that is not known.
func (r *reader) arguments(args []string) {
	for len(args) > 0 {
		var o option
		o, args = nextOption(args, "")
		_, device, onCUDA := strings.Cut("="+o.value, "=cuda:")
		list := numbers(o.value)
		switch isOne := len(list) == 1 && !strings.ContainsAny(o.value, "[,"); {
		case onCUDA:
			r.name(&r.Names.Ordinals, numbers(strings.ReplaceAll(device, "cuda:", "")), "cuda:"+device, true)
		case o.name == "env" && strings.HasPrefix(o.value, visibleVariable+"="): // Apptainer's, which overrides the grant
			r.physical(numbers(strings.TrimPrefix(o.value, visibleVariable+"=")), o.text)
		case o.name == "gpu_memory_utilization":
			r.Share = max(r.Share, share(o.value))
		case Among(countOptions, o.name):
			r.count(number(o.value), o.text)
		case isOne && list[0] > 0 && Among(pluralOptions, o.name):
			if r.count(list[0], o.text); r.script {
				r.name(&r.Names.Either, list, o.text, false)
			}
		case isOne && list[0] == 1 && o.name == "gpu":
			r.used = max(r.used, 1) // it may be a switch
			r.name(&r.Names.Either, list, o.text, false)
		case Among(nameOptions, o.name) || Among(pluralOptions, o.name):
			r.name(&r.Names.Either, list, o.text, true)
			if r.script && list != nil && !r.named {
				r.named, r.Names.Text = true, "`"+o.text+"`" // a bare 0, which the program may write into the variable
			}
		}
	}
}

// name adds numbers to one of the lists of the Names. A lone 0 is any GPU.
func (r *reader) name(to *[]int, list []int, text string, certain bool) {
	if *to = append(*to, list...); list != nil && (slices.Max(list) > 0 || to == &r.Names.Physical) {
		if !r.certain || to == &r.Names.Physical {
			r.Names.Text = "`" + text + "`"
		}
		r.named, r.certain = true, r.certain || certain
	}
}

// physical reports whether there were any.
func (r *reader) physical(list []int, text string) bool {
	r.name(&r.Names.Physical, list, text, true)
	return list != nil
}

func (r *reader) count(n int, text string) {
	if r.used = max(r.used, n); n > max(r.Count, 1) {
		r.Count, r.CountText = n, "`"+text+"`"
	}
}

// ranks is for a launcher that starts n processes, which each use the GPU of their rank. It is 0 if the words don't say.
func (r *reader) ranks(n int, text string) {
	r.count(max(n, 1), text)
	r.launches = r.launches || n == 0
}
