package swap

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// step names a command of the runbook by how it begins.
type step string

const (
	backUp        step = "klamm zk backup"
	preflight     step = "klamm preflight"
	awaitHealth   step = "until klamm status"
	stopBroker    step = "kill "
	startKlamm    step = "klamm broker"
	endMigration  step = "klamm migration end"
	featuresOff   step = "klamm features off"
	readOffsets   step = "klamm group list"
	commitOffsets step = "kafka-consumer-groups.sh"
	startKafka    step = "kafka-server-start.sh"
	takeInventory step = "klamm inventory"
	restore       step = "klamm zk restore"
)

var (
	steps      = []step{backUp, preflight, awaitHealth, stopBroker, startKlamm, endMigration, featuresOff, readOffsets, commitOffsets, startKafka, takeInventory, restore}
	shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")
)

func runbookCommands(t *testing.T) (commands []string) {
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "migrating.md"))
	harness.Check(t, err)
	for _, block := range shellBlock.FindAllStringSubmatch(string(page), -1) {
		for line := range strings.Lines(strings.TrimSpace(block[1])) {
			commands = append(commands, strings.TrimSpace(line))
		}
	}
	slices.Sort(commands)
	return slices.Compact(commands)
}

func (s step) begins(command string) bool { return strings.HasPrefix(command, string(s)) }

func TestEveryCommandOfTheRunbookIsAStep(t *testing.T) {
	commands := runbookCommands(t)
	for _, command := range commands {
		if !slices.ContainsFunc(steps, func(s step) bool { return s.begins(command) }) {
			t.Errorf("no test runs %q", command)
		}
	}
	if len(commands) != len(steps) {
		t.Errorf("the runbook has %d different commands for %d steps: %q", len(commands), len(steps), commands)
	}
}

// operator follows the runbook, in the folder of each broker.
type operator struct {
	*harness.Cluster
	t        *testing.T
	commands []string
	path     string
}

func newOperator(t *testing.T, c *harness.Cluster) *operator {
	bin := filepath.Join(c.Dir, "bin")
	harness.Check(t, os.Mkdir(bin, 0o755))
	harness.Check(t, os.Symlink(harness.Binary(t), filepath.Join(bin, "klamm")))
	properties, err := os.ReadFile(c.ClientFile(harness.Admin))
	harness.Check(t, err)
	for _, b := range c.Brokers {
		harness.Check(t, os.WriteFile(filepath.Join(home(b), "admin.properties"), properties, 0o600))
	}
	start := "#!/bin/sh\nexec '" + c.JavaRelease.Launcher(t, "kafka-server-start") + "' \"$@\"\n"
	harness.Check(t, os.WriteFile(filepath.Join(bin, "kafka-server-start.sh"), []byte(start), 0o755))
	tools := filepath.Dir(harness.Kafka39.Launcher(t, "kafka-consumer-groups"))
	return &operator{Cluster: c, t: t, commands: runbookCommands(t), path: "PATH=" + bin + ":" + tools + ":" + os.Getenv("PATH")}
}

func home(b *harness.Broker) string { return filepath.Dir(b.LogPath()) }

func (o *operator) text(s step) string {
	o.t.Helper()
	i := slices.IndexFunc(o.commands, s.begins)
	if i < 0 {
		o.t.Fatalf("the runbook has no command that begins with %q", s)
	}
	return o.commands[i]
}

func (o *operator) command(s step, at *harness.Broker, variables ...string) *exec.Cmd {
	cmd := exec.Command("sh", "-c", o.text(s))
	cmd.Dir = home(at)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "KAFKA_") }),
		o.path, "KLAMM_BOOTSTRAP_SERVER="+o.Bootstrap(), "KLAMM_ZOOKEEPER="+o.ZooKeeper.Connect())
	cmd.Env = slices.Concat(cmd.Env, o.Env(), variables)
	return cmd
}

// do runs a step, which must succeed, and returns what it printed.
func (o *operator) do(s step, at *harness.Broker, variables ...string) string {
	o.t.Helper()
	return harness.Run(o.t, o.command(s, at, variables...))
}

// launch starts a broker with the runbook's command in place of the harness's.
func (o *operator) launch(b *harness.Broker, kind harness.Kind) {
	o.t.Helper()
	start := map[harness.Kind]step{harness.Klamm: startKlamm, harness.Java: startKafka}[kind]
	b.Kind, b.Env, b.Wrapper = kind, append(o.Env(), o.path), []string{"sh", "-c", "exec " + o.text(start)}
	b.Launch()
}
