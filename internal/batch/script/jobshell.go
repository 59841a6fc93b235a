package script

import (
	"maps"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/voice"
)

// The functions of jobPrelude.
const (
	// noteFunction keeps a failure for the job's end. A broken pipe is none: the reader has had enough.
	noteFunction = ownPrefix + "note"
	// exitFunction is exit, with the status of the first failure in place of 0.
	exitFunction = ownPrefix + "exit"
	// keepFunction puts back what a sourced file may have replaced: the booked GPUs, the limiter, Python's unbuffered output and our functions.
	keepFunction = ownPrefix + "keep"
	// firstTryFunction comes before a retry loop. If nothing had failed by then, nextTryFunction forgets what has since.
	firstTryFunction = ownPrefix + "first_try"
	nextTryFunction  = ownPrefix + "next_try"
	// textFunction prints the text of an eval, rewritten. In one that the planner never saw, the pool goes to a spare variable.
	textFunction = ownPrefix + "text"
)

// jobPrelude begins every job's Setup. A function that follows a command leaves $? as it was.
const jobPrelude = `__vramrun_gpus=${` + PoolVariable + `-} __vramrun_preload=${LD_PRELOAD-} __vramrun_unbuffered=${PYTHONUNBUFFERED-} __vramrun_texts=(- -) __vramrun_functions=
` + noteFunction + `() {
	local status=$?
	((status == 0 || status == 141)) || read -t 0 -u 59 || echo $status >&59
	return $status
} 2>/dev/null
` + exitFunction + `() {
	local status=$?
	status=${1-$status}
	((status || BASH_SUBSHELL)) || ! read -t 0 -u 59 || read -r -u 59 status
	exit "$status"
} 2>/dev/null
` + keepFunction + `() {
	local status=$?
	[[ ${` + PoolVariable + `-unset} == "" || -z $__vramrun_gpus ]] || export ` + PoolVariable + `=$__vramrun_gpus
	[[ -z $__vramrun_gpus ]] || export {APPTAINER,SINGULARITY}ENV_` + PoolVariable + `="$` + PoolVariable + `"
	[[ -z ${VRAMRUN_LIMITER-} || ${LD_PRELOAD-} == *"$__vramrun_preload"* ]] || export LD_PRELOAD=$__vramrun_preload${LD_PRELOAD:+:$LD_PRELOAD}
	[[ -z ${__vramrun_unbuffered-} ]] || export PYTHONUNBUFFERED=${PYTHONUNBUFFERED-$__vramrun_unbuffered}
	[[ -z ${__vramrun_unbuffered-} || $PYTHONUNBUFFERED ]] || unset {APPTAINER,SINGULARITY}ENV_PYTHONUNBUFFERED
	eval "$__vramrun_functions"
	return $status
} 2>/dev/null
` + firstTryFunction + `() {
	read -t 0 -u 59 && __vramrun_failed=1 || __vramrun_failed=
} 2>/dev/null
` + nextTryFunction + `() {
	local line
	while [[ -z $__vramrun_failed ]] && read -t 0 -u 59 && read -r -u 59 line; do :; done
} 2>/dev/null
` + textFunction + `() {
	local IFS=' ' i
	for ((i = 2; i < ${#__vramrun_texts[@]}; i += 2)); do
		[[ $* == "${__vramrun_texts[i]}" ]] && printf %s "${__vramrun_texts[i + 1]}" && return
	done
	i=$*
	printf %s "${i//` + PoolVariable + `=/__vramrun_pool=}"
} 2>/dev/null
`

// exportHelpers is for a script that exports a function, which calls ours.
const exportHelpers = "export __vramrun_gpus; export -f " + noteFunction + " " + exitFunction + " " + keepFunction + " " +
	firstTryFunction + " " + nextTryFunction + " " + textFunction + "\n"

// lateCode ends a job's Setup with what the walk has found.
func (d *draft) lateCode() (code string) {
	if len(d.evals) > 0 {
		code += "__vramrun_texts+=(" + quoteAll(d.evals) + ")\n"
	}
	for _, name := range slices.Sorted(maps.Keys(d.functions)) {
		code += "__vramrun_functions+=" + voice.ShellWord(d.functions[name]) + "\n"
	}
	return code
}

type textKey struct {
	first *syntax.Stmt
	count int
	exec  bool
}

// jobScript is the statements as the job's shell runs them.
func (p *planner) jobScript(stmts []*syntax.Stmt, d *draft) string {
	call, simple := stmts[0].Cmd.(*syntax.CallExpr)
	key := textKey{stmts[0], len(stmts), simple && len(stmts) == 1 && len(d.commands) == 1 && len(d.prefixed) == 0 &&
		len(call.Args) > 0 && !stmts[0].Negated && !p.traitsOf(stmts[0]).any(actsInValue) && p.isProgram(call, d.commands[0])}
	if text, made := p.texts[key]; made {
		return text
	}
	text := p.source.codeOf(stmts)
	if key.exec {
		// With a redirection bash would stay in between, and die of a signal that is meant for the program.
		at := startOf(call.Args[0]) - startOf(stmts[0])
		text = p.rewrite(text[:at]+"exec "+text[at:], 0)
	} else {
		// Failures go into a pipe, which subshells share. In a function and a loop, local, return and continue mean what they did.
		text = "exec 59<> <(:)\n__vramrun_job() { for __vramrun_turn in 1; do\n" + p.rewrite(text, d.noted()) + `
:; done; }
__vramrun_job "$@"
__vramrun_status=$?; wait; ` + exitFunction + ` $__vramrun_status`
	}
	p.texts[key] = text
	return text
}

// isProgram reports whether the command's first word was a file, and no function, builtin or alias.
func (p *planner) isProgram(call *syntax.CallExpr, words []string) bool {
	written := literals(call)
	if strings.Contains(p.base, "\nalias "+written[0]+"=") {
		return false
	}
	if written[0] == "" && p.functionText != "" || written[0] == "eval" || p.function(written) != nil {
		return false
	}
	return p.lookUp(words[0]) == nil && !among(" exec command builtin eval ", words[0])
}

// rewritten is a function as a job defines it.
func (p *planner) rewritten(f *function) string {
	if f.changesShell {
		return ""
	}
	return p.rewrite(f.source.code(f.stmt), hasWork) + "\n"
}
