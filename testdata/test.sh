#!/bin/sh
# Runs every test that needs no GPU. Arguments go to go test: testdata/test.sh -v -run Ledger
set -eu
CDPATH='' cd -- "$(dirname -- "$0")/.."

ready=true
missing() {
	printf 'test.sh: %s\n' "$1 is missing" "hint: $2" >&2
	ready=false
}

command -v go >/dev/null || missing Go "get it from https://go.dev/dl/ and put its bin directory on PATH"
compiler=${CC:-cc}
command -v "${compiler%% *}" >/dev/null ||
	missing "a C compiler" "run \`apt install build-essential\` (Debian, Ubuntu) or \`dnf install gcc\` (Fedora, RHEL)"
$ready || exit 1

. packaging/cgo.sh
testdata/slurm.sh check || true # go test shows why it skips only with -v
[ -n "${NVIDIA_FILES:-}" ] || printf 'test.sh: %s\n' "the tests with NVIDIA's own programs and libraries will be skipped" \
	"hint: run \`testdata/nvidia.sh DIR\`, and set NVIDIA_FILES to that directory's full path" >&2
[ -n "${PYTORCH_BIN:-}" ] || command -v torchrun >/dev/null || printf 'test.sh: %s\n' "PyTorch is absent, so the tests with it will be skipped" \
	"hint: put torchrun on PATH, or set PYTORCH_BIN to its directory; a CPU build will do" >&2
# Scenario tests spend most of their time waiting, so more run at once than there are cores.
parallel=$(($(nproc) + 2)) status=0
# The race detector would make these ten times as slow: the admission rule starts no goroutine, and
# a sweep script starts vramrun three times for each step. The batch-script scenarios still run under it.
scripts='ToWhatBashWould|RunsWhatBashWould|TestScripts/^script-'
go test -count=1 ./select/internal/rule "$@" || status=$?
go test -count=1 -parallel "$parallel" -run "$scripts" ./internal/scenario "$@" || status=$?
# shellcheck disable=SC2046 # One argument for each package.
go test -race -count=1 -parallel "$parallel" -timeout 40m -skip "$scripts" $(go list ./... | grep -v /select/internal/rule) "$@" || status=$?
exit "$status"
