package replica

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/internal/incident"
	"github.com/klamm/klamm/broker/internal/lastseen"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	pt "github.com/klamm/klamm/broker/internal/partition/partitiontest"
	"github.com/klamm/klamm/broker/internal/reachedepoch"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

const self, brokerEpoch, controllerEpoch = 1, 100, 5

var id = log.TopicPartition{Topic: pt.Topic}

// fixture is broker 1 with real logs. It stands in for ZooKeeper's configs and the fetchers, and is an observer.
type fixture struct {
	*Manager
	t         *testing.T
	dir       string
	config    map[string]string
	configErr error
	events    []string
	updated   []*partition.Partition
}

func (f *fixture) Config(context.Context, string, string) (map[string]string, error) {
	return f.config, f.configErr
}

func (*fixture) WatchEntities(context.Context, []string, func(coordinator.EntityConfig)) error {
	return nil
}

func (f *fixture) Update(changed []*partition.Partition) { f.updated = changed }

func (f *fixture) Elected(id log.TopicPartition, leaderEpoch, _ int32) {
	f.events = append(f.events, fmt.Sprint("elected ", id, " in ", leaderEpoch))
}

func (f *fixture) Resigned(id log.TopicPartition) {
	f.events = append(f.events, fmt.Sprint("resigned ", id))
}

func (f *fixture) Deleted(ids []log.TopicPartition) {
	f.events = append(f.events, fmt.Sprint("deleted ", ids))
}

func newFixture(t *testing.T) *fixture {
	f, logger := &fixture{t: t, dir: t.TempDir()}, zerolog.Nop()
	static, _, err := settings.Load("", nil, []string{"zookeeper.connect=127.0.0.1:1", "log.dirs=" + f.dir, "listeners=PLAINTEXT://127.0.0.1:0"})
	pt.Must(t, err)
	configs, err := liveconfig.Open(t.Context(), static, self, f, logger)
	pt.Must(t, err)
	logs, err := log.Open(log.Options{
		Dirs: []string{f.dir}, ClusterID: "cluster", BrokerID: self, Logger: logger,
		ConfigFor: func(topic string) *log.Config { return new(configs.Topic(topic).Log) },
	})
	pt.Must(t, err)
	t.Cleanup(func() { pt.Must(t, logs.Close()) })
	f.Manager = NewManager(Options{
		Broker: &partition.BrokerContext{
			BrokerID: self, MaxLag: pt.MaxLag, Now: func() time.Duration { return 0 }, Alive: func(int32) bool { return true },
			ReachedEpochs: reachedepoch.Open(logs, logger),
		},
		BrokerEpoch: func() int64 { return brokerEpoch }, TrustsZooKeeper: func() bool { return true },
		Logs: logs, Metadata: metadata.NewCache(), Configs: configs, Followers: f,
		LastSeen: lastseen.Open(logs, logger), Incidents: incident.Open(logs, time.Now, logger), Logger: logger,
	})
	f.Observe(f)
	return f
}

// leaderAndISR assigns the partition to brokers 1 and 2, with only the leader in sync.
func leaderAndISR(leader, leaderEpoch int32) *kmsg.LeaderAndISRRequest {
	return &kmsg.LeaderAndISRRequest{
		ControllerEpoch: controllerEpoch, BrokerEpoch: brokerEpoch,
		TopicStates: []kmsg.LeaderAndISRRequestTopicState{{
			Topic: id.Topic, TopicID: pt.TopicID,
			PartitionStates: []kmsg.LeaderAndISRRequestTopicPartition{{Leader: leader, LeaderEpoch: leaderEpoch, Replicas: []int32{1, 2}, ISR: []int32{leader}}},
		}},
	}
}

// send returns the error of the whole request, or else that of its partition.
func (f *fixture) send(request *kmsg.LeaderAndISRRequest) error {
	response, err := f.LeaderAndISR(f.t.Context(), request)
	switch {
	case err != nil:
		return err
	case response.ErrorCode != 0:
		return kerr.ErrorForCode(response.ErrorCode)
	}
	return kerr.ErrorForCode(response.Partitions[0].ErrorCode)
}

