#!/bin/sh
# Prints the path of a sysroot with this glibc, which it fetches from conda-forge once.
set -eu

fail() {
	printf 'sysroot.sh: %s\n' "$@" >&2
	exit 1
}

[ $# -eq 1 ] || fail "usage: $0 GLIBC-VERSION"
machine=$(uname -m)
case $machine in
x86_64) package=sysroot_linux-64 ;;
*) package=sysroot_linux-$machine ;;
esac

prefix=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/vramrun-build/$package-$1
if [ ! -f "$prefix/complete" ]; then
	remedy="give packaging/build.sh --sysroot DIR, with the headers and libraries of glibc $1 or older"
	command -v micromamba >/dev/null ||
		fail "there is no sysroot with glibc $1, and no micromamba to fetch one" "hint: install micromamba, or $remedy"
	rm -rf -- "$prefix"
	micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$package=$1" >&2 ||
		fail "micromamba could not fetch $package $1" "hint: try again, or $remedy"
	: >"$prefix/complete"
fi
echo "$prefix/$machine-conda-linux-gnu/sysroot"
