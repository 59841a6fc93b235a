package batch

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"vramrun/internal/batch/plan"
	"vramrun/internal/voice"
	selector "vramrun/select"
)

// The options that say how many GPUs a program uses, and which.
const (
	countOptions = " nproc_per_node num_gpus num_gpu n_gpus n_gpu ngpus ngpu gpus_per_node n_gpus_per_node num_gpus_per_node gpus devices" +
		" tensor_parallel_size tp_size tp pipeline_parallel_size "
	indexOptions = " gpu gpu_id gpuid gpu_idx gpu_index gpu_ids device device_id device_ids cuda_device cuda_id gpus devices "
)

// demand is what a command's words show that it wants of GPUs.
type demand struct {
	// count is how many it would use, and text the words that say so.
	count int
	text  string
	// named has the words of the highest index, which is last.
	named string
	last  int
}

func demandOf(command []string, pool string) (d demand) {
	launcher, _ := launcherOf(command)
	for a := range argumentsOf(command) {
		option := a.name[strings.LastIndex(a.name, ".")+1:] // as in trainer.devices=4
		numbers := numbersIn(a.value)
		count := 0
		switch device, onCUDA := strings.CutPrefix(a.value, "cuda:"); {
		case onCUDA:
			numbers, a.text = numbersIn(strings.ReplaceAll(device, "cuda:", "")), a.value
		case len(numbers) == 1 && (among(countOptions, option) || option == "num_processes" && launcher == "accelerate"):
			count, numbers = numbers[0], nil
		case !among(indexOptions, option):
			continue
		}
		if len(numbers) > 1 {
			count = slices.Max(numbers) + 1
		} else if len(numbers) == 1 && numbers[0] > d.last {
			d.last, d.named = numbers[0], a.text
		}
		if count > d.count {
			d.count, d.text = count, "`"+a.text+"`"
		}
	}
	if size := strings.Count(pool, ",") + 1; d.count == 0 && launcher != "" && size > 1 {
		d.count, d.text = size, fmt.Sprintf("%s with %s=%s", launcher, poolVariable, pool)
	}
	return d
}

// numbersIn is nil unless the value is a list of small whole numbers.
func numbersIn(value string) (numbers []int) {
	for part := range strings.SplitSeq(strings.Trim(value, "[]"), ",") {
		number, err := strconv.ParseUint(strings.TrimSpace(part), 10, 8)
		if err != nil {
			return nil
		}
		numbers = append(numbers, int(number))
	}
	return numbers
}

// innerPool is the assignment with which Apptainer's --env names GPUs. It is "" if there is none.
func innerPool(command []string) string {
	for i := 1; i < len(command); i++ {
		word, isJoined := strings.CutPrefix(command[i], "--env=")
		if pool, found := strings.CutPrefix(word, poolVariable+"="); found && numbersIn(pool) != nil && (isJoined || command[i-1] == "--env") &&
			slices.ContainsFunc(command[:i], func(word string) bool { return among(" apptainer singularity ", path.Base(word)) }) {
			return word
		}
	}
	return ""
}

// gets is how many GPUs a line will see, or 0 if that is not known.
func (r *request) gets() int {
	if r.gpus == selector.AllGPUs {
		return len(r.pool)
	}
	return r.gpus
}

// gpuWarnings names the lines that plainly want GPUs that they will not see.
func (b *batch) gpuWarnings(lines []*line) (warnings []plan.Problem) {
	// One example stands for all indices. A lone `--gpu 1` may be a count or a switch.
	unseen := map[int]error{}
	var doubtful []plan.Problem
	usesIndices := false
	for _, l := range lines {
		for _, command := range l.Commands {
			if word := innerPool(command); word != "" && !l.earlier {
				warnings = append(warnings, plan.Problem{Number: l.Number, Err: voice.WithHint(fmt.Errorf("`%s` would move the command off its booked GPU", word),
					"remove that option; to keep to those GPUs, put `%s` before the command", word)})
			}
			d, gets := demandOf(command, l.pool()), l.request.gets()
			usesIndices = usesIndices || slices.ContainsFunc([]string{"--gpu 0", "--gpu=0"}, func(text string) bool { return strings.Contains(l.Text, text) })
			switch {
			case gets == 0 || l.earlier:
			case d.count > gets:
				err := fmt.Errorf("%s is for %d GPUs, but the %s gets %d", d.text, d.count, b.noun(), gets)
				warnings = append(warnings, plan.Problem{Number: l.Number, Err: voice.WithHint(err, "%s", b.howToGet(l, d.count))})
			case d.last >= gets:
				if unseen[gets] == nil {
					unseen[gets] = voice.WithHint(fmt.Errorf("a GPU is named, as in `%s`, that the %s will not see: it gets %s, counted from 0", d.named, b.noun(), voice.Count(gets, "GPU")),
						"name GPU 0, as in `%s0`, which is whichever GPU the %s is given", strings.TrimRight(d.named, "0123456789[]"), b.noun())
				}
				if problem := (plan.Problem{Number: l.Number, Err: unseen[gets]}); d.named == "--gpu 1" || d.named == "--gpu=1" {
					doubtful = append(doubtful, problem)
				} else {
					warnings, usesIndices = append(warnings, problem), true
				}
			}
		}
	}
	if usesIndices {
		return append(warnings, doubtful...)
	}
	return warnings
}

