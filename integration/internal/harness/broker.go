package harness

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/klamm/klamm/coordinator/zkserver/childproc"
	"github.com/klamm/klamm/integration/internal/netfault"
)

// Kind is a broker's implementation.
type Kind string

// The brokers that can share a cluster and each other's files.
const (
	Klamm    Kind = "klamm"
	Released Kind = "released" // klamm's last release
	Java     Kind = "java"     // Apache Kafka, in the cluster's JavaRelease
)

// KRaft is Apache Kafka 4, which cannot share a cluster with the others. Whatever reads ZooKeeper is not for it.
const KRaft Kind = "kraft"

var startedMessage = map[Kind]string{
	Klamm: `"broker started"`, Released: `"broker started"`, Java: "] started (kafka.server.KafkaServer)", KRaft: "] Kafka Server started",
}

// The flags that Kafka's own start script uses.
var stockJVM = []string{
	"KAFKA_HEAP_OPTS=-Xmx1G -Xms1G",
	"KAFKA_JVM_PERFORMANCE_OPTS=-server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35" +
		" -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15",
}

// Broker is one broker id with its folder and port, whether or not a process is
// running for it. Changes to its fields take effect at the next start.
type Broker struct {
	ID       int32
	Kind     Kind
	Settings map[string]string // its whole server.properties
	Env      []string          // added to the environment
	Wrapper  []string          // a command to run it under, such as strace
	DataDir  string            // its log dir

	t          T
	dir        string
	addr       string
	secureAddr string
	cluster    *Cluster
	stock      bool
	zookeeper  *ZooKeeper
	proxy      *netfault.Proxy
	process    *childproc.Process // nil once its end has been accounted for
	launched   Kind
	java       atomic.Bool // whether launched is Java, for other goroutines
	logOffset  int         // where the current process's output starts
	frozen     bool
}

func newBroker(c *Cluster, id int32, kind Kind) *Broker {
	t := c.t
	t.Helper()
	dir := filepath.Join(c.Dir, fmt.Sprintf("broker-%d", id))
	Check(t, os.MkdirAll(dir, 0o755))
	listen := loopback(FreePort(t))
	b := &Broker{ID: id, Kind: kind, Env: c.Env(), DataDir: filepath.Join(dir, "data"), t: t, cluster: c, dir: dir, addr: listen, stock: c.options.Stock}

	var zookeepers []string
	if b.zookeeper = c.ZooKeeper; kind != KRaft {
		zookeepers = c.ZooKeeper.Addrs()
	}
	if c.Network != nil {
		b.addr = loopback(FreePort(t))
		b.proxy = c.Network.BrokerProxy(id, b.addr, listen)
		for i, server := range zookeepers {
			zookeepers[i] = loopback(FreePort(t))
			Check(t, c.Network.ZooKeeperProxy(id, zookeepers[i], server).Listen())
		}
	}
	b.Settings = map[string]string{
		"broker.id":            fmt.Sprint(id),
		"listeners":            "PLAINTEXT://" + listen,
		"advertised.listeners": "PLAINTEXT://" + b.addr,
		"log.dirs":             b.DataDir,
	}
	c.secure(b)
	if kind == KRaft {
		c.kraftSettings(b)
	} else {
		b.Settings["zookeeper.connect"] = strings.Join(zookeepers, ",") + c.ZooKeeper.root
	}
	maps.Copy(b.Settings, c.sharedSettings())
	t.Cleanup(b.cleanUp)
	return b
}

func (b *Broker) cleanUp() {
	b.CheckAlive()
	if b.process != nil {
		_ = b.process.Kill()
	}
	b.checkRaces()
	if b.t.Failed() && b.launched != "" {
		b.t.Logf("%s ends with:\n%s", b.LogPath(), lastLines(b.Log(), 12))
	}
}

// checkRaces reads the output of all the broker's processes, since one that
// was killed has no exit status to show a race.
func (b *Broker) checkRaces() {
	log, _ := os.ReadFile(b.LogPath()) // there is none if it never ran
	if _, rest, found := bytes.Cut(log, []byte("WARNING: DATA RACE\n")); found {
		stacks, _, _ := bytes.Cut(rest, []byte("=================="))
		b.t.Errorf("%s has a data race:\n%s", b, stacks)
	}
}

func (b *Broker) String() string { return fmt.Sprintf("broker %d (%s)", b.ID, b.Kind) }

// Addr is the host:port that the broker advertises.
func (b *Broker) Addr() string { return b.addr }

// IsJava reports whether its latest process is Apache Kafka. Any goroutine may ask.
func (b *Broker) IsJava() bool { return b.java.Load() }

