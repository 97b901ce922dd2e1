package swap

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/integration/internal/harness"
)

// site is a stopped Kafka broker with a chroot of its own.
type site struct {
	t            *testing.T
	zooKeeper    *harness.ZooKeeper
	chroot, home string
	settings     map[string]string
}

func newSite(t *testing.T, zooKeeper *harness.ZooKeeper, chroot string) *site {
	s := &site{t: t, zooKeeper: zooKeeper, chroot: chroot, home: t.TempDir()}
	s.settings = map[string]string{
		"broker.id": "7", "log.dirs": filepath.Join(s.home, "data"), "zookeeper.connect": zooKeeper.Connect() + chroot,
		"listeners": fmt.Sprint("PLAINTEXT://127.0.0.1:", harness.FreePort(t)),
	}
	s.file("data/meta.properties", "version=0\nbroker.id=7\ncluster.id=ours\n")
	s.file("data/orders-0/00000000000000000000.log", "")
	return s
}

func (s *site) file(name, content string) string {
	at := filepath.Join(s.home, name)
	harness.Check(s.t, os.MkdirAll(filepath.Dir(at), 0o755))
	harness.Check(s.t, os.WriteFile(at, []byte(content), 0o644))
	return at
}

func (s *site) znode(at, data string, acl ...zk.ACL) {
	if at != "/" {
		if _, err := s.zooKeeper.Get(path.Clean(s.chroot + path.Dir(at))); err != nil {
			s.znode(path.Dir(at), "")
		}
	}
	if acl == nil {
		acl = zk.WorldACL(zk.PermAll)
	}
	harness.Check(s.t, s.zooKeeper.Do(func(conn *zk.Conn) error {
		_, err := conn.Create(path.Clean(s.chroot+at), []byte(data), 0, acl)
		return err
	}))
}

// snapshot has an entry for each file and znode, which any change to it changes.
func (s *site) snapshot() map[string]string {
	all := map[string]string{}
	harness.Check(s.t, filepath.Walk(s.home, func(at string, info fs.FileInfo, err error) error {
		if err == nil {
			all[at] = fmt.Sprint(info.Size(), info.ModTime())
		}
		return err
	}))
	harness.Check(s.t, s.zooKeeper.Do(func(conn *zk.Conn) error {
		for pending := []string{s.chroot}; len(pending) > 0; pending = pending[1:] {
			names, stat, err := conn.Children(pending[0])
			all[pending[0]] = fmt.Sprint(stat, err)
			for _, name := range names {
				pending = append(pending, pending[0]+"/"+name)
			}
		}
		return nil
	}))
	return all
}

func (s *site) klamm(args ...string) (output string, err error) {
	cmd := exec.Command(harness.Binary(s.t), append(args, filepath.Join(s.home, "server.properties"))...)
	cmd.Env = []string{}
	p := harness.Spawn(s.t, cmd)
	err = p.Exit()
	return p.Stdout() + p.Stderr(), err
}

