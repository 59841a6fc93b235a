# shellcheck shell=bash
# Completion for vramrun, from: vramrun --completion bash

# _vramrun_offer TYPED WORDS
_vramrun_offer() {
	local IFS=$' \t\n'
	mapfile -t COMPREPLY < <(compgen -W "$2" -- "$1")
}

# The same for the last item of a comma-separated list.
_vramrun_offer_list() {
	local item=${1##*,}
	_vramrun_offer "$item" "$2"
	COMPREPLY=("${COMPREPLY[@]/#/"${1%"$item"}"}")
}

# _vramrun_value OPTION TYPED
_vramrun_value() {
	case $1 in
	# @VALUES@
	esac
}

# _vramrun_command INDEX TYPED, where the command starts at COMP_WORDS[INDEX]
_vramrun_command() {
	if declare -F _command_offset >/dev/null; then
		_command_offset "$1" # from the bash-completion package
	elif (($1 == COMP_CWORD)) && [[ $2 != */* ]]; then
		mapfile -t COMPREPLY < <(compgen -c -- "$2")
	else
		compopt -o default
	fi
}

_vramrun() {
	COMPREPLY=()
	# Bash also splits words at = and :, so join the pieces that no space divides.
	local line=${COMP_LINE:0:COMP_POINT} words=() starts=() last=-1 i
	for ((i = 0; i <= COMP_CWORD; i++)); do
		if ((i == 0)) || [[ $line == [[:space:]]* ]]; then
			starts[++last]=$i
		fi
		line=${line#"${line%%[![:space:]]*}"}
		words[last]+=${line:0:${#COMP_WORDS[i]}}
		line=${line:${#COMP_WORDS[i]}}
	done

	local awaits_value='@AWAITS_VALUE@' option='' in_options=true
	for ((i = 1; i < last; i++)); do
		if [[ $option ]]; then
			option=
		elif $in_options && [[ ${words[i]} == -- ]]; then
			in_options=false
		elif $in_options && [[ ${words[i]} == -?* ]]; then
			[[ ! ${words[i]} =~ $awaits_value ]] || option=${words[i]}
		elif [[ ${words[i]} == [!=]*=* ]]; then
			in_options=false
		else
			_vramrun_command "${starts[i]}" "$2"
			return
		fi
	done

	local typed=${words[last]}
	if [[ $option ]]; then
		_vramrun_value "$option" "$typed"
	elif $in_options && [[ $typed == --*=* ]]; then
		_vramrun_value "${typed%%=*}" "${typed#*=}"
	elif $in_options && [[ $typed == -* ]]; then
		_vramrun_offer "$typed" '@OPTIONS@'
	elif [[ $typed == [!=]*=* ]]; then
		compopt -o default
	else
		_vramrun_command "${starts[last]}" "$2"
	fi
}

complete -F _vramrun vramrun
