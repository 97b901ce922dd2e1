#!/bin/sh
# Puts the consumers that the group tests run, Burrow and Prometheus in .tools/clients.
# Each is tried whatever became of the others; the script fails if any is missing.
set -u
here=$(cd "$(dirname "$0")" && pwd)
clients=$here/../../.tools/clients
mkdir -p "$clients"
status=0

# provide NAME VERSION runs fetch_NAME into a new folder, unless that version is in place.
provide() {
	[ "$(cat "$clients/$1/.version" 2>/dev/null)" != "$2" ] || return 0
	echo "Installing: $1 ($2)"
	staging=$(mktemp -d "$clients/.$1.XXXXXX") || exit 1
	chmod 755 "$staging"
	if (cd "$staging" && "fetch_$1" "$2") >/dev/null; then
		echo "$2" >"$staging/.version"
		rm -rf "${clients:?}/$1"
		mv "$staging" "$clients/$1"
	else
		echo "Could not install $1" >&2
		rm -rf "$staging"
		status=1
	fi
}

fetch_python() {
	# shellcheck disable=SC2086 # a list of words
	python3 -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --only-binary :all: --no-deps --target . $1
}

fetch_node() {
	npm install --silent --no-audit --no-fund --no-package-lock --ignore-scripts --prefix . "$1"
}

# sarama has a module of its own, which keeps it out of klamm's.
fetch_sarama() {
	out=$PWD
	cd "$here/testdata/sarama" && go build -o "$out/member" .
}

fetch_classic() {
	mvn -q -B -f "$here/testdata/kafka-0.10/pom.xml" org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DoutputDirectory="$PWD"
}

# Unpacked, not installed: the package would start a service with its own settings.
fetch_burrow() {
	apt-get download -qq burrow 2>/dev/null && dpkg-deb -x burrow_*.deb . && rm burrow_*.deb
}

# Likewise, and only two programs of the package.
fetch_prometheus() {
	apt-get download -qq prometheus 2>/dev/null && dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x ./usr/bin/prometheus ./usr/bin/promtool && rm prometheus_*.deb
}

provide python "confluent-kafka==2.16.2 kafka-python==3.0.13 typing-extensions==4.15.0"
provide node kafkajs@2.2.4
provide sarama "$(cat "$here"/testdata/sarama/* | cksum)"
provide classic "$(cksum <"$here/testdata/kafka-0.10/pom.xml")"
provide burrow "Debian's package"
provide prometheus "Debian's package"
exit $status