func (f *fixture) replica() *partition.Partition {
	f.t.Helper()
	p, err := f.Get(id)
	pt.Must(f.t, err)
	return p
}

func (f *fixture) lead(leaderEpoch int32, values ...string) *partition.Partition {
	f.t.Helper()
	pt.Must(f.t, f.send(leaderAndISR(self, leaderEpoch)))
	pt.Append(f.t, f.replica(), values...)
	return f.replica()
}

func (f *fixture) stopReplica(leaderEpoch int32, remove bool, topicID [16]byte) error {
	topic := kmsg.StopReplicaRequestTopic{Topic: id.Topic, PartitionStates: []kmsg.StopReplicaRequestTopicPartitionState{{LeaderEpoch: leaderEpoch, Delete: remove}}}
	tagged.TopicID.SetBytes(&topic.UnknownTags, topicID[:])
	response := f.StopReplica(&kmsg.StopReplicaRequest{Version: 4, ControllerEpoch: controllerEpoch, BrokerEpoch: brokerEpoch, Topics: []kmsg.StopReplicaRequestTopic{topic}})
	return kerr.ErrorForCode(response.Partitions[0].ErrorCode)
}

func (f *fixture) updateMetadata(leader int32) {
	f.UpdateMetadata(&kmsg.UpdateMetadataRequest{
		ControllerEpoch: controllerEpoch, BrokerEpoch: brokerEpoch,
		TopicStates: []kmsg.UpdateMetadataRequestTopicState{{
			Topic: id.Topic, PartitionStates: []kmsg.UpdateMetadataRequestTopicPartition{{Leader: leader, LeaderEpoch: 1, Replicas: []int32{1, 2}}},
		}},
	})
}

func (f *fixture) wantError(err, want error) {
	f.t.Helper()
	if !errors.Is(err, want) {
		f.t.Errorf("got %v, want %v", err, want)
	}
}

func (f *fixture) wantStrayFolders(want int) {
	f.t.Helper()
	if found, _ := filepath.Glob(filepath.Join(f.dir, "*-stray")); len(found) != want {
		f.t.Errorf("the stray folders are %v, want %d", found, want)
	}
}

func TestRolesReachTheFetchersAndObservers(t *testing.T) {
	f := newFixture(t)
	p := f.lead(1, "a")
	if !p.Leading() || !f.HasHadLeader(id) {
		t.Error("the replica does not lead")
	}
	f.updated = nil
	pt.Must(t, f.send(leaderAndISR(2, 2)))
	if leader, epoch := p.Leader(); leader != 2 || epoch != 2 || !slices.Equal(f.updated, []*partition.Partition{p}) {
		t.Errorf("it follows %d in epoch %d, and the fetchers got %v", leader, epoch, f.updated)
	}
	f.updateMetadata(-2)
	if want := []string{"elected t-0 in 1", "resigned t-0", "deleted [t-0]"}; !slices.Equal(f.events, want) {
		t.Errorf("the events are %q, want %q", f.events, want)
	}
}

func TestStaleRequestsChangeNothing(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*kmsg.LeaderAndISRRequest)
		want error
	}{
		"current":              {func(*kmsg.LeaderAndISRRequest) {}, nil},
		"newer broker epoch":   {func(r *kmsg.LeaderAndISRRequest) { r.BrokerEpoch++ }, nil},
		"old broker epoch":     {func(r *kmsg.LeaderAndISRRequest) { r.BrokerEpoch-- }, kerr.StaleBrokerEpoch},
		"old controller epoch": {func(r *kmsg.LeaderAndISRRequest) { r.ControllerEpoch-- }, kerr.StaleControllerEpoch},
		"old sequence number":  {func(r *kmsg.LeaderAndISRRequest) { tagged.Sequence.SetInt64(&r.UnknownTags, 6) }, kerr.StaleControllerEpoch},
		"old leader epoch":     {func(r *kmsg.LeaderAndISRRequest) { r.TopicStates[0].PartitionStates[0].LeaderEpoch = 3 }, kerr.StaleControllerEpoch},
		"not a replica":        {func(r *kmsg.LeaderAndISRRequest) { r.TopicStates[0].PartitionStates[0].Replicas = []int32{2} }, kerr.UnknownTopicOrPartition},
	} {
		t.Run(name, func(t *testing.T) {
			f, first, second := newFixture(t), leaderAndISR(self, 3), leaderAndISR(2, 4)
			tagged.Sequence.SetInt64(&first.UnknownTags, 7)
			pt.Must(t, f.send(first))
			c.edit(second)
			f.wantError(f.send(second), c.want)
			if leading := f.replica().Leading(); leading != (c.want != nil) {
				t.Errorf("leading is %v", leading)
			}
		})
	}
}

