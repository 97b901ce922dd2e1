package groups

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	group      = "billing"
	topic      = "orders"
	partitions = 6
)

// scene is a cluster with one topic, and one group whose members come and go.
type scene struct {
	*harness.Cluster
	t       *testing.T
	admin   *kadm.Client
	members []*member
	history *history
	// added counts the partitions that the topic has been given since it was created.
	added atomic.Int32
	// stopProducing returns once the last record is acknowledged.
	stopProducing func()
}

type member struct {
	*harness.Process
	name string
}

func newScene(t *testing.T, brokers ...harness.Kind) *scene {
	return newSceneWith(t, harness.Options{Brokers: brokers})
}

func newSceneWith(t *testing.T, options harness.Options) *scene {
	settings := map[string]string{"group.min.session.timeout.ms": "1000"}
	maps.Copy(settings, options.Settings)
	options.Settings = settings
	c := harness.Start(t, options)
	c.CreateTopic(topic, partitions, int16(len(options.Brokers)))
	return &scene{Cluster: c, t: t, admin: c.Admin(), history: newHistory(t, c.Dir)}
}

// commit sets the same offset for every partition of an idle group.
func (s *scene) commit(group string, offset int64) {
	var offsets kadm.Offsets
	for p := range int32(partitions) {
		offsets.AddOffset(topic, p, offset, -1)
	}
	harness.Eventually(s.t, "a commit", func() error { return s.admin.CommitAllOffsets(harness.Context(s.t), group, offsets) })
}

// produce starts the group at offset 0 and keeps records coming.
func (s *scene) produce() {
	s.commit(group, 0)
	s.keepProducing()
}

func (s *scene) keepProducing() {
	producer := s.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	ctx, stop := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for pace := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-pace {
			var records []*kgo.Record
			for p := range partitions + s.added.Load() {
				records = append(records, &kgo.Record{Topic: topic, Partition: p, Value: []byte("order")})
			}
			if err := producer.ProduceSync(s.t.Context(), records...).FirstErr(); err != nil && ctx.Err() == nil {
				s.t.Errorf("producing: %v", err)
			}
		}
	})
	s.stopProducing = func() { stop(); running.Wait() }
	s.t.Cleanup(s.stopProducing)
}

func (s *scene) start(name string, kind client) *member {
	return s.spawn(name, kind(s.t, s.Bootstrap(), group, topic, name))
}

func (s *scene) spawn(name string, cmd *exec.Cmd) *member {
	cmd.Env = append(cmd.Environ(), historyVariable+"="+s.history.path)
	m := &member{harness.Spawn(s.t, cmd), name}
	s.members = append(s.members, m)
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Logf("%s printed:\n%s", name, m.Stderr())
		}
	})
	return m
}

func (s *scene) leave(m *member) {
	harness.Check(s.t, m.Signal(syscall.SIGTERM))
	harness.Check(s.t, m.Exit())
}

func (s *scene) kill(m *member) {
	harness.Check(s.t, m.Kill())
	s.history.noteDeath(m.name)
}

// settle waits until exactly these members share the partitions, ZooKeeper shows
// it, and each of them has consumed since.
func (s *scene) settle(members ...*member) {
	s.t.Helper()
	var names []string
	for _, m := range members {
		names = append(names, m.name)
	}
	slices.Sort(names)
	harness.Eventually(s.t, fmt.Sprint("a stable group of ", names), func() error { return s.checkSettled(names) })
	s.awaitRecords(members...)
}

// awaitRecords waits until each of these members has consumed once more.
func (s *scene) awaitRecords(members ...*member) {
	s.t.Helper()
	for _, m := range members {
		printed := len(m.Stdout())
		harness.Eventually(s.t, m.name+" to consume", func() error {
			if len(m.Stdout()) == printed {
				return fmt.Errorf("no record yet")
			}
			return nil
		})
	}
}

func (s *scene) checkSettled(want []string) error {
	described, err := s.describe()
	if err != nil {
		return err
	}
	var names, ids []string
	owners := map[int32]string{}
	for _, m := range described.Members {
		id := strings.ReplaceAll(m.MemberID, "/", "%2F") // librdkafka chooses its own, in base64
		names, ids = append(names, m.ClientID), append(ids, id)
		var assignment kmsg.ConsumerMemberAssignment
		if assignment.ReadFrom(m.MemberAssignment) != nil || len(assignment.Topics) != 1 {
			return fmt.Errorf("%s has no partitions", m.ClientID)
		}
		for _, p := range assignment.Topics[0].Partitions {
			owners[p] += id + "-0"
		}
	}
	slices.Sort(names)
	if described.State != "Stable" || !slices.Equal(names, want) || len(owners) != partitions+int(s.added.Load()) {
		return fmt.Errorf("it is %s with %v and %d partitions owned", described.State, names, len(owners))
	}
	if s.coordinator().Kind != harness.Klamm {
		return nil
	}
	slices.Sort(ids)
	if registered, err := s.ZooKeeper.Children("/consumers/" + group + "/ids"); !slices.Equal(registered, ids) {
		return errors.Join(err, fmt.Errorf("ids holds %v, want %v", registered, ids))
	}
	for p, owner := range owners {
		if err := s.checkZnode(fmt.Sprintf("/consumers/%s/owners/%s/%d", group, topic, p), owner); err != nil {
			return err
		}
	}
	return nil
}

func (s *scene) awaitEmptyRegistry() {
	s.t.Helper()
	harness.Eventually(s.t, "the registry to empty", func() error {
		names, err := s.ZooKeeper.Children("/consumers/" + group)
		if err == nil && fmt.Sprint(names) != "[offsets]" {
			err = fmt.Errorf("the group's znode has %v", names)
		}
		return err
	})
}