// Pid is the id of the running process.
func (b *Broker) Pid() int { return b.live().Pid() }

// PartitionDir is the folder of the broker's replica of a partition.
func (b *Broker) PartitionDir(topic string, partition int32) string {
	return filepath.Join(b.DataDir, fmt.Sprintf("%s-%d", topic, partition))
}

// LogPath is the file that collects the output of all its processes.
func (b *Broker) LogPath() string { return filepath.Join(b.dir, "broker.log") }

// Log is what its latest process has printed.
func (b *Broker) Log() string {
	text, _ := os.ReadFile(b.LogPath())
	return string(text[min(b.logOffset, len(text)):])
}

// Running reports whether a process is up, frozen or not.
func (b *Broker) Running() bool {
	if b.process == nil {
		return false
	}
	select {
	case <-b.process.Done():
		return false
	default:
		return true
	}
}

// CheckAlive fails the test if the process ended without being asked to. The
// harness calls it when the test ends.
func (b *Broker) CheckAlive() {
	if b.process != nil && !b.Running() {
		b.t.Errorf("%s ended by itself: %v\n%s", b, b.process.Wait(), crashReport(b.Log()))
		b.ended()
	}
}

// crashReport is the start of a Go panic in the log, or else the log's end.
func crashReport(log string) string {
	for _, mark := range []string{"\npanic: ", "\nfatal error: "} {
		if at := strings.Index(log, mark); at >= 0 {
			return log[at:min(len(log), at+3000)]
		}
	}
	return lastLines(log, 20)
}

// Start starts the broker and waits until it says that it has.
func (b *Broker) Start() {
	b.t.Helper()
	b.Launch()
	b.WaitStarted()
}

