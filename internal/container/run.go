// Package container makes the container of a `docker run` or `podman run` the job.
//
// It reads the engine's own options, and puts the booked GPUs and a label in place of those that ask
// for GPUs. It then finds the container by that label, and stops it through its engine. It speaks to
// an engine only through the user's own client, which knows the contexts, sockets and API versions.
package container

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"vramrun/internal/launcher"
	"vramrun/internal/voice"
)

const (
	// The options that take no value, in either client. All others take one.
	globalSwitches = "D debug tls tlsverify v version help r remote syslog transient-store noout"
	runSwitches    = "d detach i interactive t tty P publish-all q quiet rm init privileged read-only sig-proxy help no-healthcheck " +
		"oom-kill-disable disable-content-trust use-api-socket " +
		"env-host http-proxy no-hosts no-hostname passwd read-only-tmpfs replace rmi rootfs tls-verify unsetenv-all " +
		"remote syslog transient-store noout debug"
	// lateGlobals choose Podman's engine, and may also stand after "run".
	lateGlobals = "root runroot tmpdir storage-driver url connection remote transient-store"

	cdiPrefix       = "nvidia.com/gpu="
	runtimeVariable = "NVIDIA_VISIBLE_DEVICES"
	cudaVariable    = "CUDA_VISIBLE_DEVICES"
)

// Run is a command that runs a container.
type Run struct {
	// At is the client's place among the words, after any wrapper such as nohup.
	At int
	// Count is how many GPUs it asks for, or 0 if it leaves that open, as "all" does. Names are
	// the indices or UUIDs of those that it names. Text has the words that say so.
	Count int
	Names []string
	Text  string
	// Inside is the image's command, as far as the words tell.
	Inside []string
	// Unread is set if its options may go on in a word that only a shell can work out.
	Unread bool
	// Err is a mistake in how it asks.
	Err error

	words, assignments []string
	// client is the program and the options that choose its engine.
	client []string
	podman bool
	// The options of "run" are words[first:image].
	first, image int
	options      []option
	// It asks with Docker's --gpus, whose other fields are in gpuFields, through NVIDIA's runtime, or for CDI devices.
	byFlag, byRuntime, byCDI bool
	gpuFields                []string
	// seesAll is set if the engine may show it more GPUs than it is given.
	seesAll            bool
	restarts, detaches bool
}

// option is one that has a value, or a long switch, or else a word of short switches.
type option struct {
	name, value string
	words       []string
	// switches are the short ones that share its word, such as -it in -ite.
	switches string
}

// Parse returns nil unless the words run a container. It does no I/O.
func Parse(words []string, getenv func(string) string) *Run {
	command, assignments := launcher.Unwrap(words)
	if len(command) == 0 || !launcher.Among("docker podman", path.Base(command[0])) {
		return nil
	}
	globals, rest := readOptions(command[1:], globalSwitches)
	r := &Run{At: len(words) - len(command), words: words, assignments: assignments, podman: path.Base(command[0]) == "podman"}
	r.client = slices.Clone(command[:len(command)-len(rest)])
	if len(rest) > 0 && rest[0] == "container" {
		rest = rest[1:]
	}
	if len(rest) == 0 || rest[0] != "run" {
		return nil
	}
	r.first = len(words) - len(rest) + 1
	r.options, rest = readOptions(rest[1:], runSwitches)
	if r.image = len(words) - len(rest); len(rest) > 0 && rest[0] == "--" {
		rest = rest[1:]
	}
	if len(rest) == 0 || slices.ContainsFunc(r.options, func(o option) bool { return o.name == "help" }) {
		return nil // the client only prints its usage
	}
	if r.Inside = rest[1:]; len(r.Inside) > 0 && strings.HasPrefix(r.Inside[0], "-") {
		r.Inside = rest // they are for the image's entry point
	}
	if at := slices.IndexFunc(r.options, func(o option) bool { return o.name == "entrypoint" && o.value != "" }); at >= 0 {
		r.Inside = slices.Concat([]string{r.options[at].value}, rest[1:])
	} else if strings.HasPrefix(path.Base(rest[0]), "vllm-openai") { // its entry point is the server
		r.Inside = slices.Concat([]string{"vllm", "serve"}, rest[1:])
	}
	r.Unread = isUnexpanded(rest[0])
	r.byRuntime = slices.ContainsFunc(globals, option.isRuntime)
	r.read(getenv)
	return r
}

