#!/bin/sh
# Runs each fuzz target whose name matches $2 for the time $1, one after another.
set -eu
grep -rE --include='*_test.go' -o "^func Fuzz\w+" broker cmd consumergroup coordinator log | sort |
	while IFS=: read -r file declaration; do
		target=${declaration#func }
		echo "$target" | grep -qE "$2" || continue
		echo "== $target"
		go test "./$(dirname "$file")" -run '^$' -fuzz "^$target\$" -fuzztime "$1" -fuzzminimizetime 5s
	done
