package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/coordinator/zkserver/zktest"
	"github.com/klamm/klamm/integration/internal/harness"
)

// devSetup is a folder and ports for `klamm dev`, which may run in them many times.
type devSetup struct {
	t                   *testing.T
	dir                 string
	port, zooKeeperPort int
}

func newDev(t *testing.T) devSetup {
	t.Helper()
	zktest.Install(t)
	return devSetup{t, filepath.Join(harness.Dir(t), "my clüster"), zktest.FreePorts(t, 3), harness.FreePort(t)}
}

func (d devSetup) command(args ...string) *exec.Cmd {
	cmd := klamm(d.t, append([]string{"dev", "--dir", d.dir, "--port", strconv.Itoa(d.port), "--zookeeper-port", strconv.Itoa(d.zooKeeperPort)}, args...)...)
	cmd.Dir = harness.Root(d.t) // where it finds .tools
	return cmd
}

var pidColumn = regexp.MustCompile(`(?m)^  (?:ZooKeeper|broker \d+) .* pid (\d+) `)

// start waits until the cluster is ready, and returns the pids that it printed:
// ZooKeeper's, then the brokers'.
func (d devSetup) start(cmd *exec.Cmd) (p *harness.Process, pids []int) {
	d.t.Helper()
	p = harness.Spawn(d.t, cmd)
	waitFor(d.t, p, p.Stdout, "The cluster is ready")
	for _, match := range pidColumn.FindAllStringSubmatch(p.Stdout(), -1) {
		pid, _ := strconv.Atoi(match[1])
		if !alive(pid) {
			d.t.Errorf("pid %d is not running", pid)
		}
		pids = append(pids, pid)
	}
	return p, pids
}

func (d devSetup) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.MetadataMinAge(50*time.Millisecond), kgo.SeedBrokers(loopback(d.port), loopback(d.port+1), loopback(d.port+2)))...)
	harness.Check(d.t, err)
	return client
}

func (d devSetup) produce(value string) {
	d.t.Helper()
	client := d.client(kgo.AllowAutoTopicCreation(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	harness.Check(d.t, client.ProduceSync(harness.Context(d.t), &kgo.Record{Topic: "demo", Value: []byte(value)}).FirstErr())
}

// assertHolds reads the topic from its start and compares it with want, in any order.
func (d devSetup) assertHolds(want ...string) {
	d.t.Helper()
	client := d.client(kgo.ConsumeTopics("demo"))
	defer client.Close()
	var got []string
	for ctx := harness.Context(d.t); len(got) < len(want) && ctx.Err() == nil; {
		got = append(got, harness.Values(client.PollFetches(ctx).Records())...)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		d.t.Errorf("the topic holds %q, want %q", got, want)
	}
}

// alive is false for a zombie whose threads have all ended: in a container there
// may be nobody to reap an orphan.
func alive(pid int) bool {
	if status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)); err == nil {
		return !strings.Contains(string(status), "State:\tZ") || !strings.Contains(string(status), "Threads:\t1\n")
	}
	return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
}

func assertGone(t *testing.T, pids []int) {
	t.Helper()
	for _, pid := range pids {
		if alive(pid) {
			t.Errorf("pid %d is still running", pid)
		}
	}
}

func TestDevKeepsRecordsThroughFailoverAndRestarts(t *testing.T) {
	d := newDev(t)
	cmd := d.command()
	cmd.Env = append(cmd.Env, "KAFKA_BROKER_ID=9", "KAFKA_ZOOKEEPER_CONNECT="+loopback(harness.FreePort(t)))
	p, pids := d.start(cmd)
	if len(pids) != 4 {
		t.Fatalf("want ZooKeeper and three brokers:\n%s", p.Stdout())
	}
	assertContains(t, p.Stdout(), loopback(d.zooKeeperPort), loopback(d.port), loopback(d.port+2))
	d.produce("first")

	assertFails(t, d.command(), fmt.Sprintf("in use by another klamm dev (pid %d)", p.Pid()))

	harness.Check(t, syscall.Kill(pids[1], syscall.SIGKILL))
	waitFor(t, p, p.Stdout, fmt.Sprintf("Broker 1 (pid %d) was killed by SIGKILL", pids[1]))
	d.produce("with a broker down")
	settings := filepath.Join(d.dir, "broker-1", "server.properties")
	assertContains(t, p.Stdout(), " broker '"+settings+"'")
	revived := harness.Spawn(t, klamm(t, "broker", settings))
	waitFor(t, revived, revived.Stderr, `"broker started"`)
	stopWith(t, revived, syscall.SIGTERM)

	stopWith(t, p, syscall.SIGINT)
	assertGone(t, pids)

	p, pids = d.start(d.command())
	d.produce("after Ctrl-C")
	// Only dev itself gets the signal. Its children are in process groups of their own.
	harness.Check(t, syscall.Kill(p.Pid(), syscall.SIGKILL))
	<-p.Done()

	// A restart straight away must cope with children that are still dying.
	orphans := pids
	p, pids = d.start(d.command())
	assertGone(t, orphans)
	d.assertHolds("first", "with a broker down", "after Ctrl-C")
	stopWith(t, p, syscall.SIGTERM)
	assertGone(t, pids)
}

