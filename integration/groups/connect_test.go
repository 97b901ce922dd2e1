package groups

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

const workerSettings = `
bootstrap.servers=%s
group.id=%s
listeners=http://127.0.0.1:%d
rest.advertised.host.name=127.0.0.1
plugin.discovery=service_load
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
config.storage.topic=connect-configs
config.storage.replication.factor=1
offset.storage.topic=connect-offsets
offset.storage.partitions=1
offset.storage.replication.factor=1
status.storage.topic=connect-status
status.storage.partitions=1
status.storage.replication.factor=1
heartbeat.interval.ms=200
`

func TestConnectWorkersFormAGroup(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.Klamm)
	var workers []*harness.Process
	for range 2 {
		settings := filepath.Join(harness.Dir(t), "worker.properties")
		harness.Check(t, os.WriteFile(settings, fmt.Appendf(nil, workerSettings, s.Bootstrap(), group, harness.FreePort(t)), 0o600))
		workers = append(workers, harness.Spawn(t, harness.Kafka39.Command(t, "connect-distributed", settings)))
	}
	expect := func(members int) {
		harness.Eventually(t, fmt.Sprint(members, " workers"), func() error {
			described, err := s.describe()
			ids, _ := s.ZooKeeper.Children("/consumers/" + group + "/ids")
			got := fmt.Sprintln(described.ProtocolType, described.State, len(described.Members), len(ids))
			if err == nil && got != fmt.Sprintln("connect", "Stable", members, members) {
				err = fmt.Errorf("type, state, members and ids are %s", got)
			}
			return err
		})
	}
	expect(2)
	harness.Check(t, workers[0].Stop(harness.Patience))
	expect(1)
}
