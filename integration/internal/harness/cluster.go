package harness

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/integration/internal/netfault"
)

// Options describes a cluster.
type Options struct {
	// Brokers get the ids 1, 2, 3 and so on. With none, only ZooKeeper starts.
	Brokers []Kind
	// KRaft starts no ZooKeeper, for a cluster of that Kind alone. Brokers of that Kind imply it.
	KRaft bool
	// ZooKeepers is the size of the ensemble; zero means one.
	ZooKeepers int
	// ZooKeeperSettings are more lines for each zoo.cfg, and ZooKeeperFlags more arguments for each JVM.
	ZooKeeperSettings, ZooKeeperFlags []string
	// JavaRelease is that of the Java brokers. Empty means Kafka39.
	JavaRelease Release
	// KafkasZooKeeper runs the one that JavaRelease ships, not a release that is safe in an ensemble.
	KafkasZooKeeper bool
	// ZooKeeper, if set, is used instead of starting one: see ZooKeeper.Under.
	ZooKeeper *ZooKeeper
	// Settings go into every broker's file, over the harness's own.
	Settings map[string]string
	// Env is added to every broker's environment.
	Env []string
	// Proxied puts a proxy on every link to a broker or to ZooKeeper: see Cluster.Network.
	Proxied bool
	// Stock leaves out the settings and JVM flags that make tests quick.
	Stock bool
	// Race runs klamm brokers that are built with the race detector. A report fails the test.
	Race bool
	// Binary, if set, is the absolute path of the program that klamm brokers run.
	Binary string
	// Security, if set, secures the brokers' listener.
	Security *Security
}

// Brokers is n brokers of one kind, for Options.
func Brokers(n int, kind Kind) []Kind { return slices.Repeat([]Kind{kind}, n) }

// quickSettings change how long things take, never what is promised.
var quickSettings = map[string]string{
	"offsets.topic.num.partitions":         "3",
	"transaction.state.log.num.partitions": "3",
	"group.initial.rebalance.delay.ms":     "0",
	"log.cleaner.dedupe.buffer.size":       "16777216",
}

// Cluster is ZooKeeper and the brokers that use it.
type Cluster struct {
	Dir       string
	ZooKeeper *ZooKeeper
	Brokers   []*Broker
	// JavaRelease is the one in which Java brokers start from now on.
	JavaRelease Release
	// Network cuts and slows the links of a proxied cluster, and is nil otherwise.
	Network *netfault.Network
	// Authority issues the certificates of a cluster with Security, and is nil otherwise.
	Authority *Authority

	t       T
	options Options
	// kraftController is the address of a KRaft cluster's controller.
	kraftController string
}

// Start starts a cluster and returns once every broker knows of all the others.
func Start(t T, options Options) *Cluster {
	t.Helper()
	options.JavaRelease = cmp.Or(options.JavaRelease, Release(os.Getenv("HARNESS_JAVA")), Kafka39)
	c := &Cluster{t: t, options: options, Dir: Dir(t), JavaRelease: options.JavaRelease}
	if options.Security != nil {
		c.Authority = NewAuthority(t, c.Dir)
	}
	if options.Proxied {
		c.Network = netfault.New()
		t.Cleanup(c.Network.Close)
	}
	if c.ZooKeeper = options.ZooKeeper; c.ZooKeeper == nil && !options.usesKRaft() {
		c.ZooKeeper = startZooKeeper(t, c.Dir, options)
	}
	for _, kind := range options.Brokers {
		c.Add(kind)
	}
	for _, b := range c.Brokers {
		if b.Kind == Klamm && options.JavaRelease != Kafka39 && slices.Contains(options.Brokers, Java) { // it would found a cluster of 3.9
			b.Settings["inter.broker.protocol.version"] = options.JavaRelease.Protocol(t).String()
		}
		b.Launch()
	}
	for _, b := range c.Brokers {
		b.WaitStarted()
	}
	c.WaitForBrokers()
	return c
}

// Add prepares a broker with the next id, without starting it.
func (c *Cluster) Add(kind Kind) *Broker {
	c.t.Helper()
	b := newBroker(c, int32(len(c.Brokers)+1), kind)
	c.Brokers = append(c.Brokers, b)
	return b
}

// kafkasDefaults are set where klamm's differ, so that both kinds of broker behave alike.
var kafkasDefaults = map[string]string{"default.replication.factor": "1", "min.insync.replicas": "1"}

// sharedSettings are the settings that all brokers have in common.
func (c *Cluster) sharedSettings() map[string]string {
	replicas := max(1, min(3, len(c.options.Brokers)))
	settings := map[string]string{
		"offsets.topic.replication.factor":         strconv.Itoa(replicas),
		"transaction.state.log.replication.factor": strconv.Itoa(replicas),
		"transaction.state.log.min.isr":            strconv.Itoa(min(2, replicas)),
	}
	if !c.options.Stock {
		maps.Copy(settings, quickSettings)
		maps.Copy(settings, kafkasDefaults)
	}
	maps.Copy(settings, c.options.Settings)
	return settings
}

