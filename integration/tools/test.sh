#!/usr/bin/env bash
# The body of make test. It runs the unit tests, with the race detector where a C compiler
# exists, and then the integration tests. gotestsum ends with one list of the failed and
# skipped tests of both. Under CI=true a skip is a failure.
#
# Arguments are packages, such as ./log/... or integration/compat, and flags for go test.
set -eo pipefail
cd "$(dirname "$0")/../.."

has_compiler() {
	local compiler
	read -r compiler _ <<<"$(go env CC)"
	"$compiler" --version >/dev/null 2>&1
}

# run_tests prints go test's JSON events.
run_tests() {
	local arg name names patterns=() flags=() unit=() integration=() status=0
	for arg; do
		# After a flag, only ./ tells a package from that flag's value.
		if [[ -d ${arg%/...} && ($arg == ./* || ($arg != /* && ${#flags[@]} == 0)) ]]; then
			patterns+=("./${arg#./}")
		elif [[ $arg != -* && ${#flags[@]} == 0 ]]; then
			patterns+=("$arg")
		else
			flags+=("$arg")
		fi
	done
	names=$(go list "${patterns[@]:-./...}")
	for name in $names; do
		case $name/ in
		# The simulator runs on one thread, where the race detector has nothing to find.
		*/integration/* | */broker/internal/sim/) integration+=("$name") ;;
		# So do the tests that strike every disk call or byte of a log. They run in the second pass only.
		*/klamm/log/) unit+=("$name") integration+=("$name") ;;
		*) unit+=("$name") ;;
		esac
	done
	[[ $names ]] || return 1 # go list has said that nothing matches

	# The cache cannot see the programs and jars that tests run.
	local go_test=(go test -json -count=1 -timeout=15m) cgo=0 race=()
	if has_compiler; then
		cgo=1 race=(-race)
	fi
	local exhaustive='^Test(EveryOperationSurvives|AFlippedBitIn|AnyFlippedByte)'
	if [[ ${unit[*]} ]]; then
		CGO_ENABLED=$cgo "${go_test[@]}" "${race[@]}" -skip "$exhaustive" "${unit[@]}" "${flags[@]}" || status=1
	fi
	# make long runs these. So does any run that is given flags, such as -run.
	[[ ${flags[*]} ]] || flags=(-skip "$(paste -sd '|' integration/tools/long-tests.txt)")
	if [[ ${integration[*]} ]]; then
		CGO_ENABLED=0 "${go_test[@]}" "${integration[@]}" "${flags[@]}" || status=1
	fi
	return $status
}

if [[ $1 == --events ]]; then
	trap 'exit 130' INT TERM
	shift
	run_tests "$@"
	exit
fi

has_compiler || echo "No C compiler found: tests run without the race detector."
outcomes=$(mktemp)
trap 'rm -f "$outcomes"' EXIT
status=0
.tools/bin/gotestsum --format pkgname-and-test-fails --format-hide-empty-pkg --jsonfile-timing-events "$outcomes" \
	--raw-command -- integration/tools/test.sh --events "$@" || status=$?

# The failures' output can be long, so the names come last. A package's own event names no test.
names=$(sed -nE 's/.*"Action":"(fail|skip)","Package":"([^"]*)","Test":"(.*)","Elapsed".*/\1: \2 \3/p' "$outcomes" | sort)
[[ -z $names ]] || echo "$names"
if [[ $CI == true ]] && grep -q '^skip: ' <<<"$names"; then
	echo "FAIL: under CI=true no test may be skipped"
	status=1
fi
exit $status