// readOptions reads as the clients' flag package does, up to "--" or the first word that is no option.
func readOptions(words []string, switches string) (options []option, rest []string) {
	for len(words) > 0 && len(words[0]) > 1 && words[0][0] == '-' && words[0] != "--" {
		var o option
		var attached bool
		if long, isLong := strings.CutPrefix(words[0], "--"); isLong {
			o.name, o.value, attached = strings.Cut(long, "=")
		} else {
			letters := words[0][1:]
			for len(letters) > 1 && letters[1] != '=' && launcher.Among(switches, letters[:1]) {
				o.switches, letters = o.switches+letters[:1], letters[1:]
			}
			o.name, o.value, attached = letters[:1], strings.TrimPrefix(letters[1:], "="), len(letters) > 1
		}
		length := 1
		if !attached && !launcher.Among(switches, o.name) && len(words) > 1 {
			o.value, length = words[1], 2
		}
		o.words, words = words[:length], words[length:]
		options = append(options, o)
	}
	return options, words
}

func (o option) isRuntime() bool { return o.name == "runtime" && strings.Contains(o.value, "nvidia") }
func (o option) isCDI() bool     { return o.name == "device" && strings.HasPrefix(o.value, cdiPrefix) }

// sets reports whether the option gives the container this variable.
func (o option) sets(name string) bool {
	return launcher.Among("e env", o.name) && (o.value == name || strings.HasPrefix(o.value, name+"="))
}

// read works out what the options ask for.
// An --env-file is not read. The options that Place adds override any GPUs that it names.
func (r *Run) read(getenv func(string) string) {
	var runtime, cuda option
	for _, o := range r.options {
		r.detaches = r.detaches || launcher.Among("d detach", o.name) || strings.Contains(o.switches, "d")
		switch {
		case o.name == "gpus" && !r.podman:
			r.readGPUs(o)
		case o.name == "gpus", o.isCDI(): // Podman's --gpus takes the names of CDI devices, so 2 is no count
			r.byCDI = true
			r.name(strings.TrimPrefix(o.value, cdiPrefix), o)
		case o.isRuntime():
			r.byRuntime = true
		case o.sets(runtimeVariable):
			runtime = o
		case o.sets(cudaVariable):
			cuda = o
		case o.name == "privileged" && o.value != "false", o.name == "device-cgroup-rule", o.name == "device" && isGPUNode(o.value):
			r.seesAll = true
		case o.name == "restart":
			r.restarts = o.value != "no"
		case r.podman && launcher.Among(lateGlobals, o.name):
			r.client = append(r.client, o.words...)
		}
	}
	if _, list, given := strings.Cut(runtime.value, "="); runtime.name != "" && !r.byFlag && !r.byCDI {
		if !given {
			list = cmp.Or(getenv(runtimeVariable), "all")
		}
		// NVIDIA's runtime may be the engine's default, so the variable alone asks too.
		if r.byRuntime = list != "" && !launcher.Among("none void", list); r.byRuntime {
			r.name(strings.ReplaceAll(list, cdiPrefix, ""), runtime)
		}
	}
	if _, list, given := strings.Cut(cuda.value, "="); given && (list == "" || list == "-1") {
		r.byFlag, r.byRuntime, r.byCDI, r.Count, r.Names = false, false, false, 0, nil
	} else if given && r.Asks() {
		r.narrow(list, cuda)
	}
}

