package commands

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	exitFailure = 1
	exitTrouble = 3
)

// operator runs commands against one cluster. The variables keep every one of them off the default addresses.
type operator struct {
	*harness.Cluster
	t *testing.T
}

func (o operator) in(t *testing.T) operator { return operator{o.Cluster, t} }

func (o operator) command(input string, args ...string) *exec.Cmd {
	cmd := exec.Command(harness.Binary(o.t), args...)
	cmd.Env = append(os.Environ(), "KLAMM_BOOTSTRAP_SERVER="+o.Bootstrap(), "KLAMM_ZOOKEEPER="+o.ZooKeeper.Connect(), "KLAMM_COMMAND_CONFIG=", "KLAMM_PROFILE=")
	cmd.Stdin = strings.NewReader(input)
	return cmd
}

func (o operator) spawn(args ...string) *harness.Process {
	return harness.Spawn(o.t, o.command("", args...))
}

func (o operator) run(args ...string) string {
	o.t.Helper()
	return o.pipe("", args...)
}

func (o operator) pipe(input string, args ...string) string {
	o.t.Helper()
	return harness.Run(o.t, o.command(input, args...))
}

func exitStatus(p *harness.Process) int {
	if exit, failed := errors.AsType[*exec.ExitError](p.Exit()); failed {
		return exit.ExitCode()
	}
	return 0
}

// exits wants that status, and returns all that was printed.
func (o operator) exits(want int, input string, args ...string) string {
	o.t.Helper()
	p := harness.Spawn(o.t, o.command(input, args...))
	if got := exitStatus(p); got != want {
		o.t.Fatalf("klamm %v exited with %d, not %d:\n%s%s", args, got, want, p.Stdout(), p.Stderr())
	}
	return p.Stdout() + p.Stderr()
}

func (o operator) refuses(reason string, args ...string) {
	o.t.Helper()
	says(o.t, o.exits(exitFailure, "", args...), reason)
}

var spaces = regexp.MustCompile(` +`)

// says ignores the widths of columns.
func says(t *testing.T, output string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(spaces.ReplaceAllString(output, " "), part) {
			t.Errorf("missing %q in:\n%s", part, output)
		}
	}
}

func awaitOutput(t *testing.T, p *harness.Process, part string) {
	t.Helper()
	harness.Eventually(t, "the output "+part, func() error {
		ended := false
		select {
		case <-p.Done():
			ended = true
		default:
		}
		output := p.Stdout() + p.Stderr()
		if strings.Contains(output, part) {
			return nil
		} else if ended {
			t.Fatalf("it %s without printing %q:\n%s", p.ExitDescription(), part, output)
		}
		return fmt.Errorf("so far: %s", output)
	})
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func numbered(count int) string { return strings.Join(harness.Numbered("v", count), "\n") + "\n" }

// clusters starts clusters that share one ZooKeeper, which costs more than many klamm brokers.
type clusters struct{ zooKeeper *harness.ZooKeeper }

func newClusters(t *testing.T) clusters {
	return clusters{harness.Start(t, harness.Options{}).ZooKeeper}
}

var notInNames = regexp.MustCompile(`\W+`)

func (c clusters) start(t *testing.T, options harness.Options) operator {
	options.ZooKeeper = c.zooKeeper.Under("/" + notInNames.ReplaceAllString(t.Name(), "-"))
	return operator{harness.Start(t, options), t}
}

// each runs the scenes in parallel, in a fixed order.
func each[T any](t *testing.T, scenes map[string]func(*testing.T, T), with T) {
	for _, name := range slices.Sorted(maps.Keys(scenes)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenes[name](t, with)
		})
	}
}

func klamms(n int) harness.Options {
	return harness.Options{Brokers: harness.Brokers(n, harness.Klamm)}
}
