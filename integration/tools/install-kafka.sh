#!/bin/sh
# Usage: install-kafka.sh kafka-3.9|kafka-4|zookeeper-3.9|kafka-X.Y.Z
# Resolves a release with Maven into .tools/<release>/libs and writes Kafka's
# launchers into .tools/<release>/bin. Does nothing when both are up to date.
set -eu
release=${1:?usage: install-kafka.sh kafka-3.9|kafka-4|zookeeper-3.9|kafka-X.Y.Z}
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$here/../../.tools/"
tools=$(cd "$here/../../.tools" && pwd -P)
home=$tools/$release

case $release in
kafka-*.*.*) pom=$here/old-kafka/pom.xml version=-Dkafka.version=${release#kafka-} ;;
*) pom=$here/$release/pom.xml version= ;;
esac

jars_stamp=$(cksum <"$pom")
bin_stamp=$(cat "$0" "$here/launchers.txt" "$here/kafka-run-class.sh" "$here/log4j.properties" | cksum)
current() { [ "$(cat "$home/$1" 2>/dev/null)" = "$2" ]; }
if current libs/.stamp "$jars_stamp" && current bin/.stamp "$bin_stamp"; then
	exit 0
fi

# The lock is a symlink that names its holder, so a killed run's lock can be told from a live one.
lock=$tools/install.lock
until ln -s $$ "$lock" 2>/dev/null; do
	if holder=$(readlink "$lock") && ! kill -0 "$holder" 2>/dev/null; then
		rm -f "$lock"
	else
		[ -w "$tools" ] || { echo "cannot write to $tools" >&2; exit 1; }
		sleep 1
	fi
done
trap 'rm -f "$lock"' EXIT
trap 'exit 130' INT TERM
mkdir -p "$home/bin" "$home/config"

if ! current libs/.stamp "$jars_stamp"; then
	command -v mvn >/dev/null || { echo "$release needs Maven, and mvn is not on PATH" >&2; exit 1; }
	echo "Resolving the jars of $release with Maven"
	rm -rf "$home/libs.new"
	mvn -q -B -f "$pom" ${version:+"$version"} org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
		-DoutputDirectory="$home/libs.new"
	echo "$jars_stamp" >"$home/libs.new/.stamp"
	rm -rf "$home/libs"
	mv "$home/libs.new" "$home/libs"
fi

# Replaces a file by renaming, since a launcher may be running.
put() { cat >"$1.new" && chmod "$2" "$1.new" && mv "$1.new" "$1"; }

put "$home/config/log4j.properties" 644 <"$here/log4j.properties"
put "$home/bin/kafka-run-class.sh" 755 <"$here/kafka-run-class.sh"
grep -v '^#' "$here/launchers.txt" | while read -r name class class4; do
	if [ "$release" = zookeeper-3.9 ]; then continue; fi
	if [ "$release" = kafka-4 ] && [ "$class4" != = ]; then class=$class4; fi
	case $class in
	-) continue ;;
	T.*) class=org.apache.kafka.tools.${class#T.} ;;
	esac
	level=warn
	case $name in
	zookeeper-shell) class="$class -server" ;;
	*-server-start | connect-*) level=info ;;
	esac
	put "$home/bin/$name.sh" 755 <<-END
		#!/bin/sh
		export KAFKA_LOG_LEVEL="\${KAFKA_LOG_LEVEL:-$level}"
		exec "\$(dirname "\$0")/kafka-run-class.sh" $class "\$@"
	END
done
echo "$bin_stamp" >"$home/bin/.stamp"
echo "Installed $release in .tools/$release"
