#!/bin/sh
# Usage: dist.sh FOLDER OS/ARCH...
# Writes an archive for each platform into FOLDER, and their checksums into SHA256SUMS.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
out=$(cd "$1" && pwd)
shift
cd "$here/../../.."
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
rm -f "$out"/klamm_*.tar.gz "$out/SHA256SUMS"
umask 022

# A static binary holds its libraries, so it carries their licences.
licences() {
	{
		go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/klamm | sort -u
		echo "Go $(go env GOROOT)"
	} | while read -r module folder; do
		for file in "$folder"/LICEN[CS]E* "$folder"/COPYING* "$folder"/NOTICE*; do
			[ ! -f "$file" ] || { printf '\n==== %s ====\n\n' "$module" && cat "$file"; }
		done
	done
}

for platform in "$@"; do
	export CGO_ENABLED=0 GOOS="${platform%/*}" GOARCH="${platform#*/}"
	go build -trimpath -buildvcs=auto -ldflags=-w -o "$staging/klamm" ./cmd/klamm
	# Go derives the version from the tag or the commit, and `klamm version` prints the same.
	version=$(go version -m "$staging/klamm" | awk '$1 == "mod" { gsub(/[()]/, "", $3); print $3 }')
	name=klamm_${version}_${GOOS}_$GOARCH
	mkdir -p "$staging/$name/config"
	mv "$staging/klamm" "$staging/$name"
	cp -R LICENSE README.md docs "$staging/$name"
	cp "$here/server.properties" "$here/server.yaml" "$here/klamm.service" "$staging/$name/config"
	cp -R "$here/monitoring" "$staging/$name"
	licences >"$staging/$name/THIRD_PARTY_LICENSES"
	COPYFILE_DISABLE=1 tar -C "$staging" --owner=0 --group=0 --numeric-owner -czf "$out/$name.tar.gz" "$name"
	echo "$out/$name.tar.gz"
done

cd "$out"
if command -v sha256sum >/dev/null; then sum=sha256sum; else sum="shasum -a 256"; fi
$sum klamm_*.tar.gz >SHA256SUMS
