package compat

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const rackSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"

// exchange is one reply, masked and laid out by field.
type exchange struct {
	api, label string
	version    int16
	fields     fields
}

type apiVersion struct {
	key     kmsg.Key
	version int16
}

// side is a cluster of one kind. Broker 1 is the controller and every coordinator,
// and broker 2 stands in another rack.
type side struct {
	*stage
	// conn leads to broker 1, and in second to broker 2.
	conn   *wire.Conn
	second *side
}

// stage is what the two ends of a side share.
type stage struct {
	*masks
	cluster *harness.Cluster
	// served is what the broker advertises, and advertised the part of klamm's that the scripts send.
	served, advertised map[kmsg.Key]kmsg.ApiVersionsResponseApiKey
	asked              map[apiVersion]bool
	topicIDs           map[string][16]byte
	chroot, spareDir   string

	t          *testing.T
	transcript []exchange
}

func newSide(t *testing.T, zooKeeper *harness.ZooKeeper, kind harness.Kind, change func(*harness.Options)) *side {
	st := newStage(t, zooKeeper, kind, change)
	s := st.withBroker(kind)
	s.second = st.withBroker(kind)
	first, second := st.cluster.Broker(1), st.cluster.Broker(2)
	first.Settings["broker.rack"], second.Settings["broker.rack"] = "east", "west"
	second.Settings["log.dirs"] += "," + s.spareDir
	s.begin()
	second.Start()
	s.awaitCoordinators()
	return s
}

func newStage(t *testing.T, zooKeeper *harness.ZooKeeper, kind harness.Kind, change func(*harness.Options)) *stage {
	if kind != harness.KRaft {
		zooKeeper = zooKeeper.Under("/" + string(kind))
	}
	c := harness.Start(t, *changed(&harness.Options{ZooKeeper: zooKeeper, KRaft: kind == harness.KRaft, Settings: map[string]string{
		"auto.leader.rebalance.enable": "false",
		"replica.selector.class":       rackSelector,
		"log.index.size.max.bytes":     "16384",
		"zookeeper.session.timeout.ms": "120000",
	}}, change))
	st := &stage{
		masks: newMasks(), cluster: c, t: t, chroot: "/" + string(kind), spareDir: filepath.Join(c.Dir, "spare"),
		served: map[kmsg.Key]kmsg.ApiVersionsResponseApiKey{}, asked: map[apiVersion]bool{}, topicIDs: map[string][16]byte{},
	}
	st.texts[c.Dir] = "<dir>"
	return st
}

// withBroker adds a broker without starting it, and returns the end that leads to it.
func (st *stage) withBroker(kind harness.Kind) *side {
	b := st.cluster.Add(kind)
	_, port, _ := strings.Cut(b.SecureAddr(), ":")
	st.ports[port] = fmt.Sprintf("<secure port of %d>", b.ID)
	_, port, _ = strings.Cut(b.Addr(), ":")
	st.ports[port] = fmt.Sprintf("<port of %d>", b.ID)
	s := &side{stage: st, conn: wire.New(b.Addr(), harness.Patience)}
	st.t.Cleanup(s.conn.Close)
	return s
}

// begin starts broker 1, and has it make the internal topics while it is alone.
func (s *side) begin() {
	b := s.cluster.Broker(1)
	if !b.Running() {
		b.Launch()
	}
	b.WaitStarted()
	s.advertised = s.served
	for _, api := range send[*kmsg.ApiVersionsResponse](s, &kmsg.ApiVersionsRequest{}).ApiKeys {
		s.served[kmsg.Key(api.ApiKey)] = api
	}
	for kind := range int8(2) {
		await(s, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: kind}, func(r *kmsg.FindCoordinatorResponse) bool { return r.ErrorCode == 0 })
	}
}

// beginAlone is begin for a side of one broker, which stands for the second too.
func (s *side) beginAlone() {
	s.second = s
	s.begin()
	s.awaitCoordinators()
}

