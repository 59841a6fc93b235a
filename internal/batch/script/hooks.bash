# shellcheck shell=bash disable=SC2034,SC2154
# The hooks that a rewritten script calls. They must hold under set -eux and any IFS.
# __vr_in has an entry SITE:ID/ for each step that the shell is in. A letter may end the ID: see unit.mark.

((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)) || {
	echo "vramrun: a script needs bash 4.4 or later, and this is $BASH_VERSION" >&2
	exit 125
}

# __vr_ask carries out the batch's answer. With no batch, the script must not go on.
# The words go through a pipe, since every user can read a process's arguments.
__vr_ask() {
	local __vr_reply
	{ __vr_reply=$(builtin printf '%s\0' "$@" | "$__vr_exe" --script-hook ask) || __vr_reply='exit 143'; } 8>&1
	eval "$__vr_reply"
}

# __vr_pre keeps the hooks out of a trace, and the copies of a step's words from being globbed.
__vr_pre() {
	__vr_was=$? __vr_flags=$- __vr_last=${1-} __vr_args=()
	set +x -f
}

__vr_words() { __vr_args+=("$1" "$(($# - 1))" "${@:2}"); }

# __vr_program sets the prefix of command number $1, unless that is the shell's own.
# With e in $2 the program replaces the shell, and with x it is no function.
__vr_program() {
	local -n __vr_prefix=__vr_$1
	local kind=program
	__vr_prefix=()
	if [[ $2 != *x* ]] && declare -F -- "${3-}" >/dev/null; then
		kind=function
	elif (($# == 2)) || enable -- "$3" 2>/dev/null; then
		kind=builtin
		[[ ${3-} != eval ]] || __vr_prefix=(__vr_eval)
	else
		__vr_prefix=("$__vr_exe" --script-hook "$1")
		[[ $2 != *e* ]] || __vr_prefix=(exec "${__vr_prefix[@]}")
	fi
	__vr_words "$kind" "${@:3}"
}

# __vr_begin fails if the step is to be skipped. One that only prints, as $2 says, matters only inside a redirection.
__vr_begin() {
	local __vr_id=0
	[[ ${2-} && ${__vr_in-} != *[af]/* ]] || __vr_ask begin "$1" "$BASHPID" "${__vr_args[@]}"
	export __vr_in=${__vr_in-/}$1:$__vr_id/
	[[ $__vr_flags == *f* ]] || set +f
	[[ $__vr_id != *s ]]
}

__vr_go() {
	[[ $__vr_flags != *x* ]] || set -x
	return "$__vr_was"
}

# __vr_end leaves the step's status, also if it was skipped. The rewritten script reads __vr_pipe for PIPESTATUS.
__vr_end() {
	local statuses=("$?" "${PIPESTATUS[@]}") id=${__vr_in##*/"$1":}
	id=${id%%/*}
	if [[ $id == *s ]]; then
		statuses=("${__vr_skipped[@]}")
		__vr_go || :
	elif [[ $id != 0 ]]; then
		__vr_quietly __vr_ask end "${id%[af]}" "${statuses[@]}"
	fi
	__vr_in=${__vr_in%/"$1":*}/ __vr_pipe=("${statuses[@]:1}")
	return "${statuses[0]}"
}

# __vr_quietly needs stderr to be closed to the trace of its own start.
__vr_quietly() {
	local -
	set +x
	"$@"
}

# __vr_to stands for the target of a > that has become >>. It empties the file, unless the step goes on from an earlier run.
__vr_to() {
	(($# == 1)) || return
	if [[ $__vr_in != *a/ ]]; then
		[[ ! -f $1 ]] || : >"$1" || return
	elif [[ $1 == */* && ! -d ${1%/*}/ ]]; then
		set -- /dev/null
	fi
	builtin printf %s "$1"
} 2>/dev/null

# __vr_code prints what eval or source is to run.
__vr_code() {
	local -
	set +x
	builtin printf '%s\0' "$@" | "$__vr_exe" --script-hook ask || echo 'exit 143'
} 2>/dev/null

__vr_eval() { eval "$(__vr_code "$@")"; }

# __vr_tell is for news that has no step of its own, and leaves $? alone.
__vr_tell() {
	local __vr_status=$?
	__vr_quietly __vr_ask "$@"
	return "$__vr_status"
}

# __vr_trap lets a trap tidy up while the batch is stopping. If the batch has gone, jobs may still need their files, under Slurm or --resume.
__vr_trap() {
	local status=$?
	export __vr_trapped=1
	__vr_tell trap
	return "$status"
}

# __vr_turn follows the start of a turn under --parallel. It fails once a turn has left the script, as by exit or set -e.
__vr_turn() {
	local pid running=()
	__vr_tell fork "$1" "$!"
	for pid in "${__vr_turns[@]}" "$!"; do
		if builtin kill -0 "$pid"; then running+=("$pid"); else wait "$pid" || __vr_left=${__vr_left:-$?}; fi
	done
	__vr_turns=("${running[@]}")
	[[ -z $__vr_left ]]
}

__vr_join() {
	local pid
	for pid in "${__vr_turns[@]}"; do
		while wait "$pid" || ! __vr_left=${__vr_left:-$?}; builtin kill -0 "$pid"; do __vr_left=; done # a trap cuts a wait short
	done
	__vr_turns=()
	[[ -z $__vr_left ]] || exit "$__vr_left"
}

__vr_turns=() __vr_left=
# A function that the script exports calls them too.
export -f __vr_{ask,pre,words,program,begin,go,end,quietly,to,code,eval,tell,trap,turn,join}