func (s *site) writeSettings() {
	var text strings.Builder
	for key, value := range s.settings {
		fmt.Fprintf(&text, "%s=%s\n", key, value)
	}
	s.file("server.properties", text.String())
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestPreflight(t *testing.T) {
	t.Parallel()
	old := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Java), Settings: map[string]string{"inter.broker.protocol.version": "2.3"}})
	setting := func(key, value string) func(*site) { return func(s *site) { s.settings[key] = value } }
	znode := func(at, data string, acl ...zk.ACL) func(*site) { return func(s *site) { s.znode(at, data, acl...) } }
	config := func(at, key, value string) func(*site) {
		return znode(at, fmt.Sprintf(`{"version":1,"config":{%q:%q}}`, key, value))
	}
	readable := zk.WorldACL(zk.PermRead)[0]
	registration, err := old.ZooKeeper.Get("/brokers/ids/1")
	harness.Check(t, err)

	properties, err := os.ReadFile(filepath.Join(home(old.Broker(1)), "server.properties"))
	harness.Check(t, err)
	raised := harness.WriteFile(t, old.Dir, "*.properties", string(properties)+"\ninter.broker.protocol.version=2.4\n")
	verdict, _ := old.Klamm("preflight", raised)
	wantText(t, verdict, "broker 1 runs with inter.broker.protocol.version 2.3")

	// Each case has the words that both commands must refuse with, or none if the broker can be swapped.
	for i, c := range []struct {
		name    string
		stage   func(*site)
		refusal string
	}{
		{"nothing in the way", func(*site) {}, ""},
		{"an older protocol", setting("inter.broker.protocol.version", "2.3"), "from 2.4 to 3.9"},
		{"a peer with an older protocol", znode("/brokers/ids/1", registration), "broker 1 runs with inter.broker.protocol.version 2.3"},
		{"tiered storage", setting("remote.log.storage.system.enable", "true"), "no tiered storage"},
		{"a tiered topic", config("/config/topics/cold", "remote.storage.enable", "true"), "cold: remote.storage.enable"},
		{"a migration in the settings", setting("zookeeper.metadata.migration.enable", "true"), "migration to KRaft"},
		{"a migration in ZooKeeper", znode("/migration", "{}"), "/migration"},
		{"a KRaft log dir", func(s *site) { s.file("data/meta.properties", "version=1\nnode.id=7\n") }, "KRaft cluster"},
		{"a plug-in", setting("create.topic.policy.class.name", "com.example.Policy"), "com.example.Policy"},
		{"a dynamic plug-in", config("/config/brokers/7", "listener.name.plaintext.principal.builder.class", "com.example.Builder"), "com.example.Builder"},
		{"another broker's dynamic plug-in", config("/config/brokers/8", "listener.name.plaintext.principal.builder.class", "com.example.Builder"), ""},
		{"znodes of another identity", znode("/brokers/topics", "", append(zk.DigestACL(zk.PermAll, "u", "p"), readable)...), "ACLs (digest)"},
		{"znodes that admit this address", znode("/brokers/topics", "", zk.ACL{Perms: zk.PermAll, Scheme: "ip", ID: "127.0.0.1"}), ""},
		{"Kerberos to ZooKeeper", func(s *site) {
			s.settings["klamm.jaas.file"] = s.file("jaas.conf", `Client { com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true; };`)
		}, "Krb5LoginModule"},
		{"a missing key store", func(s *site) {
			s.settings["listeners"] += fmt.Sprint(",SSL://127.0.0.1:", harness.FreePort(s.t))
			s.settings["ssl.keystore.location"] = filepath.Join(s.home, "absent.jks")
		}, "absent.jks"},
		{"delegation tokens", znode("/delegation_token/tokens/t", "{}"), "delegation tokens"},
		{"a finalized feature", znode("/feature", `{"version":2,"status":1,"features":{"x.version":{"max_version_level":1}}}`), "x.version"},
		{"an unfinished restore", znode("/klamm/restoring", ""), "has not finished"},
		{"another broker's dir", setting("broker.id", "8"), "belongs to broker 7"},
		{"another cluster's dir", func(s *site) { s.file("data/meta.properties", "version=0\nbroker.id=7\ncluster.id=theirs\n") }, "belongs to cluster theirs"},
		{"a mistyped chroot", func(s *site) { s.chroot += "x"; s.settings["zookeeper.connect"] += "x" }, "ZooKeeper holds no cluster"},
		{"one log in two dirs", func(s *site) { s.settings["log.dirs"] += "," + filepath.Join(s.file("more/orders-0/x", ""), "../..") }, "remove the stale copy"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newSite(t, old.ZooKeeper, fmt.Sprint("/site-", i))
			s.znode("/cluster/id", `{"version":"1","id":"ours"}`)
			c.stage(s)
			s.writeSettings()
			before := s.snapshot()
			output, err := s.klamm("preflight")
			if (err == nil) != (c.refusal == "") {
				t.Fatalf("preflight ends with %v, and prints:\n%s", err, output)
			}
			if c.refusal == "" {
				wantText(t, output, "Broker 7 of cluster ours, with 1 replica, can be swapped", "does not assign these logs to this broker, so they are kept but not served")
			} else {
				wantText(t, output, c.refusal, "cannot be swapped: 1 obstacle")
				if output, err = s.klamm("broker"); err == nil {
					t.Errorf("the broker ends with status 0")
				}
				wantText(t, output, c.refusal)
			}
			if after := s.snapshot(); !maps.Equal(before, after) {
				t.Errorf("files or znodes changed from\n%v\nto\n%v", before, after)
			}
		})
	}

	t.Run("log dirs that the running broker does not use", func(t *testing.T) {
		s := newSite(t, old.ZooKeeper, "/elsewhere")
		s.znode("/cluster/id", `{"version":"1","id":"ours"}`)
		s.znode("/brokers/topics/orders", `{"version":1,"partitions":{"0":[7],"1":[8]}}`)
		s.settings["log.dirs"] += "-mistyped"
		s.writeSettings()
		output, err := s.klamm("preflight")
		harness.Check(t, err)
		wantText(t, output, "so they start empty: orders-0\n")
		s.znode("/brokers/ids/7", strings.ReplaceAll(registration, "PLAINTEXT://"+old.Broker(1).Addr(), s.settings["listeners"]))
		output, _ = s.klamm("preflight")
		wantText(t, output, "broker 7 is running, but not on", "does not answer on listener PLAINTEXT", "cannot be swapped: 1 obstacle")
	})

	t.Run("every obstacle at once", func(t *testing.T) {
		s := newSite(t, old.ZooKeeper, "/all")
		s.settings["broker.id"], s.settings["process.roles"] = "8", "broker"
		s.znode("/migration", "{}")
		s.writeSettings()
		output, _ := s.klamm("preflight", "--json")
		var report struct{ Obstacles []struct{ Subject string } }
		harness.Check(t, json.Unmarshal([]byte(output), &report))
		if got, want := fmt.Sprint(report.Obstacles), "[{settings} {log dirs} {ZooKeeper} {ZooKeeper}]"; got != want {
			t.Errorf("the obstacles are in %s, not %s:\n%s", got, want, output)
		}
	})
}
