#!/bin/sh
# Puts the pinned gotestsum at .tools/bin/gotestsum.
set -eu
version=1.13.0
root=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$root/.tools/bin"
tools=$(cd "$root/.tools" && pwd -P)

stamp=$tools/bin/.gotestsum-$version
if [ -x "$tools/bin/gotestsum" ] && [ -e "$stamp" ]; then
	exit 0
fi
echo "Installing gotestsum $version"
work=$(mktemp -d "$tools/gotestsum.XXXXXX")
trap 'rm -rf "$work"' EXIT
GOBIN=$work go install "gotest.tools/gotestsum@v$version"
mv "$work/gotestsum" "$tools/bin/gotestsum"
touch "$stamp"