// readmeCommands are those of the README's first screen that follow make run.
func readmeCommands(t *testing.T) string {
	readme, err := os.ReadFile(filepath.Join(harness.Root(t), "README.md"))
	harness.Check(t, err)
	_, block, _ := strings.Cut(string(readme), "In another terminal:\n\n```sh\n")
	block, _, _ = strings.Cut(block, "```")
	return strings.ReplaceAll(block, "bin/klamm", `"$0"`)
}

func TestDevsAndTheReadmesCommandsWorkOnOneBroker(t *testing.T) {
	d := newDev(t)
	p, pids := d.start(d.command("--brokers", "1", "--override", "offsets.topic.replication.factor=3", "--override", "klamm.log.level=error"))
	assertContains(t, p.Stdout(), "offsets.topic.replication.factor is lowered from 3 to 1")
	suggested := strings.Join(regexp.MustCompile(`(?m)^  .* -b .*$`).FindAllString(p.Stdout(), -1), "\n")
	run := func(script string) string {
		shell := exec.Command("sh", "-ec", script, harness.Binary(t))
		shell.Env = append(os.Environ(), "KLAMM_BOOTSTRAP_SERVER="+loopback(d.port), "KLAMM_ZOOKEEPER="+loopback(d.zooKeeperPort))
		return harness.Run(t, shell)
	}
	assertContains(t, run(readmeCommands(t)), "\nhello\n", "next offset 1", "Healthy.")
	assertContains(t, run(suggested), "Topic demo exists already.\nhello\nCluster ", "Healthy.")
	stopWith(t, p, syscall.SIGINT)
	assertGone(t, pids)

	p, pids = d.start(d.command())
	if len(pids) != 2 {
		t.Fatalf("the folder did not keep its one broker:\n%s", p.Stdout())
	}
	harness.Check(t, syscall.Kill(pids[0], syscall.SIGKILL))
	if p.Exit() == nil {
		t.Error("dev exited 0 when ZooKeeper died")
	}
	assertContains(t, p.Stderr(), fmt.Sprintf("ZooKeeper (pid %d) was killed by SIGKILL", pids[0]))
	assertGone(t, pids)
}

func TestDevSaysWhyABrokerCannotStart(t *testing.T) {
	d := newDev(t)
	data := filepath.Join(d.dir, "broker-2", "data")
	harness.Check(t, os.MkdirAll(data, 0o755))
	harness.Check(t, os.WriteFile(filepath.Join(data, "meta.properties"), []byte("version=0\nbroker.id=2\ncluster.id=anotherCluster\n"), 0o644))
	assertFails(t, d.command("--brokers", "2"), "broker 2 exited with status 1 while starting", "anotherCluster", "broker.log")
}

func TestDevRefusesBeforeStartingAnything(t *testing.T) {
	d := newDev(t)
	assertFails(t, d.command("--brokers", "0"), "--brokers is 0; it must be from 1 to")
	assertFails(t, d.command("--zookeeper-port", strconv.Itoa(d.port+2)), "but the brokers take")
	assertFails(t, d.command("--override", "num.partitions=many"), `--override: num.partitions is "many"`)
	assertFails(t, d.command("--override", "log.dirs=elsewhere"), "sets log.dirs itself; use --dir")

	occupy(t, d.port+1)
	occupy(t, d.zooKeeperPort)
	assertFails(t, d.command(),
		fmt.Sprintf("port %d, for broker 2, is in use", d.port+1), "--port",
		fmt.Sprintf("port %d, for ZooKeeper, is in use", d.zooKeeperPort), "--zookeeper-port")
	if _, err := os.Stat(filepath.Join(d.dir, "zookeeper")); err == nil {
		t.Error("ZooKeeper was started")
	}
}

func TestDevWithoutZooKeeperPrintsTheInstallCommand(t *testing.T) {
	d := newDev(t)
	cmd := d.command()
	cmd.Dir = harness.Dir(t)
	// No other place can be hidden on a machine that has the system's package.
	cmd.Env = append(cmd.Env, "ZOOKEEPER_HOME="+cmd.Dir)
	stderr := assertFails(t, cmd, "no ZooKeeper found", cmd.Dir)
	if !regexp.MustCompile(`\n  (sudo apt-get|brew) install zookeeper\n`).MatchString(stderr) {
		t.Errorf("no install command in:\n%s", stderr)
	}
}
