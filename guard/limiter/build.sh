#!/bin/sh
# Builds the library as OUTDIR/limiter.so, and prints the path of OUTDIR/overlay.json, which embeds it:
#
#     go build -overlay "$(guard/limiter/build.sh OUTDIR)" .
#
# Further arguments go to the compiler. Nothing is written outside OUTDIR.
set -eu

if [ $# -eq 0 ]; then
	echo "usage: $0 OUTDIR [COMPILER-OPTION]..." >&2
	exit 2
fi
mkdir -p -- "$1"
out=$(CDPATH='' cd -- "$1" && pwd)
shift
CDPATH='' cd -- "$(dirname -- "$0")"

compile() {
	# shellcheck disable=SC2086 # CC may carry options.
	${CC:-cc} -std=gnu11 -D_GNU_SOURCE -U_FORTIFY_SOURCE -O2 -Wall -Wextra -fPIC "$@"
}

case $(compile -dumpmachine) in
x86_64-*musl* | aarch64-*musl*) version= ;;
x86_64-*) version=GLIBC_2.2.5 ;;
aarch64-*) version=GLIBC_2.17 ;;
*) version= ;;
esac
if [ -z "$version" ]; then
	echo "$0: the limiter needs glibc on x86-64 or aarch64" >&2
	exit 1
fi

# glibc 2.34 moved these from libdl to libc, with a new version. Linked against a stand-in
# for the old libdl, the library asks for them in a way that every glibc can answer.
echo "$version { global: dl*; };" >"$out/libdl.map"
echo 'void dlopen(void) {} void dlvsym(void) {} void dlerror(void) {}' |
	compile -shared -nostdlib -Wl,-soname,libdl.so.2 -Xlinker --version-script="$out/libdl.map" -o "$out/libdl.stub" -x c -

compile -fvisibility=hidden -DDL_VERSION="\"$version\"" "$@" -fno-sanitize=all -c -o "$out/dlsym.o" src/dlsym.c
for source in src/*.c; do
	[ "$source" = src/dlsym.c ] || set -- "$@" "$source"
done
# Some distributions pack relocations by default, which takes glibc 2.36. Older linkers don't know the option.
if compile -shared -Wl,--fatal-warnings,-z,nopack-relative-relocs -o "$out/limiter.so" -x c /dev/null 2>/dev/null; then
	set -- "$@" -Wl,-z,nopack-relative-relocs
fi
# With -Bsymbolic a hook's address is its own, whatever else is preloaded.
compile -fvisibility=hidden -shared -Wl,-Bsymbolic,-z,nodelete,-z,noexecstack -o "$out/limiter.so" "$@" "$out/dlsym.o" "$out/libdl.stub"
rm -f -- "$out/libdl.map" "$out/libdl.stub" "$out/dlsym.o"

quote() { printf '%s\n' "$1" | sed 's/["\\]/\\&/g'; }
printf '{"Replace": {"%s": "%s"}}\n' "$(quote "$PWD/library.slot")" "$(quote "$out/limiter.so")" >"$out/overlay.json"
printf '%s\n' "$out/overlay.json"