// playVersions has the scripts send both sides those of klamm's versions that the Kafka release has too.
func playVersions(kafka, klamm *side, shared func(kmsg.Key, int16) bool) {
	played := map[kmsg.Key]kmsg.ApiVersionsResponseApiKey{}
	for key, api := range klamm.served {
		for api.MinVersion <= api.MaxVersion && !shared(key, api.MinVersion) {
			api.MinVersion++
		}
		for api.MinVersion <= api.MaxVersion && !shared(key, api.MaxVersion) {
			api.MaxVersion--
		}
		if api.MinVersion <= api.MaxVersion {
			played[key] = api
		}
	}
	kafka.advertised, klamm.advertised = played, played
}

// checkAsked fails for each version that the broker serves and is due, unless a script has sent it.
func (s *side) checkAsked(t *testing.T, due func(kmsg.Key, int16) bool) {
	for key, api := range s.served {
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			if due(key, version) && !s.asked[apiVersion{key, version}] {
				t.Errorf("no script sends %s v%d", key.Name(), version)
			}
		}
	}
}

func (s *side) awaitCoordinators() {
	s.cluster.WaitForBrokers()
	s.cluster.WaitHealthy()
	await(s, &kmsg.ListGroupsRequest{}, func(r *kmsg.ListGroupsResponse) bool { return r.ErrorCode == 0 })
	await(s, &kmsg.ListTransactionsRequest{}, func(r *kmsg.ListTransactionsResponse) bool { return r.ErrorCode == 0 })
	for _, key := range []string{"a", "b", "c"} { // one for each partition of the journals
		await(s, &kmsg.OffsetFetchRequest{Version: 7, Group: key}, func(r *kmsg.OffsetFetchResponse) bool { return r.ErrorCode == 0 })
		await(s, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{key}}, func(r *kmsg.DescribeTransactionsResponse) bool {
			return r.TransactionStates[0].ErrorCode == 105
		})
	}
	await(s, initProducer(4, nil), func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode == 0 })
}

func (s *side) play(t *testing.T, sc script) []exchange {
	s.t, s.transcript = t, nil
	sc.play(s)
	return s.transcript
}

// versions lists those that klamm advertises and the Kafka release has.
func (s *side) versions(key kmsg.Key) (versions []int16) {
	for v := s.advertised[key].MinVersion; v <= s.advertised[key].MaxVersion; v++ {
		versions = append(versions, v)
	}
	return versions
}

func (s *side) note(api string, version int16, label string, value any) {
	s.transcript = append(s.transcript, exchange{api, label, version, s.flatten(value)})
}

// ask sends a request at one version and notes the reply, which is nil if the broker hung up.
func (s *side) ask(label string, version int16, request kmsg.Request) kmsg.Response {
	s.t.Helper()
	request.SetVersion(version)
	key := kmsg.Key(request.Key())
	response, err := s.conn.Do(request)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		s.t.Fatalf("%s v%d: %s: %v", key.Name(), version, label, err)
	case err != nil:
		s.note(key.Name(), version, label, "hung up")
		return nil
	}
	s.asked[apiVersion{key, version}] = true
	s.note(key.Name(), version, label, response)
	return response
}

// since asks in every version from the given one on.
func (s *side) since(first int16, label string, request kmsg.Request) {
	s.t.Helper()
	for _, version := range s.versions(kmsg.Key(request.Key())) {
		if version >= first {
			s.ask(label, version, request)
		}
	}
}

func (s *side) each(label string, request kmsg.Request) {
	s.t.Helper()
	s.since(0, label, request)
}

func (s *side) latest(label string, request kmsg.Request) kmsg.Response {
	s.t.Helper()
	return s.ask(label, s.advertised[kmsg.Key(request.Key())].MaxVersion, request)
}

// send makes a request that is not compared.
func send[R kmsg.Response](s *side, request kmsg.Request) R {
	s.t.Helper()
	response, err := s.conn.Do(request)
	harness.Check(s.t, err)
	return response.(R)
}