// Env is what Options adds to the brokers' environment. Tools and clients may need it too.
func (c *Cluster) Env() []string { return slices.Clone(c.options.Env) }

// Broker returns the broker with that id.
func (c *Cluster) Broker(id int32) *Broker {
	c.t.Helper()
	if id < 1 || int(id) > len(c.Brokers) {
		c.t.Fatalf("the cluster has no broker %d", id)
	}
	return c.Brokers[id-1]
}

// Running returns the brokers whose process is up and not frozen.
func (c *Cluster) Running() []*Broker {
	return slices.DeleteFunc(slices.Clone(c.Brokers), func(b *Broker) bool { return !b.Running() || b.frozen })
}

// Others returns every broker but those given.
func (c *Cluster) Others(but ...*Broker) []*Broker {
	return slices.DeleteFunc(slices.Clone(c.Brokers), func(b *Broker) bool { return slices.Contains(but, b) })
}

// Bootstrap lists every broker's address, for --bootstrap-server.
func (c *Cluster) Bootstrap() string {
	var addrs []string
	for _, b := range c.Brokers {
		addrs = append(addrs, b.Addr())
	}
	return strings.Join(addrs, ",")
}

// Controller waits until ZooKeeper names a running broker as controller.
func (c *Cluster) Controller() *Broker {
	c.t.Helper()
	return c.waitForRole("a running broker is controller", c.ZooKeeper.ControllerID)
}

// Leader waits until ZooKeeper names a running broker as the partition's leader.
func (c *Cluster) Leader(topic string, partition int32) *Broker {
	c.t.Helper()
	return c.waitForRole(fmt.Sprintf("a running broker leads %s-%d", topic, partition), func() (int32, error) {
		state, err := c.ZooKeeper.PartitionState(topic, partition)
		return state.Leader, err
	})
}

func (c *Cluster) waitForRole(what string, holder func() (int32, error)) (found *Broker) {
	c.t.Helper()
	Eventually(c.t, what, func() error {
		id, err := holder()
		if err != nil {
			return err
		}
		for _, found = range c.Running() {
			if found.ID == id {
				return nil
			}
		}
		return fmt.Errorf("ZooKeeper names broker %d", id)
	})
	return found
}

// WaitForISR waits until ZooKeeper lists exactly these brokers as in sync.
func (c *Cluster) WaitForISR(topic string, partition int32, brokers ...*Broker) {
	c.t.Helper()
	want := IDs(brokers)
	Eventually(c.t, fmt.Sprintf("the ISR of %s-%d is %v", topic, partition, want), func() error {
		state, err := c.ZooKeeper.PartitionState(topic, partition)
		if err == nil && !slices.Equal(slices.Sorted(slices.Values(state.ISR)), want) {
			return fmt.Errorf("its state is %+v", state)
		}
		return err
	})
}

// IDs returns the brokers' ids, sorted.
func IDs(brokers []*Broker) []int32 {
	ids := make([]int32, len(brokers))
	for i, b := range brokers {
		ids[i] = b.ID
	}
	slices.Sort(ids)
	return ids
}

// Command prepares a Kafka tool with --bootstrap-server filled in.
func (c *Cluster) Command(release Release, tool string, args ...string) *exec.Cmd {
	c.t.Helper()
	return release.Command(c.t, tool, append([]string{"--bootstrap-server", c.Bootstrap()}, args...)...)
}

// Tool runs a Kafka tool against the cluster. It must succeed; the result is its standard output.
func (c *Cluster) Tool(release Release, tool string, args ...string) string {
	c.t.Helper()
	return Run(c.t, c.Command(release, tool, args...))
}

// Klamm runs one of klamm's commands against the cluster, and returns all it printed and its exit status.
func (c *Cluster) Klamm(args ...string) (string, int) {
	c.t.Helper()
	cmd := exec.Command(Binary(c.t), args...)
	cmd.Env = []string{"KLAMM_BOOTSTRAP_SERVER=" + c.Bootstrap(), "KLAMM_ZOOKEEPER=" + c.ZooKeeper.Connect()}
	p := Spawn(c.t, cmd)
	status := 0
	if exit, failed := errors.AsType[*exec.ExitError](p.Exit()); failed {
		status = exit.ExitCode()
	}
	return p.Stdout() + p.Stderr(), status
}

// WaitVerified returns once klamm verify finds every replica of the topics, or of all, sound and alike.
func (c *Cluster) WaitVerified(topics ...string) {
	c.t.Helper()
	Eventually(c.t, "klamm verify finds nothing", func() error {
		if output, status := c.Klamm(append([]string{"verify"}, topics...)...); status != 0 {
			return errors.New(lastLines(output, 20))
		}
		return nil
	})
}

// Kcat prepares kcat with -b filled in.
func (c *Cluster) Kcat(args ...string) *exec.Cmd {
	c.t.Helper()
	return exec.Command(Program(c.t, "kcat"), append([]string{"-b", c.Bootstrap()}, args...)...)
}
