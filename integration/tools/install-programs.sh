#!/bin/sh
# Usage: install-programs.sh PROGRAM...
# Installs those of java, javac, mvn, kcat, strace, pip, npm and chromium that are missing,
# with apt or Homebrew. Fails, naming them, if some are still missing afterwards.
# "kerberos" stands for MIT's KDC and tools, with the plug-in that kcat needs.
# "apt-lists" stands for apt's package lists, where there is an apt.
set -u

# macOS ships java and javac stubs that only print an error, so run them.
present() {
	case $1 in
	java | javac) "${JAVA_HOME:+$JAVA_HOME/bin/}$1" -version >/dev/null 2>&1 ;;
	pip) python3 -m pip --version >/dev/null 2>&1 ;;
	kerberos) ls /usr/sbin/krb5kdc /usr/sbin/kadmin.local /usr/bin/kinit /usr/lib/*/sasl2/libgssapiv2.so* >/dev/null 2>&1 ;;
	apt-lists) ! command -v apt-get >/dev/null || ls /var/lib/apt/lists/*_Packages* >/dev/null 2>&1 ;;
	*) command -v "$1" >/dev/null ;;
	esac
}

missing() {
	for program in "$@"; do
		present "$program" || printf '%s ' "$program"
	done
}

with_apt() {
	sudo=
	if [ "$(id -u)" != 0 ]; then
		command -v sudo >/dev/null || return
		# Ask for a password only when someone can type it.
		if [ -t 0 ]; then sudo=sudo; else sudo="sudo -n"; fi
	fi
	$sudo apt-get update -qq
	for program in "$@"; do
		case $program in
		java | javac)
			# Kafka 4's tools need Java 17 or later, which is not every release's default.
			package=default-jdk-headless
			if apt-cache show openjdk-17-jdk-headless >/dev/null 2>&1; then package=openjdk-17-jdk-headless; fi
			;;
		mvn) package=maven ;;
		pip) package=python3-pip ;;
		kerberos) package="krb5-kdc krb5-admin-server krb5-user libsasl2-modules-gssapi-mit" ;;
		apt-lists) continue ;;
		*) package=$program ;;
		esac
		# shellcheck disable=SC2086 # there may be several
		$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $package >/dev/null
	done
}

with_brew() {
	for program in "$@"; do
		case $program in
		java | javac) brew install openjdk && brew link --force openjdk ;;
		mvn) brew install maven ;;
		pip) brew install python ;;
		npm) brew install node ;;
		chromium | kerberos) ;; # only apt's is known to work
		strace) [ "$(uname)" != Linux ] || brew install strace ;;
		*) brew install "$program" ;;
		esac
	done
}

wanted=$(missing "$@")
[ -n "$wanted" ] || exit 0
echo "Installing: $wanted"
# shellcheck disable=SC2086 # a list of words
if command -v apt-get >/dev/null; then
	with_apt $wanted
elif command -v brew >/dev/null; then
	with_brew $wanted
fi
wanted=$(missing "$@")
if [ -n "$wanted" ]; then
	echo "Could not install: $wanted(use your system's package manager)" >&2
	exit 1
fi