// Launch starts the process without waiting for it. Follow it with WaitStarted or
// WaitExit. Apache Kafka dies on the znode of its predecessor, so for that kind
// Launch first waits for the old session to end.
func (b *Broker) Launch() {
	b.t.Helper()
	if b.CheckAlive(); b.process != nil {
		b.t.Fatalf("%s is already running", b)
	}
	b.launched = b.Kind
	if os.Getenv("HARNESS_BROKER") == string(Java) && b.Kind != KRaft {
		b.launched = Java
	}
	b.java.Store(b.launched == Java || b.launched == KRaft)
	if b.launched == Java {
		b.WaitUnregistered()
	}
	cmd := b.command()
	output, err := os.OpenFile(b.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	Check(b.t, err)
	defer func() { _ = output.Close() }() // the child has its own copy
	info, err := output.Stat()
	Check(b.t, err)
	b.logOffset = int(info.Size())

	cmd.Stdout, cmd.Stderr = output, output
	if b.proxy != nil {
		Check(b.t, b.proxy.Listen())
	}
	b.process, err = childproc.Start(cmd)
	Check(b.t, err)
}

func (b *Broker) command() *exec.Cmd {
	b.t.Helper()
	var properties bytes.Buffer
	for _, key := range slices.Sorted(maps.Keys(b.Settings)) {
		fmt.Fprintf(&properties, "%s=%s\n", key, b.Settings[key])
	}
	file := filepath.Join(b.dir, "server.properties")
	Check(b.t, os.WriteFile(file, properties.Bytes(), 0o644))

	// klamm reads settings from KAFKA_ variables, and the user's are not the test's.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "KAFKA_") })
	args := slices.Clone(b.Wrapper)
	switch b.launched {
	case Klamm:
		args = append(args, b.binary(), "broker", file)
	case Released:
		args = append(args, ReleasedBinary(b.t), "broker", file)
	case KRaft:
		b.formatStorage(file)
		args = append(args, Kafka4.Launcher(b.t, "kafka-server-start"), file)
	default:
		args = append(args, b.cluster.JavaRelease.Launcher(b.t, "kafka-server-start"), file)
	}
	if b.stock && b.IsJava() {
		env = append(env, stockJVM...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = b.dir, append(env, b.Env...)
	return cmd
}

func (b *Broker) binary() string {
	b.t.Helper()
	if path := b.cluster.options.Binary; path != "" {
		return path
	}
	if !b.cluster.options.Race {
		return Binary(b.t)
	}
	path, err := raceBinary()
	Check(b.t, err)
	return path
}

// WaitStarted waits until the launched process says that it serves.
func (b *Broker) WaitStarted() {
	b.t.Helper()
	b.WaitForLog(startedMessage[b.launched])
}

// TryStart is Start for a broker that may refuse to.
func (b *Broker) TryStart() (started bool) {
	b.t.Helper()
	b.Launch()
	Eventually(b.t, fmt.Sprintf("%s starts or exits", b), func() error {
		if started = strings.Contains(b.Log(), startedMessage[b.launched]); !started && b.Running() {
			return errors.New("it does neither")
		}
		return nil
	})
	if !started {
		_ = b.WaitExit() // its log says why
	}
	return started
}

// WaitUnregistered waits until ZooKeeper has no registration for the broker.
func (b *Broker) WaitUnregistered() {
	b.t.Helper()
	Eventually(b.t, fmt.Sprintf("the znode of %s is gone", b), func() error {
		_, err := b.zookeeper.BrokerEpoch(b.ID)
		if errors.Is(err, ErrNoNode) {
			return nil
		}
		return cmp.Or(err, errors.New("it is there"))
	})
}

// Epoch waits until the broker is registered and returns its broker epoch.
func (b *Broker) Epoch() int64 {
	b.t.Helper()
	return b.WaitRegisteredAfter(0)
}

// WaitRegisteredAfter waits for a registration newer than the given epoch, and returns its own.
func (b *Broker) WaitRegisteredAfter(old int64) (epoch int64) {
	b.t.Helper()
	Eventually(b.t, fmt.Sprintf("%s has a registration after epoch %d", b, old), func() (err error) {
		b.live()
		if epoch, err = b.zookeeper.BrokerEpoch(b.ID); err == nil && epoch <= old {
			return errors.New("it has the old one")
		}
		return err
	})
	return epoch
}

// WaitForLog waits until the running process has printed text.
func (b *Broker) WaitForLog(text string) {
	b.t.Helper()
	Eventually(b.t, fmt.Sprintf("%s logs %s", b, text), func() error {
		if strings.Contains(b.Log(), text) {
			return nil
		}
		b.live()
		return errors.New("it has not")
	})
}

// WaitExit waits for a process that is meant to end, and says how it did; nil is status 0.
func (b *Broker) WaitExit() error {
	b.t.Helper()
	if b.process == nil {
		b.t.Fatalf("%s is not running", b)
	}
	select {
	case <-b.process.Done():
	case <-b.t.Context().Done():
		b.t.Fatalf("interrupted while waiting for %s to end", b)
	case <-time.After(Patience):
		b.t.Fatalf("%s is still running after %s", b, Patience)
	}
	defer b.ended()
	return b.process.Wait()
}

func (b *Broker) ended() {
	b.process, b.frozen = nil, false
	if b.proxy != nil {
		b.proxy.Refuse()
	}
}

// live returns the process, which must be running.
func (b *Broker) live() *childproc.Process {
	b.t.Helper()
	if b.CheckAlive(); b.process == nil {
		b.t.Fatalf("%s is not running", b)
	}
	return b.process
}

// Signal sends a signal to the process.
func (b *Broker) Signal(signal syscall.Signal) {
	b.t.Helper()
	Check(b.t, b.live().Signal(signal))
	awaitEffect(b.t, b.process.Pid(), signal)
}

// Stop sends SIGTERM and waits. klamm must exit with status 0.
func (b *Broker) Stop() {
	b.t.Helper()
	b.Thaw()
	b.Signal(syscall.SIGTERM)
	b.WaitStopped()
}

// WaitStopped is the second half of Stop, for a broker that was sent SIGTERM.
func (b *Broker) WaitStopped() {
	b.t.Helper()
	// A JVM reports the signal in its status even after a clean shutdown.
	if err := b.WaitExit(); err != nil && !b.IsJava() {
		b.t.Fatalf("%s after SIGTERM: %v\n%s", b, err, crashReport(b.Log()))
	}
}

// Kill sends SIGKILL and waits.
func (b *Broker) Kill() {
	b.t.Helper()
	Check(b.t, b.live().Kill())
	b.ended()
}

// Restart is Stop, then Start.
func (b *Broker) Restart() {
	b.t.Helper()
	b.Stop()
	b.Start()
}

// Swap stops the broker and starts the given kind on the same files.
func (b *Broker) Swap(kind Kind) {
	b.t.Helper()
	b.Kind = kind
	b.Restart()
}

// Freeze suspends the process. Its sockets stay open.
func (b *Broker) Freeze() {
	b.t.Helper()
	b.Signal(syscall.SIGSTOP)
	b.frozen = true
}

// Thaw resumes a frozen process.
func (b *Broker) Thaw() {
	b.t.Helper()
	b.Signal(syscall.SIGCONT)
	b.frozen = false
}

// Proxy is the proxy in front of the broker in a proxied cluster.
func (b *Broker) Proxy() *netfault.Proxy { return b.proxy }