func (s *scene) checkZnode(path string, want any) error {
	got, err := s.ZooKeeper.Get(path)
	if err == nil && got != fmt.Sprint(want) {
		err = fmt.Errorf("%s holds %q, want %v", path, got, want)
	}
	return err
}

func offsetPath(group string, partition int32) string {
	return fmt.Sprintf("/consumers/%s/offsets/%s/%d", group, topic, partition)
}

// coordinator asks afresh each time; a client would remember a dead one.
func (s *scene) coordinator() (b *harness.Broker) {
	harness.Eventually(s.t, "a coordinator", func() error {
		resp, err := s.Running()[0].Request(harness.Context(s.t), &kmsg.FindCoordinatorRequest{CoordinatorKey: group, CoordinatorKeys: []string{group}})
		if err != nil {
			return err
		}
		found := resp.(*kmsg.FindCoordinatorResponse)
		for _, c := range found.Coordinators { // from Kafka 3.0
			found.ErrorCode, found.NodeID = c.ErrorCode, c.NodeID
		}
		if found.ErrorCode == 0 {
			b = s.Broker(found.NodeID)
		}
		return kerr.ErrorForCode(found.ErrorCode)
	})
	return b
}

// describe shows a group of either protocol as a classic one.
func (s *scene) describe() (kmsg.DescribeGroupsResponseGroup, error) {
	described, err := s.describeClassic()
	if !errors.Is(err, kerr.GroupIDNotFound) {
		return described, err
	}
	modern, err := s.describeConsumerGroup()
	described.State = modern.State
	for _, m := range modern.Members {
		var assignment kmsg.ConsumerMemberAssignment
		for _, t := range m.Assignment.TopicPartitions {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Topic, Partitions: t.Partitions})
		}
		described.Members = append(described.Members,
			kmsg.DescribeGroupsResponseGroupMember{MemberID: m.MemberID, ClientID: m.ClientID, MemberAssignment: assignment.AppendTo(nil)})
	}
	return described, err
}

func (s *scene) describeConsumerGroup() (kmsg.ConsumerGroupDescribeResponseGroup, error) {
	resp, err := s.coordinator().Request(harness.Context(s.t), &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}})
	if err != nil {
		return kmsg.ConsumerGroupDescribeResponseGroup{}, err
	}
	described := resp.(*kmsg.ConsumerGroupDescribeResponse).Groups[0]
	return described, kerr.ErrorForCode(described.ErrorCode)
}

func (s *scene) describeClassic() (kmsg.DescribeGroupsResponseGroup, error) {
	resp, err := s.coordinator().Request(harness.Context(s.t), &kmsg.DescribeGroupsRequest{Groups: []string{group}})
	if err != nil {
		return kmsg.DescribeGroupsResponseGroup{}, err
	}
	described := resp.(*kmsg.DescribeGroupsResponse).Groups[0]
	return described, kerr.ErrorForCode(described.ErrorCode)
}

// generation finds the group's generation: the one in which a heartbeat is accepted.
func (s *scene) generation() (generation int32) {
	harness.Eventually(s.t, "the generation", func() error {
		ctx := harness.Context(s.t)
		described, err := s.describe()
		if err != nil || len(described.Members) == 0 {
			return errors.Join(err, errors.New("no members"))
		}
		for generation = range 100 {
			req := &kmsg.HeartbeatRequest{Group: group, MemberID: described.Members[0].MemberID, Generation: generation}
			if resp, err := s.coordinator().Request(ctx, req); err != nil || resp.(*kmsg.HeartbeatResponse).ErrorCode == 0 {
				return err
			}
		}
		return fmt.Errorf("no heartbeat was accepted")
	})
	return generation
}

// verify stops the producer, waits for the group to commit all there is, and
// checks that no record was skipped.
func (s *scene) verify() {
	s.t.Helper()
	s.stopProducing()
	ends := s.EndOffsets(topic)
	s.awaitCommitted(ends)
	harness.Eventually(s.t, "every record to have been printed", func() error {
		printed := map[string]bool{}
		for _, m := range s.members {
			for line := range strings.Lines(m.Stdout()) {
				printed[line] = true
			}
		}
		for p, end := range ends {
			for offset := range end {
				if !printed[fmt.Sprintln(p, offset)] {
					return fmt.Errorf("offset %d of partition %d was skipped", offset, p)
				}
			}
		}
		return nil
	})
}

// awaitCommitted also checks the znodes, if klamm coordinates the group.
func (s *scene) awaitCommitted(ends map[int32]int64) {
	s.t.Helper()
	harness.Eventually(s.t, "the last offsets to be committed", func() error {
		resp, err := s.coordinator().Request(harness.Context(s.t), &kmsg.OffsetFetchRequest{Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}})
		if err != nil {
			return err
		}
		committed, fetched := map[int32]int64{}, resp.(*kmsg.OffsetFetchResponse)
		for _, topic := range fetched.Topics { // before Kafka 3.0
			for _, p := range topic.Partitions {
				committed[p.Partition] = p.Offset
			}
		}
		for _, g := range fetched.Groups {
			for _, topic := range g.Topics {
				for _, p := range topic.Partitions {
					committed[p.Partition] = p.Offset
				}
			}
		}
		if !maps.Equal(committed, ends) {
			return fmt.Errorf("the group is at %v of %v", committed, ends)
		}
		return nil
	})
	if s.coordinator().Kind == harness.Klamm {
		for p, end := range ends {
			harness.Check(s.t, s.checkZnode(offsetPath(group, p), end))
		}
	}
}
