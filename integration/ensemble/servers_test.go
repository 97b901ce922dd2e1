package ensemble

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/integration/internal/harness"
)

func wantAll(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s does not say %q:\n%s", what, part, text)
		}
	}
}

func settingsFile(b *harness.Broker) string {
	return filepath.Join(filepath.Dir(b.DataDir), "server.properties")
}

func TestWhatZooKeeperTellsOfItselfIsReported(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm), KafkasZooKeeper: true, ZooKeeperFlags: []string{"-Xmx48m"}})
	var creates []any
	for i := range 18_000 {
		creates = append(creates, &zk.CreateRequest{Path: fmt.Sprint("/", i), Acl: zk.WorldACL(zk.PermAll)})
	}
	harness.Check(t, c.ZooKeeper.Do(func(conn *zk.Conn) error { _, err := conn.Multi(creates...); return err }))
	oldLog := filepath.Join(c.Dir, "zookeeper-0", "data", "version-2", "unpurged")
	harness.Check(t, errors.Join(os.WriteFile(oldLog, nil, 0o644), os.Truncate(oldLog, 22<<30))) // sparse

	faults := []string{"version 3.8.4, which is unsafe", "too little heap", "autopurge.purgeInterval=1"}
	out, status := c.Klamm("doctor")
	if wantAll(t, "the doctor", out, faults...); status != 3 {
		t.Errorf("the doctor exits %d", status)
	}
	out, status = c.Klamm("preflight", settingsFile(c.Brokers[0]))
	if wantAll(t, "preflight", out, faults...); status != 0 {
		t.Errorf("preflight exits %d", status)
	}
	c.Brokers[0].WaitForLog(faults[0])
}

func TestWhatZooKeeperDoesNotTellIsLeftToCheck(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm), ZooKeeperSettings: []string{"4lw.commands.whitelist=srvr"}})
	for _, command := range [][]string{{"doctor"}, {"preflight", settingsFile(c.Brokers[0])}} {
		out, status := c.Klamm(command...)
		if wantAll(t, command[0], out, "check that -Xmx", "check that zoo.cfg sets autopurge"); status != 0 || strings.Contains(out, "unsafe") {
			t.Errorf("%s exits %d:\n%s", command[0], status, out)
		}
	}
}

// withHTTP starts the broker again with an HTTP port, and returns what reads its metrics.
func withHTTP(t *testing.T, b *harness.Broker) (metrics func() string) {
	address := fmt.Sprint("127.0.0.1:", harness.FreePort(t))
	b.Settings["klamm.http.address"] = address
	b.Restart()
	return func() string {
		response, err := http.Get("http://" + address + "/metrics")
		harness.Check(t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		harness.Check(t, err)
		return string(page)
	}
}

func TestAFrozenZooKeeperDoesNotCountAsConnected(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm), Settings: map[string]string{"zookeeper.session.timeout.ms": "120000"}})
	metrics := withHTTP(t, c.Brokers[0])
	c.ZooKeeper.Signal(0, syscall.SIGSTOP)
	if !strings.Contains(metrics(), "\nklamm_zookeeper_connected 0\n") {
		t.Error("the metric is not 0")
	}
	c.ZooKeeper.Signal(0, syscall.SIGCONT)
	harness.Eventually(t, "the metric is 1 again", func() error {
		if !strings.Contains(metrics(), "\nklamm_zookeeper_connected 1\n") {
			return errors.New("it is not")
		}
		return nil
	})
}
