#!/bin/sh
# Fails if a file needs more of glibc than this version has.
set -eu

fail() {
	echo "check-glibc.sh: $1" >&2
	exit 1
}

[ $# -ge 2 ] || fail "usage: $0 GLIBC-VERSION FILE..."
allowed=$1
shift
export LC_ALL=C

for file; do
	versions=$(readelf --wide --version-info "$file")
	# A name such as GLIBC_ABI_DT_RELR sorts after every number, and is refused too.
	needed=$(echo "$versions" | sed -n 's/.*Name: GLIBC_\([^ ]*\).*/\1/p' | sort -V | tail -n 1)
	[ -n "$needed" ] || fail "$file is not linked with glibc"
	[ "$(printf '%s\n' "$needed" "$allowed" | sort -V | tail -n 1)" = "$allowed" ] ||
		fail "$file needs GLIBC_$needed, which glibc $allowed lacks"

	# go-nvml has the linker pass any missing symbol, so one that an old libc lacks is left without a version.
	missing=$(readelf --wide --dyn-syms "$file" | awk '$5 == "GLOBAL" && $7 == "UND" && $8 !~ /@|^nvml/ { printf " %s", $8 }')
	[ -z "$missing" ] || fail "$file needs what the libraries it was linked with lack:$missing"
	echo "${file##*/} needs glibc $needed"
done
