package container

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"vramrun/internal/voice"
	"vramrun/launch"
)

const (
	// Flag is the first argument of a vramrun that only places a container, and then becomes its client.
	Flag = "--place-container"
	// Prefix is the shell text that goes before the client in a batch's line, whose words only its shell knows in full.
	Prefix = `${` + prefixVariable + `+"$` + prefixVariable + `"} ${` + prefixVariable + `+"` + Flag + `"} `

	prefixVariable = "VRAMRUN_PLACE"
	grantVariable  = "VRAMRUN_PLACE_GRANT"
	// engineVariables choose an engine, and clientVariables help to reach it.
	engineVariables = "DOCKER_HOST DOCKER_CONTEXT CONTAINER_HOST CONTAINER_CONNECTION"
	clientVariables = " PATH DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY CONTAINERS_CONF CONTAINERS_STORAGE_CONF"
	// exitRefused is the clients' status for a container that was not started, and vramrun's own for an error.
	exitRefused = 125
)

// Grant is what a job gives its containers.
type Grant struct {
	Job string
	// UUIDs is empty for a run on the CPU. Indices and CDINames are the same GPUs as nvidia-smi and CDI know them.
	UUIDs, Indices, CDINames []string
	// ByUUID has CUDA_VISIBLE_DEVICES give UUIDs.
	ByUUID bool
	// Variables are the assignments that a container gets unless it has its own.
	Variables []string
	// Engine is the one that the job follows, and Podman is set if that is Podman under any name.
	Engine string
	Podman bool
	// Alone is set if a line has no other command.
	Alone bool
	Level voice.Level
}

// only keeps the GPUs that have these names.
func (g Grant) only(names []string) Grant {
	named := g
	named.UUIDs, named.Indices, named.CDINames = nil, nil, nil
	for i, uuid := range g.UUIDs {
		if slices.ContainsFunc(names, func(name string) bool { return name == g.Indices[i] || strings.HasPrefix(uuid, name) }) {
			named.UUIDs, named.Indices, named.CDINames = append(named.UUIDs, uuid), append(named.Indices, g.Indices[i]), append(named.CDINames, g.CDINames[i])
		}
	}
	return named
}

// Label is the option by which a job's containers, and their clients, are known.
func Label(job string) string { return "--label=vramrun.job=" + job }

// Place returns the words with the grant in place of what they ask for.
func (r *Run) Place(g Grant) []string {
	added, uuids := []string{Label(g.Job)}, strings.Join(g.UUIDs, ",")
	set := func(name, value string) { added = append(added, "--env="+name+"="+value) }
	switch {
	case !r.Asks() || uuids == "":
		set(runtimeVariable, "void") // CUDA's images say "all", which an engine's default runtime may follow
		if r.seesAll {
			set(cudaVariable, "")
		}
		if !r.Asks() && r.detaches {
			added = added[1:] // a helper, such as a database, must not keep the booking
		}
		return r.replace(added)
	case r.byFlag && !g.Podman:
		var value strings.Builder
		_ = csv.NewWriter(&value).WriteAll([][]string{append([]string{"device=" + uuids}, r.gpuFields...)}) // a Builder takes anything
		added = append(added, "--gpus="+strings.TrimSuffix(value.String(), "\n"))
		set(runtimeVariable, uuids)
	case r.byFlag, r.byCDI:
		for _, name := range g.CDINames {
			added = append(added, "--device="+cdiPrefix+name)
		}
		set(runtimeVariable, "void")
	default:
		set(runtimeVariable, uuids)
	}
	// The container numbers its GPUs from 0. Some programs can't read UUIDs, so those are only for where they are needed.
	visible := slices.Clone(g.UUIDs)
	for i := range visible {
		if !r.seesAll && !g.ByUUID {
			visible[i] = strconv.Itoa(i)
		}
	}
	set(cudaVariable, strings.Join(visible, ","))
	for _, assignment := range g.Variables {
		if name, value, _ := strings.Cut(assignment, "="); !slices.ContainsFunc(r.options, func(o option) bool { return o.sets(name) }) {
			set(name, value)
		}
	}
	return r.replace(added)
}

// replace takes out the options that choose GPUs. What it adds comes straight after "run", which is among
// the engine's options even if a later word has been misread.
func (r *Run) replace(added []string) []string {
	words := slices.Concat(r.words[:r.first], added)
	for _, o := range r.options {
		if o.name != "gpus" && !o.isCDI() && !o.sets(runtimeVariable) && !o.sets(cudaVariable) {
			words = append(words, o.words...)
		} else if o.switches != "" {
			words = append(words, "-"+o.switches)
		}
	}
	return append(words, r.words[r.image:]...)
}

// engineName tells apart the engines that two commands would speak to.
func (r *Run) engineName(env launch.Env) string {
	var words []string
	for name := range strings.FieldsSeq(engineVariables) {
		if value := env.Assign(r.assignments).Get(name); value != "" {
			words = append(words, name+"="+value)
		}
	}
	return voice.ShellWords(slices.Concat(words, []string{path.Base(r.client[0])}, r.client[1:]))
}

// WithEngine returns a command that, in the outer environment, speaks to the engine that the words do in their own.
func WithEngine(words []string, outer, own launch.Env) []string {
	prefix := []string{"env"}
	for name := range strings.FieldsSeq(engineVariables + clientVariables) {
		if own.Get(name) != outer.Get(name) {
			prefix = append(prefix, name+"="+own.Get(name))
		}
	}
	if len(prefix) == 1 {
		return words
	}
	return append(prefix, words...)
}

// Assignments give Prefix its meaning, in a shell that this keeper is to start.
func (g Grant) Assignments(keeper int) []string {
	text, _ := json.Marshal(g) // it has only plain values
	return []string{fmt.Sprintf("%s=/proc/%d/exe", prefixVariable, keeper), grantVariable + "=" + string(text)}
}

// Exec is what Prefix runs. It returns only if the client could not be started.
func Exec(words []string) launch.Status {
	var g Grant
	env := launch.Env(os.Environ())
	err := json.Unmarshal([]byte(env.Get(grantVariable)), &g)
	v := voice.New(os.Stderr, g.Level)
	defer v.Flush()
	switch r := Parse(words, env.Get); {
	case err != nil || len(words) == 0:
		err = errors.New(Flag + " is only for vramrun's own use, in a line that keeps its environment")
	case r == nil: // as for `docker run $NOTHING`, which the client will explain
	case r.engineName(env) != g.Engine:
		err = voice.WithHint(fmt.Errorf("this line's job follows the containers of `%s`, and so cannot run one with `%s`", g.Engine, r.engineName(env)),
			"use one engine in a line, and choose it before the batch starts")
	case g.Alone && !r.Asks():
		err = cmp.Or(r.Err, r.NoGPU())
	default:
		if named := g.only(r.Names); len(named.UUIDs) < len(r.Names) || r.Count > len(g.UUIDs) {
			v.Say("warning: the container gets the booked GPUs, which are not those of %s; choose them with -n or -d", r.Text)
		} else if r.Names != nil {
			g = named // the line's other containers may name the rest
		}
		err, words = r.Err, r.Place(g)
	}
	if err == nil {
		v.Explain("running %s", voice.ShellWords(words))
		v.Flush()
		program, unrunnable := launch.Resolve(words[0], env)
		if unrunnable == nil {
			err = syscall.Exec(program, words, env.Without(prefixVariable, grantVariable))
		}
		err = cmp.Or(unrunnable, err)
	}
	v.Fail(err)
	return launch.Status{Code: exitRefused}
}
