#!/bin/sh
# Puts the pinned golangci-lint at .tools/bin/golangci-lint.
set -eu
version=2.12.2
root=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$root/.tools/bin"
tools=$(cd "$root/.tools" && pwd -P)

stamp=$tools/bin/.golangci-lint-$version
if [ -x "$tools/bin/golangci-lint" ] && [ -e "$stamp" ]; then
	exit 0
fi
echo "Installing golangci-lint $version"
work=$(mktemp -d "$tools/lint.XXXXXX")
trap 'rm -rf "$work"' EXIT
# conda-forge's build arrives in seconds; compiling takes minutes.
if ! command -v micromamba >/dev/null || ! micromamba create -q -y -p "$work/env" -c conda-forge "golangci-lint=$version"; then
	GOBIN=$work/env/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
fi
cp "$work/env/bin/golangci-lint" "$work/golangci-lint"
mv "$work/golangci-lint" "$tools/bin/golangci-lint"
touch "$stamp"