func (b *batch) howToGet(l *line, count int) string {
	switch pool := len(l.request.pool); {
	case pool > 0 && pool < count && l.pool() != "" && strings.Count(l.pool(), ",")+1 < count:
		return fmt.Sprintf("its %s allows only %s; lower the number, or remove that and give it `vramrun -n %d`", poolVariable, voice.Count(pool, "GPU"), count)
	case pool > 0 && pool < count:
		return fmt.Sprintf("it can have only %s here; lower the number to that, and give it `vramrun -n %d`", voice.Count(pool, "GPU"), pool)
	case len(l.Flags) > 0:
		return fmt.Sprintf("give its vramrun `-n %d`", count)
	case b.isScript:
		return fmt.Sprintf("put `vramrun -n %d` before the program, or give the batch -n %[1]d for every job", count)
	}
	return fmt.Sprintf("start the line with `vramrun -n %d`, or give the batch -n %[1]d for every line", count)
}

// portOf is the port on which a command's launcher listens, or "" if it has none, or one that is free or not known.
func (b *batch) portOf(l *line, command []string) (launcher, port string) {
	launcher, rest := launcherOf(command)
	if launcher == "" || launcher == "accelerate" && l.request.gets() == 1 {
		return "", ""
	}
	// Torchrun also takes each option from a variable. Those that a line sets are in its key.
	settings := map[string]string{}
	for _, word := range slices.Concat(b.env, strings.Fields(l.Key)) {
		if assignment, found := strings.CutPrefix(word, "PET_"); found && launcher == "torchrun" {
			name, value, _ := strings.Cut(assignment, "=")
			settings[strings.ToLower(name)] = value
		}
	}
	for a := range argumentsOf(rest) {
		if settings[a.name] = a.value; strings.HasSuffix(a.value, ".py") {
			break // the rest is the script's
		}
	}
	port = cmp.Or(settings["master_port"], settings["main_process_port"], "29500")
	if endpoint := settings["rdzv_endpoint"]; endpoint != "" || settings["rdzv_backend"] == "c10d" {
		_, port, _ = strings.Cut(endpoint, ":")
		port = cmp.Or(port, "29400")
	}
	_, standalone := settings["standalone"]
	if number, _ := strconv.Atoi(port); number == 0 || standalone {
		return "", ""
	}
	return launcher, port
}

// portWarnings names the lines whose launchers could listen on one port at once.
func (b *batch) portWarnings(lines []*line) (warnings []plan.Problem) {
	if b.options.Batch.Jobs == 1 {
		return nil
	}
	cures := map[string]string{
		"torchrun":   "put `--standalone` after torchrun, in place of any port, and each takes a free one",
		"deepspeed":  "give each its own --master_port, or run one at a time with -j 1",
		"accelerate": "give each its own --main_process_port, or run one at a time with -j 1",
	}
	until := func(l *line) int { return cmp.Or(l.Before, math.MaxInt) }
	// holders has, for each port, the line that may keep it longest.
	holders := map[string]*line{}
	for _, l := range lines {
		for _, command := range l.Commands {
			launcher, port := b.portOf(l, command)
			if port == "" || l.earlier {
				continue
			}
			holder := holders[port]
			if holder != nil && holder != l && until(holder) > l.Stage && holder.request.mayRunBeside(l.request) {
				err := voice.WithHint(errors.New("they could run at once, and then only one "+launcher+" could listen on port "+port), "%s", cures[launcher])
				warnings = append(warnings, plan.Problem{Number: holder.Number, Err: err}, plan.Problem{Number: l.Number, Err: err})
			}
			if holder == nil || until(l) >= until(holder) {
				holders[port] = l
			}
		}
	}
	return warnings
}

// mayRunBeside is false of two that take GPUs whole, from a pool that is too small for both.
func (r *request) mayRunBeside(other *request) bool {
	whole := r.mem.IsZero() && !r.auto || r.exclusive
	return !whole || len(r.pool) == 0 || !slices.Equal(r.pool, other.pool) || r.gets()+other.gets() <= len(r.pool)
}

// sayUnordered is for a file whose lines run different programs, which may be stages. A sweep's lines all run the same.
func (b *batch) sayUnordered() {
	var first []string
	for _, l := range b.lines {
		if l.earlier || len(l.Commands) == 0 {
			continue
		}
		var programs []string
		for _, command := range l.Commands {
			programs = append(programs, programOf(command))
		}
		if programs = slices.Compact(programs); first == nil {
			first = programs
		} else if !slices.Equal(first, programs) {
			b.voice.Say("the %ss of %s may all run at once; to keep stages in order, put a line with `wait` between them", b.noun(), b.fileName())
			return
		}
	}
}
