#!/bin/sh
# Prints a value for CC that builds against a sysroot.
set -eu

fail() {
	printf 'compiler.sh: %s\n' "$@" >&2
	exit 1
}

[ $# -eq 1 ] || fail "usage: $0 SYSROOT"
[ -d "$1" ] || fail "the sysroot $1 is not a directory"
root=$(CDPATH='' cd -- "$1" && pwd)
case $root in
*[[:space:]]*) fail "CC can't carry the space in $root" "hint: give a link to it that has none" ;;
esac

for lib in "$root/usr/lib64" "$root/usr/lib/$(uname -m)-linux-gnu" "$root/usr/lib"; do
	if [ -f "$lib/crt1.o" ] && [ -f "$root/usr/include/stdlib.h" ]; then
		# Given only --sysroot, Debian's gcc still links with the machine's own libc.
		echo "${CC:-cc} --sysroot=$root -B$lib -L$lib"
		exit
	fi
done
fail "$root is no sysroot: it lacks usr/include/stdlib.h, or crt1.o under usr"