// isGPUNode is for /dev/nvidia0, and not the control devices beside it.
func isGPUNode(device string) bool {
	minor, found := strings.CutPrefix(device, "/dev/nvidia")
	return found && strings.IndexAny(minor, "0123456789") == 0
}

// readGPUs reads Docker's --gpus, which is a line of CSV.
func (r *Run) readGPUs(o option) {
	if r.byFlag = true; isUnexpanded(o.value) {
		return
	}
	fields, err := csv.NewReader(strings.NewReader(o.value)).Read()
	count, names := "", ""
	for _, field := range fields {
		switch key, value, assigns := strings.Cut(field, "="); {
		case !assigns:
			count = key
		case key == "count":
			count = value
		case key == "device":
			names = value
		case !slices.Contains(r.gpuFields, field):
			r.gpuFields = append(r.gpuFields, field)
		}
	}
	number, notNumber := strconv.ParseInt(cmp.Or(count, "1"), 10, 16)
	switch {
	case err != nil, names != "" && count != "", notNumber != nil && count != "all":
		r.Err = voice.WithHint(fmt.Errorf("%s is neither a count of GPUs nor a list of them", o.text()),
			`give --gpus all, a number, or a list in two pairs of quotes: --gpus '"device=0,1"'`)
	case names != "":
		r.name(names, o)
	case count != "all" && number == 0:
		r.byFlag = false
	case number > 0:
		r.Count, r.Text = int(number), o.text()
	}
}

// name adds to the GPUs that are named.
func (r *Run) name(list string, o option) {
	if list == "all" || isUnexpanded(list) {
		return
	}
	for name := range strings.SplitSeq(list, ",") {
		if name = strings.TrimSpace(name); index(name) < 0 && !strings.HasPrefix(name, "GPU-") && !strings.HasPrefix(name, "MIG-") {
			r.Err = voice.WithHint(fmt.Errorf("vramrun cannot tell which GPU %s means", o.text()),
				"give its index or its UUID, as in nvidia-smi -L; or ask for all, and vramrun chooses")
		} else if !slices.Contains(r.Names, name) {
			r.Names = append(r.Names, name)
		}
	}
	r.Count, r.Text = len(r.Names), o.text()
}

// narrow follows a CUDA_VISIBLE_DEVICES, whose numbers count the GPUs that the engine would have given.
func (r *Run) narrow(list string, o option) {
	if list == "all" || isUnexpanded(list) {
		return
	}
	given, names := slices.Clone(r.Names), strings.Split(list, ",")
	slices.SortStableFunc(given, func(a, b string) int { return index(a) - index(b) })
	for i, name := range names {
		if n := index(name); given != nil && n >= len(given) {
			return // it hides them by mistake, or repeats the engine's numbers
		} else if given != nil && n >= 0 {
			names[i] = given[n]
		}
	}
	r.Names = nil
	r.name(strings.Join(names, ","), o)
}

// Asks reports whether it asks for any GPU.
func (r *Run) Asks() bool { return r.byFlag || r.byRuntime || r.byCDI }

// NoGPU is the error for a job that is only a container that asks for none.
func (r *Run) NoGPU() error {
	ask := []string{"--gpus", "all"}
	if r.podman {
		ask = []string{"--device", cdiPrefix + "all"}
	}
	return voice.WithHint(fmt.Errorf("`%s run` asks for no GPU, so its container could not use the booking", path.Base(r.client[0])),
		"ask for all, and it gets the booked ones: %s", voice.ShellWords(r.replace(ask)))
}

func (o option) text() string { return "`" + strings.Join(o.words, " ") + "`" }

// index is -1 unless the name is a GPU's index.
func index(name string) int {
	if n, err := strconv.ParseUint(name, 10, 8); err == nil {
		return int(n)
	}
	return -1
}

// isUnexpanded is true of a word of a list's line that only its shell can work out.
func isUnexpanded(word string) bool { return strings.ContainsAny(word, "$`") }