func TestANewLogWaitsForItsTopicsSettings(t *testing.T) {
	f := newFixture(t)
	f.configErr = coordinator.ErrUnavailable
	f.wantError(f.send(leaderAndISR(self, 1)), coordinator.ErrUnavailable)
	if f.options.Logs.Get(id) != nil {
		t.Fatal("the log was created without its settings")
	}
	f.config, f.configErr = map[string]string{"min.insync.replicas": "2"}, nil
	_, err := f.lead(1).Append(pt.Write("a"))
	f.wantError(err, kerr.NotEnoughReplicas)

	f.configErr = coordinator.ErrUnavailable
	f.wantError(f.send(leaderAndISR(2, 2)), nil) // an existing log needs no ZooKeeper
}

func TestGetSaysWhyAReplicaIsAbsent(t *testing.T) {
	f := newFixture(t)
	_, err := f.Get(id)
	f.wantError(err, kerr.UnknownTopicOrPartition)
	f.updateMetadata(2)
	_, err = f.Get(id)
	f.wantError(err, kerr.NotLeaderForPartition)

	p := f.lead(2)
	f.TakeOffline([]log.TopicPartition{id})
	_, err = f.Get(id)
	f.wantError(err, kerr.KafkaStorageError)
	_, err = p.Append(pt.Write("a"))
	f.wantError(err, kerr.KafkaStorageError)
}

func TestARecreatedTopicStartsEmptyAndKeepsTheOldLog(t *testing.T) {
	f := newFixture(t)
	old, request := f.lead(4, "a"), leaderAndISR(self, 0)
	request.TopicStates[0].TopicID = [16]byte{2}
	pt.Must(t, f.send(request))
	if values := pt.Values(t, f.replica()); values != "" || !old.Closed() {
		t.Errorf("the new topic holds %q, and the old replica is closed: %v", values, old.Closed())
	}
	f.wantStrayFolders(1)
}

func TestStopReplica(t *testing.T) {
	f := newFixture(t)
	p := f.lead(3, "a")
	f.wantError(f.stopReplica(2, true, pt.TopicID), kerr.FencedLeaderEpoch)
	if !p.Leading() {
		t.Fatal("a stale request stopped the replica")
	}
	pt.Must(t, f.stopReplica(3, false, pt.TopicID))
	if p.Leading() || pt.Values(t, p) != "a" {
		t.Fatal("a plain stop must end the leadership and keep the log")
	}
	pt.Must(t, f.stopReplica(4, true, pt.TopicID))
	if _, err := os.Stat(filepath.Join(f.dir, id.String())); !os.IsNotExist(err) || f.options.Logs.Get(id) != nil {
		t.Errorf("the log is still there: %v", err)
	}
	f.wantStrayFolders(0)
}

func TestDeletingAnotherTopicOfTheSameNameKeepsTheRecords(t *testing.T) {
	f := newFixture(t)
	f.lead(3, "a")
	pt.Must(t, f.stopReplica(-2, true, [16]byte{2}))
	f.wantStrayFolders(1)
}

