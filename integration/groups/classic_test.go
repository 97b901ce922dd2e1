package groups

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestAZooKeeperEraConsumerWorksAndHandsItsGroupOn(t *testing.T) {
	t.Parallel()
	jars := installed(t, "classic")
	s := newScene(t, harness.Klamm)
	ends := map[int32]int64{}
	for p := range int32(partitions) {
		ends[p] = int64(len(s.Produce(topic, p, harness.Numbered("order", 5)...)))
	}
	settings := filepath.Join(harness.Dir(t), "consumer.properties")
	harness.Check(t, os.WriteFile(settings, []byte("group.id="+group+"\nconsumer.id=old\nauto.commit.interval.ms=100\nzookeeper.session.timeout.ms=30000\n"), 0o600))
	old := harness.Spawn(t, exec.Command(harness.Program(t, "java"), "-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", jars+"/*",
		"kafka.tools.ConsoleConsumer", "--zookeeper", s.ZooKeeper.Connect(), "--topic", topic, "--from-beginning", "--consumer.config", settings))
	s.awaitCommitted(ends)
	harness.Check(t, s.checkZnode(fmt.Sprintf("/consumers/%s/owners/%s/0", group, topic), group+"_old-0"))
	if printed := strings.Count(old.Stdout(), "order-"); printed != 5*partitions {
		t.Fatalf("it printed %d records", printed)
	}
	harness.Check(t, old.Stop(harness.Patience))

	// A consumer that found no offset would start after these.
	for p := range int32(partitions) {
		s.Produce(topic, p, "later")
		ends[p]++
	}
	successor := s.start("new", franzGo)
	s.awaitCommitted(ends)
	s.leave(successor)
	if printed := successor.Stdout(); strings.Count(printed, " 5\n") != partitions || strings.Count(printed, "\n") != partitions {
		t.Fatalf("its successor printed:\n%s", printed)
	}
}
