#!/bin/sh
# Builds vramrun from this source tree and installs it.
set -eu

usage() {
	cat <<EOF
usage: install.sh [--prefix DIR]

Builds vramrun and installs it as DIR/bin/vramrun. DIR is /usr/local for root,
and ~/.local otherwise. It needs Go and a C compiler, but no NVIDIA software.
EOF
}

say() { printf 'install.sh: %s\n' "$@" >&2; }

fail() {
	say "$@"
	exit 1
}

misuse() {
	say "$1"
	usage >&2
	exit 2
}

# older A B: whether Go release A (1.19.8, 1.26rc1) is of an earlier series than B.
older() {
	series=${1#1.}
	wanted=${2#1.}
	[ "${series%%[!0-9]*}" -lt "${wanted%%[!0-9]*}" ]
}

check_go() {
	needed=$(sed -n 's/^go //p' go.mod)
	remedy="hint: get Go $needed or newer from https://go.dev/dl/ and put its bin directory first on PATH"
	if ! command -v go >/dev/null; then
		[ ! -x /usr/local/go/bin/go ] || remedy="$remedy; there is a Go in /usr/local/go/bin"
		say "Go is missing" "$remedy"
		return 1
	fi
	# From 1.21 on, go fetches the release that go.mod names, if it is allowed to.
	version=$(go version 2>/dev/null || GOTOOLCHAIN=local go version) || {
		say "$(command -v go) does not run" "$remedy"
		return 1
	}
	version=$(echo "$version" | sed -n 's/.*go\(1\.[0-9][0-9a-z.]*\).*/\1/p')
	if [ -n "$version" ] && older "$version" "$needed"; then
		say "Go $version is too old" "$remedy"
		return 1
	fi
}

check_compiler() {
	remedy="hint: run \`apt install build-essential\` (Debian, Ubuntu) or \`dnf install gcc\` (Fedora, RHEL), or set CC"
	if [ -z "${CC:-}" ]; then
		for CC in gcc clang cc; do
			! command -v "$CC" >/dev/null || break
		done
	fi
	export CC
	if ! command -v "${CC%% *}" >/dev/null; then
		say "a C compiler is missing ($CC was not found)" "$remedy"
		return 1
	fi
	# shellcheck disable=SC2086 # CC may carry options.
	if ! echo '#include <stdlib.h>' | $CC -E - >/dev/null 2>&1; then
		say "the C compiler $CC does not work, or the C library's headers are missing" "$remedy"
		return 1
	fi
}

prefix=
while [ $# -gt 0 ]; do
	case $1 in
	--prefix=?*) prefix=${1#*=} ;;
	--prefix | --prefix=)
		if [ "$1" != --prefix ] || [ -z "${2:-}" ]; then
			misuse "--prefix needs a directory"
		fi
		prefix=$2
		shift
		;;
	-h | --help)
		usage
		exit
		;;
	*) misuse "unknown argument $1" ;;
	esac
	shift
done

if [ -z "$prefix" ]; then
	if [ "$(id -u)" -eq 0 ]; then prefix=/usr/local; else prefix=\~/.local; fi
fi
case $prefix in
\~ | \~/*) prefix=${HOME:?is not set; give --prefix a full path}${prefix#?} ;; # No shell expands --prefix=~/x.
/*) ;;
*) prefix=$PWD/$prefix ;;
esac
bin=${prefix%/}/bin

[ "$(uname -s)" = Linux ] || fail "vramrun runs only on Linux"
cd -- "$(dirname -- "$(readlink -f -- "$0")")"
[ -f go.mod ] || fail "there is no source tree beside this script" "hint: run the install.sh in a clone of vramrun"

ready=true
check_go || ready=false
check_compiler || ready=false
$ready || exit 1

[ ! -d "$bin/vramrun" ] || fail "$bin/vramrun is a directory"
# Built beside its target, so that a rename replaces it: running copies carry on,
# and nobody starts a half-written file.
if ! (umask 022 && mkdir -p -- "$bin") 2>/dev/null || ! draft=$(mktemp -d "$bin/.vramrun.XXXXXX" 2>/dev/null); then
	fail "cannot write to $bin" "hint: choose another place with --prefix DIR, or run this as root"
fi
trap 'rm -rf -- "$draft"' EXIT
trap 'exit 1' HUP INT TERM

ldflags=
if [ -e .git ] && commit=$(git rev-parse --short HEAD 2>/dev/null); then
	ldflags="-X vramrun/internal/cli.commit=$commit"
fi

overlay=$(guard/limiter/build.sh "$draft") || {
	overlay=
	say "the allocation limiter could not be built, so --enforce alloc will not work; polling still does"
}

# go-nvml wraps every NVML function, deprecated or not, and leaves them unresolved
# until the driver's library is loaded, which works only with lazy binding.
CGO_ENABLED=1 \
	CGO_CFLAGS="${CGO_CFLAGS:--O2 -g} -Wno-deprecated-declarations" \
	CGO_LDFLAGS="${CGO_LDFLAGS:--O2 -g} -Wl,-z,lazy" \
	go build -buildvcs=false -overlay "$overlay" -ldflags "$ldflags" -o "$draft/vramrun" . ||
	fail "the build failed; nothing was installed"

chmod 755 "$draft/vramrun"
"$draft/vramrun" --version >/dev/null || fail "the new binary does not start; nothing was installed"
mv -f -- "$draft/vramrun" "$bin/vramrun"

say "installed $bin/vramrun"
case :$PATH: in
*:"$bin":* | *:"$bin"/:*) ;;
*) say "hint: $bin is not on PATH; run \`export PATH=\"$bin:\$PATH\"\`" ;;
esac