func TestALeaderWithoutItsLogReportsTheLoss(t *testing.T) {
	for leader, want := range map[int32]int{self: 1, 2: 0} {
		f := newFixture(t)
		f.options.MayHaveLostWrites = true
		f.updateMetadata(partition.NoLeader)
		pt.Must(t, f.send(leaderAndISR(leader, 2)))
		if got := f.options.Incidents.Report().Incidents; len(got) != want || want > 0 && got[0].Kind != damage.Lost {
			t.Errorf("under leader %d the incidents are %+v", leader, got)
		}
	}
}

func TestAnInventoryAfterARewindStopsAndTruncatesReplicas(t *testing.T) {
	f := newFixture(t)
	p := f.lead(3, "a", "b", "c")
	const generation = 20_000
	request := &kmsg.LeaderAndISRRequest{ControllerEpoch: generation, BrokerEpoch: brokerEpoch}
	rewind.SetPosition(&request.UnknownTags, rewind.ZooKeeperPosition{Generation: generation, History: rewind.History{}.Begin(1)})
	rewind.SetQuery(&request.UnknownTags, rewind.Query{Truncations: []rewind.Truncation{{Topic: id.Topic, Offset: 2}}})
	response, err := f.LeaderAndISR(t.Context(), request)
	pt.Must(t, err)
	inventory := rewind.InventoryOf(&response.UnknownTags)
	if inventory == nil || len(inventory.Logs) != 1 || inventory.Logs[0].End != 2 || inventory.Logs[0].LatestEpoch != 3 {
		t.Errorf("the inventory is %+v", inventory)
	}
	if !p.Closed() || f.HasHadLeader(id) {
		t.Error("the replica still serves")
	}
	f.wantStrayFolders(1)
}

func TestTheJournalFencesAnEarlierLeadership(t *testing.T) {
	f := newFixture(t)
	journal, records := Journal{Topic: id.Topic, Replicas: f.Manager}, []log.Record{{Value: []byte("a")}}
	f.lead(1)
	f.lead(2)
	offset, err := journal.Append(0, 1, records)
	pt.Must(t, err)
	pt.Must(t, journal.AwaitReplicated(t.Context(), 0, 1, offset))

	pt.Must(t, f.send(leaderAndISR(2, 3)))
	f.lead(4)
	_, err = journal.Append(0, 2, records)
	f.wantError(err, kerr.NotLeaderForPartition)
}

func TestANewReplicaDoesNotTakeOverALogWithoutATopicID(t *testing.T) {
	for name, c := range map[string]struct {
		topicID             [16]byte
		leader, leaderEpoch int32
		isNew               bool
		adding              []int32
		wantEnd             int64
	}{
		"a new topic":                        {leader: self, isNew: true},
		"an added replica":                   {leader: 2, leaderEpoch: 3, isNew: true},
		"an added replica after a migration": {topicID: pt.TopicID, leader: 2, leaderEpoch: 3, isNew: true},
		"a replica added while it was down":  {leader: 2, leaderEpoch: 3, adding: []int32{self}},
		"a replica from before a restart":    {leader: 2, leaderEpoch: 3, wantEnd: 2},
		"a replica in sync":                  {leader: self, leaderEpoch: 3, isNew: true, wantEnd: 2},
	} {
		f := newFixture(t)
		request := leaderAndISR(self, 0)
		request.TopicStates[0].TopicID = [16]byte{}
		pt.Must(t, f.send(request))
		pt.Append(t, f.replica(), "a", "b")
		f.remove(id, kerr.NotLeaderForPartition) // as after a restart

		request = leaderAndISR(c.leader, c.leaderEpoch)
		request.TopicStates[0].TopicID, request.TopicStates[0].PartitionStates[0].IsNew = c.topicID, c.isNew
		request.TopicStates[0].PartitionStates[0].AddingReplicas = c.adding
		pt.Must(t, f.send(request))
		strays, err := filepath.Glob(filepath.Join(f.dir, "*-stray"))
		pt.Must(t, err)
		if end := f.replica().Log().EndOffset(); end != c.wantEnd || (len(strays) == 1) != (end == 0) {
			t.Errorf("%s: the log ends at %d, want %d; set aside are %q", name, end, c.wantEnd, strays)
		}
	}
}
