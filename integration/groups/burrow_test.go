package groups

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
)

// burrowConfig has no notifier and no "kafka" consumer: offsets can come from
// ZooKeeper only, and every address is the test's own.
const burrowConfig = `
[general]
pidfile = "burrow.pid"

[zookeeper]
servers = ["%[1]s"]

[httpserver.default]
address = "127.0.0.1:%[3]d"

[client-profile.default]
kafka-version = "2.0.0"

[cluster.local]
class-name = "kafka"
client-profile = "default"
servers = ["%[2]s"]
topic-refresh = 1
offset-refresh = 1

[consumer.local]
class-name = "kafka_zk"
cluster = "local"
servers = ["%[1]s"]
zookeeper-timeout = 30

[storage.default]
class-name = "inmemory"
min-distance = 0

[evaluator.default]
class-name = "caching"
expire-cache = 1
`

func TestBurrowReadsAJavaConsumersLagFromZooKeeper(t *testing.T) {
	t.Parallel()
	burrow := installed(t, "burrow", "usr", "bin", "Burrow")
	s := newScene(t, harness.Klamm)
	s.fill(time.Now())
	consume := func(records int) {
		s.Tool(harness.Kafka4, "kafka-console-consumer", "--topic", topic, "--group", group, "--from-beginning", "--max-messages", fmt.Sprint(records))
	}
	consume(25)

	dir, port := harness.Dir(t), harness.FreePort(t)
	config := fmt.Sprintf(burrowConfig, s.ZooKeeper.Addrs()[0], s.Broker(1).Addr(), port)
	harness.Check(t, os.WriteFile(filepath.Join(dir, "burrow.toml"), []byte(config), 0o600))
	cmd := exec.Command(burrow, "-config-dir", dir)
	cmd.Dir, cmd.Env = dir, []string{}
	process := harness.Spawn(t, cmd)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(process.Stdout(), process.Stderr())
		}
	})

	direct := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: harness.Patience}
	expectLag := func(want int) {
		harness.Eventually(t, fmt.Sprint("Burrow to report a lag of ", want), func() error {
			resp, err := direct.Get(fmt.Sprintf("http://127.0.0.1:%d/v3/kafka/local/consumer/%s/lag", port, group))
			if err != nil {
				return err
			}
			defer func() { _ = resp.Body.Close() }()
			var report struct{ Status struct{ TotalLag int } }
			if err := json.NewDecoder(resp.Body).Decode(&report); err != nil || report.Status.TotalLag != want {
				return errors.Join(err, fmt.Errorf("it reports %d (%s)", report.Status.TotalLag, resp.Status))
			}
			return nil
		})
	}
	expectLag(60 - 25)
	consume(20)
	expectLag(60 - 45)
}
