package groups

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

// fill gives each partition ten records, one an hour, the last from an hour before now.
func (s *scene) fill(now time.Time) {
	var records []*kgo.Record
	for p := range int32(partitions) {
		for age := 10; age > 0; age-- {
			records = append(records, &kgo.Record{Topic: topic, Partition: p, Timestamp: now.Add(-time.Duration(age) * time.Hour)})
		}
	}
	producer := s.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	harness.Check(s.t, producer.ProduceSync(harness.Context(s.t), records...).FirstErr())
}

// groupsTool runs kafka-consumer-groups, which exits with 0 after most failures,
// and demands a line that matches want, with any white space for each blank.
func (s *scene) groupsTool(release harness.Release, args, want string) string {
	s.t.Helper()
	run := harness.Spawn(s.t, s.Command(release, "kafka-consumer-groups", strings.Fields(args+" --timeout 120000")...))
	printed := run.Output() + run.Stderr()
	if !regexp.MustCompile("(?m)" + strings.ReplaceAll(want, " ", `\s+`)).MatchString(printed) {
		s.t.Errorf("kafka-consumer-groups %s printed nothing like %q:\n%s", args, want, printed)
	}
	return run.Stdout()
}

func (s *scene) expectNoZnode(path string) {
	s.t.Helper()
	if content, err := s.ZooKeeper.Get(path); !errors.Is(err, harness.ErrNoNode) {
		s.t.Fatalf("%s holds %q (%v)", path, content, err)
	}
}

func TestConsumerGroupsToolListsDescribesAndDeletes(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.Klamm)
	s.fill(time.Now())
	s.commit(group, 10)
	s.commit("idle", 4)
	m := s.start("reader", librdkafka("range"))
	harness.Eventually(t, "a stable group", func() error { return s.checkSettled([]string{m.name}) })

	s.groupsTool(harness.Kafka39, "--list", `^(billing idle|idle billing)$`)
	s.groupsTool(harness.Kafka4, "--list --state stable --type classic", `STATE billing (?i:classic) Stable\s*\z`)
	s.groupsTool(harness.Kafka4, "--describe --all-groups", `^billing orders 5 10 10 0 reader-\S+ /127.0.0.1 reader(?s:.*)^idle orders 5 4 10 6 -`)
	s.groupsTool(harness.Kafka39, "--describe --group billing --members --verbose", `^billing reader-\S+ /127.0.0.1 reader 6 \(0,1,2,3,4,5\)`)
	s.groupsTool(harness.Kafka39, "--describe --group billing --state", `^billing \S+ \(1\) range Stable 1`)

	s.groupsTool(harness.Kafka39, "--delete-offsets --group idle --topic orders:0", `orders 0 Successful`)
	s.expectNoZnode(offsetPath("idle", 0))
	harness.Check(t, s.checkZnode(offsetPath("idle", 1), 4))
	s.groupsTool(harness.Kafka4, "--delete --group idle --group billing", `'billing' could not be deleted.*GroupNotEmpty(?s:.*)deleted successfully: 'idle'`)
	s.expectNoZnode("/consumers/idle")
}

func TestConsumerGroupsToolResetsOffsets(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.Klamm)
	now := time.Now()
	s.fill(now)
	s.commit(group, 5)
	plan := filepath.Join(harness.Dir(t), "plan.csv")
	reset := func(release harness.Release, how string, want int) {
		t.Helper()
		s.groupsTool(release, "--reset-offsets --group billing --execute "+how, fmt.Sprintf(`billing orders 2 %d\b`, want))
		harness.Check(t, s.checkZnode(offsetPath(group, 2), want))
	}

	// An operator's edit in ZooKeeper's own shell is where the tool starts from.
	s.ZooKeeper.Shell("set", offsetPath(group, 2), "6")
	reset(harness.Kafka39, "--topic orders:2 --shift-by -2", 4)
	exported := s.groupsTool(harness.Kafka39, "--reset-offsets --group billing --all-topics --to-current --dry-run --export", `^orders,2,4$`)
	harness.Check(t, os.WriteFile(plan, []byte(strings.TrimSpace(exported)), 0o600))
	reset(harness.Kafka4, "--all-topics --to-earliest", 0)
	reset(harness.Kafka39, "--topic orders --to-latest", 10)
	reset(harness.Kafka4, "--topic orders --to-offset 3", 3)
	reset(harness.Kafka39, "--topic orders --by-duration PT2H30M", 8)
	reset(harness.Kafka4, "--topic orders --to-datetime "+now.Add(-210*time.Minute).UTC().Format("2006-01-02T15:04:05.000"), 7)
	reset(harness.Kafka39, "--from-file "+plan, 4)
}

func TestDeletingATopicDeletesItsOffsets(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.Klamm)
	s.commit(group, 5)
	_, err := s.admin.DeleteTopic(harness.Context(t), topic)
	harness.Check(t, err)
	harness.Eventually(t, "the group's znodes to go", func() error {
		if names, err := s.ZooKeeper.Children("/consumers"); err != nil || len(names) > 0 {
			return errors.Join(err, fmt.Errorf("/consumers has %v", names))
		}
		return nil
	})
}
