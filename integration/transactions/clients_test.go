package transactions

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

// Each client tells one story on three partitions: it commits "first", aborts
// "aborted", and leaves "zombie" open. A second producer takes the id, the first is
// fenced, and the second commits "second".

func source(t *testing.T, name string) string {
	path, err := filepath.Abs(filepath.Join("testdata", name))
	harness.Check(t, err)
	return path
}

func librdkafka(t *testing.T, args ...string) *exec.Cmd {
	packages := filepath.Join(harness.Root(t), ".tools", "clients", "python")
	if _, err := os.Stat(packages); err != nil {
		harness.Missing(t, "%s is missing: run integration/groups/install-clients.sh", packages)
	}
	cmd := exec.Command(harness.Program(t, "python3"), append([]string{"-B", source(t, "fencing.py")}, args...)...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+packages)
	return cmd
}

func java(release harness.Release) func(*testing.T, ...string) *exec.Cmd {
	return func(t *testing.T, args ...string) *exec.Cmd {
		return release.JavaCommand(t, source(t, "Fencing.java"), args...)
	}
}

func wantTheStory(t *testing.T, c *harness.Cluster, topic string) {
	committed := readCommitted(t, c, topic)
	for partition := range int32(3) {
		committed.want(t, partition, "first", "second")
	}
}

func TestClientsCommitAbortAndFenceTheirZombies(t *testing.T) {
	for name, client := range map[string]func(*testing.T, ...string) *exec.Cmd{
		"java-3.9": java(harness.Kafka39), "java-4": java(harness.Kafka4), "librdkafka": librdkafka,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm)})
			c.CreateTopic("story", 3, 3)
			if out := harness.Run(t, client(t, c.Bootstrap(), "story")); !strings.Contains(out, "fenced") {
				t.Fatalf("the zombie was not fenced: %q", out)
			}
			wantTheStory(t, c, "story")
			waitForZnode(t, c, "story", "story", 1, "40")
			waitForZnode(t, c, "story", "story", 0, "10")
			waitForZnode(t, c, "story", "story", 2, "")
		})
	}
}

// Consecutive ids fall on different journal partitions, so each kind of broker
// coordinates, sends markers to the other and verifies writes with it.
func TestFranzGoOnAClusterOfBothKinds(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: []harness.Kind{harness.Klamm, harness.Java, harness.Klamm}})
	for i := range 3 {
		name := fmt.Sprint("story-", i)
		c.CreateTopic(name, 3, 3)
		start := func() *kgo.Client {
			client := c.Client(kgo.TransactionalID(name), kgo.RecordPartitioner(kgo.ManualPartitioner()))
			harness.Eventually(t, "a producer id", func() error {
				_, _, err := client.ProducerID(harness.Context(t))
				return err
			})
			return client
		}
		write := func(client *kgo.Client, value string) {
			harness.Check(t, client.BeginTransaction())
			for partition := range int32(3) {
				harness.Check(t, client.ProduceSync(harness.Context(t), &kgo.Record{Topic: name, Partition: partition, Value: []byte(value)}).FirstErr())
			}
		}
		zombie := start()
		write(zombie, "first")
		harness.Check(t, zombie.EndTransaction(harness.Context(t), kgo.TryCommit))
		write(zombie, "aborted")
		harness.Check(t, zombie.EndTransaction(harness.Context(t), kgo.TryAbort))
		write(zombie, "zombie")
		successor := start()
		wantError(t, "the zombie's commit", zombie.EndTransaction(harness.Context(t), kgo.TryCommit), kerr.ProducerFenced)
		write(successor, "second")
		harness.Check(t, successor.EndTransaction(harness.Context(t), kgo.TryCommit))
		wantTheStory(t, c, name)
	}
}
