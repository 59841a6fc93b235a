#compdef vramrun
# Completion for vramrun, from: vramrun --completion zsh

_vramrun() {
	local -a specs=(
		# @OPTIONS@
	)
	# Left to itself, _arguments would take the command's options for ours.
	local awaits_value='@AWAITS_VALUE@' MATCH MBEGIN MEND match mbegin mend
	local -i start=2
	while ((start < CURRENT)) && [[ $words[start] == -?* && $words[start] != -- ]]; do
		[[ $words[start] =~ $awaits_value ]] && ((start++))
		((start++))
	done
	if ((start > CURRENT)) || [[ $start == $CURRENT && $PREFIX == -* ]]; then
		_arguments -s : $specs
		return
	fi

	((start < CURRENT)) && [[ $words[start] == -- ]] && ((start++))
	while ((start < CURRENT)) && [[ $words[start] == [^=]*=* ]]; do
		((start++))
	done
	if ((start == CURRENT)) && compset -P 1 '[^=]*='; then
		_default
		return
	fi
	shift $((start - 1)) words
	((CURRENT -= start - 1))
	_normal
}

# This file is either loaded from fpath as the function's body, or sourced.
if [[ $funcstack[1] == _vramrun ]]; then
	_vramrun "$@"
else
	compdef _vramrun vramrun
fi
