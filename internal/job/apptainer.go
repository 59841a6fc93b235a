package job

import (
	"slices"
	"strings"

	"vramrun/internal/mps"
	"vramrun/internal/proc"
	"vramrun/launch"
)

// Apptainer and Singularity drop every variable under --cleanenv, but give the container X for a
// PREFIX_X. Both prefixes get the same value: Apptainer prints a line if Singularity's stands alone or differs.
const (
	apptainerPrefix   = "APPTAINERENV_"
	singularityPrefix = "SINGULARITYENV_"
)

// grantVariables are what a program needs in order to keep to its grant and be known as the job's.
// LD_PRELOAD is not one: the image may lack the limiter's file, have a glibc that is too old
// for it, or have preloads of its own, which ours would replace.
var grantVariables = []string{
	visibleVariable, "CUDA_DEVICE_ORDER", "VRAMRUN_UUIDS", proc.JobVariable, proc.OuterVariable, "VRAMRUN_LIMITER",
	mps.PipeVariable, "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "CUDA_MPS_CLIENT_PRIORITY",
	"CUDA_MPS_ENABLE_PER_CTX_DEVICE_MULTIPROCESSOR_PARTITIONING",
}

// passToApptainer adds the prefixed copies to env, to which this run has added the assignments.
// What the run assigned replaces a copy that the user has set. What it only inherited does not.
// In the container a copy beats the plain variable, and Apptainer's --env beats both.
func passToApptainer(env, assignments launch.Env) launch.Env {
	env = env.Without(outerCopies(env)...)
	hasCopy := func(name string) bool { return hasApptainerCopy(env, name) }
	var names, copies []string
	pass := func(name, value string) {
		names = append(names, apptainerPrefix+name, singularityPrefix+name)
		copies = append(copies, apptainerPrefix+name+"="+value, singularityPrefix+name+"="+value)
	}
	for _, name := range grantVariables {
		_, assigned := assignments.Lookup(name)
		// A run that has no GPU assigns none, and must not get the one that a copy names.
		if value, set := env.Lookup(name); set && (assigned || name == visibleVariable || !hasCopy(name)) {
			pass(name, value)
		}
	}
	for _, setting := range noPreallocation {
		if name, value, _ := strings.Cut(setting.assignment, "="); env.Get(name) == value && !slices.ContainsFunc(setting.unless, hasCopy) {
			pass(name, value)
		}
	}
	return append(env.Without(names...), copies...)
}

func hasApptainerCopy(env launch.Env, name string) bool {
	_, apptainer := env.Lookup(apptainerPrefix + name)
	_, singularity := env.Lookup(singularityPrefix + name)
	return apptainer || singularity
}

// outerCopies names the copies that an outer vramrun made, which it knows by their coming in equal pairs.
func outerCopies(env launch.Env) (names []string) {
	if env.Get(apptainerPrefix+proc.JobVariable) == "" {
		return nil
	}
	passed := slices.Clone(grantVariables)
	for _, setting := range noPreallocation {
		name, _, _ := strings.Cut(setting.assignment, "=")
		passed = append(passed, name)
	}
	for _, name := range passed {
		if env.Get(apptainerPrefix+name) == env.Get(singularityPrefix+name) {
			names = append(names, apptainerPrefix+name, singularityPrefix+name)
		}
	}
	return names
}