// await repeats a request, without comparing, until its reply is good.
func await[R kmsg.Response](s *side, request kmsg.Request, good func(R) bool) (response R) {
	s.t.Helper()
	harness.Eventually(s.t, kmsg.NameForKey(request.Key())+" has the awaited answer", func() error {
		if response = send[R](s, request); !good(response) {
			return fmt.Errorf("%s answers %+v", s.cluster.Broker(1), response)
		}
		return nil
	})
	return response
}

// Assignments that many scripts use.
var (
	onFirst  = [][]int32{{1}}
	twoOnOne = [][]int32{{1}, {1}}
	// spread gives broker 1 a partition of its own, one that it leads, one that it follows and one that it lacks.
	spread = [][]int32{{1}, {1, 2}, {2, 1}, {2}}
)

// topic creates a topic, with settings written "key=value", and waits until both brokers know it.
func (s *side) topic(name string, assignment [][]int32, settings ...string) string {
	s.t.Helper()
	if len(assignment[0]) != len(assignment[len(assignment)/2]) { // which CreateTopics refuses
		partitions := map[int][]int32{}
		maps.Insert(partitions, slices.All(assignment))
		data, err := json.Marshal(map[string]any{"version": 1, "partitions": partitions})
		harness.Check(s.t, err)
		put(s.t, s.cluster, s.chroot+"/brokers/topics/"+name, string(data))
		s.awaitTopic(name, len(assignment))
		return name
	}
	request := create(assigned(name, assignment, settings...))
	request.Version = 7
	if reply := send[*kmsg.CreateTopicsResponse](s, request).Topics[0]; reply.ErrorCode != 0 {
		s.t.Fatalf("creating %s: %+v", name, reply)
	}
	s.awaitTopic(name, len(assignment))
	return name
}

func (s *side) awaitTopic(name string, partitions int) {
	s.t.Helper()
	for _, end := range []*side{s, s.second} {
		s.topicIDs[name] = await(end, wire.Metadata(name), func(r *kmsg.MetadataResponse) bool {
			ready := r.Topics[0].Partitions
			return len(ready) == partitions && !slices.ContainsFunc(ready, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader < 0 })
		}).Topics[0].TopicID
	}
	s.ids[s.topicIDs[name]] = name
	for partition := int32(0); s.cluster.ZooKeeper == nil && int(partition) < partitions; partition++ {
		// On KRaft a broker lists a partition before it leads it.
		await(s, wire.LatestOffset(name, partition, wire.AnyEpoch), func(r *kmsg.ListOffsetsResponse) bool { return wire.Listed(r).ErrorCode == 0 })
	}
}

// drop deletes topics and waits until nothing is left of them.
func (s *side) drop(names ...string) {
	s.t.Helper()
	send[*kmsg.DeleteTopicsResponse](s, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: names})
	for _, name := range names {
		awaitNoZnode(s.t, s.cluster, "/admin/delete_topics/"+name)
		for _, end := range []*side{s, s.second} {
			await(end, wire.Metadata(name), func(r *kmsg.MetadataResponse) bool { return r.Topics[0].ErrorCode != 0 })
		}
	}
}

func awaitNoZnode(t *testing.T, c *harness.Cluster, path string) {
	t.Helper()
	harness.Eventually(t, path+" is gone", func() error {
		data, err := c.ZooKeeper.Get(path)
		if errors.Is(err, harness.ErrNoNode) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("it holds %q", data))
	})
}

// A table is a set of named cases, played in the order of their names.
type table[T any] map[string]T

func (cases table[T]) all(yield func(string, T) bool) {
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		if !yield(name, cases[name]) {
			return
		}
	}
}

// eachOf asks every request in every version from the given one on.
func (s *side) eachOf(first int16, requests table[kmsg.Request]) {
	s.t.Helper()
	for label, request := range requests.all {
		s.since(first, label, request)
	}
}
