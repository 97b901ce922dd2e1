package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/klamm/klamm/coordinator/zkserver"
)

// ZooKeeper is a lone server or an ensemble. Its nodes are numbered from 0.
type ZooKeeper struct {
	t       T
	install zkserver.Install
	configs []zkserver.Config
	servers []*zkserver.Server // nil where a node is down
	reader  *znodeReader
	root    string // a chroot, or empty
}

func startZooKeeper(t T, dir string, options Options) *ZooKeeper {
	t.Helper()
	size := max(1, options.ZooKeepers)
	install, err := zkserver.Find()
	if err != nil {
		Missing(t, "%v", err)
	}
	if options.KafkasZooKeeper {
		install.ClassPath = filepath.Join(filepath.Dir(options.JavaRelease.Launcher(t, "zookeeper-shell")), "..", "libs", "*")
	} else if !install.Safe() {
		Missing(t, "ZooKeeper 3.9 is not installed: run make tools")
	}
	z := &ZooKeeper{t: t, install: install, servers: make([]*zkserver.Server, size)}
	var ensemble []string
	for i := range size {
		config := zkserver.Config{Dir: filepath.Join(dir, fmt.Sprintf("zookeeper-%d", i)), Port: FreePort(t), ID: i + 1}
		config.Settings, config.Flags = options.ZooKeeperSettings, options.ZooKeeperFlags
		if !options.Stock {
			config.Tick, config.Quick = 200*time.Millisecond, true
		}
		z.configs = append(z.configs, config)
		if size > 1 {
			ensemble = append(ensemble, fmt.Sprintf("%s:%d", loopback(FreePort(t)), FreePort(t)))
		}
	}
	for i := range z.configs {
		z.configs[i].Ensemble = ensemble
	}
	z.reader = &znodeReader{addrs: z.Addrs()}
	t.Cleanup(z.KillAll)
	t.Cleanup(z.reader.close)
	z.StartAll()
	return z
}

// Addrs lists every node's client address.
func (z *ZooKeeper) Addrs() []string {
	var addrs []string
	for _, config := range z.configs {
		addrs = append(addrs, loopback(config.Port))
	}
	return addrs
}

// Connect is the value for zookeeper.connect, past any proxy.
func (z *ZooKeeper) Connect() string { return strings.Join(z.Addrs(), ",") + z.root }

// Under returns the same servers seen through a chroot, such as "/east".
func (z *ZooKeeper) Under(root string) *ZooKeeper {
	view := *z
	view.root += root
	return &view
}

// Server returns a node's process, or nil if it is down.
func (z *ZooKeeper) Server(node int) *zkserver.Server { return z.servers[node] }

// StartAll starts the nodes that are down, with their data, and waits until all serve.
func (z *ZooKeeper) StartAll() {
	z.t.Helper()
	for node, server := range z.servers {
		if server == nil {
			var err error
			z.servers[node], err = zkserver.Start(Context(z.t), z.install, z.configs[node])
			Check(z.t, err)
		}
	}
	for _, server := range z.servers {
		_, err := server.WaitServing(Context(z.t))
		Check(z.t, err)
	}
}

// Kill sends SIGKILL to one node.
func (z *ZooKeeper) Kill(node int) {
	z.t.Helper()
	if server := z.servers[node]; server != nil {
		Check(z.t, server.Kill())
		z.servers[node] = nil
	}
}

// Signal sends a signal to one node, if it is up.
func (z *ZooKeeper) Signal(node int, signal syscall.Signal) {
	z.t.Helper()
	if server := z.servers[node]; server != nil {
		Check(z.t, syscall.Kill(server.Pid(), signal))
		awaitEffect(z.t, server.Pid(), signal)
	}
}

// KillAll sends SIGKILL to every node.
func (z *ZooKeeper) KillAll() {
	z.t.Helper()
	for node := range z.servers {
		z.Kill(node)
	}
}

// DataDir holds a node's snapshots and transaction logs.
func (z *ZooKeeper) DataDir(node int) string { return filepath.Join(z.configs[node].Dir, "data") }

// Log is what a node's processes have printed.
func (z *ZooKeeper) Log(node int) string {
	text, _ := os.ReadFile(filepath.Join(z.configs[node].Dir, "zookeeper.log"))
	return string(text)
}

// SetFlags replaces the extra arguments of each JVM, from its next start.
func (z *ZooKeeper) SetFlags(flags ...string) {
	for node := range z.configs {
		z.configs[node].Flags = flags
	}
}

// Leader waits for a node that leads the ensemble or stands alone.
func (z *ZooKeeper) Leader() (leader int) {
	z.t.Helper()
	Eventually(z.t, "ZooKeeper has a leader", func() error {
		for node, server := range z.servers {
			if server == nil {
				continue
			}
			mode, err := server.WaitServing(Context(z.t))
			if leader = node; err != nil || mode != "follower" {
				return err
			}
		}
		return fmt.Errorf("all %d nodes follow or are down", len(z.servers))
	})
	return leader
}

// Shell runs one command in Kafka's zookeeper-shell and returns what it printed.
func (z *ZooKeeper) Shell(command ...string) string {
	z.t.Helper()
	return Kafka39.Run(z.t, "zookeeper-shell", append([]string{z.Connect()}, command...)...)
}
