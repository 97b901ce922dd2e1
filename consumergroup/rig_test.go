package consumergroup_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/zkserver"
	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

const patience = 60 * time.Second

// The tests share one real ZooKeeper, each under a chroot of its own.
var shared struct {
	once    sync.Once
	server  *zkserver.Server
	err     error
	cleanup func()
	chroots atomic.Int32
}

func TestMain(m *testing.M) {
	code := m.Run()
	if shared.cleanup != nil {
		shared.cleanup()
	}
	os.Exit(code)
}

func sharedZooKeeper(t testing.TB) string {
	install := zktest.Install(t)
	shared.once.Do(func() {
		dir, err := os.MkdirTemp("", "consumergroup")
		port, release, portErr := zktest.ReservePort()
		if shared.err = errors.Join(err, portErr); shared.err != nil {
			return
		}
		config := zkserver.Config{Dir: dir, Port: port, Tick: 100 * time.Millisecond, Quick: true}
		shared.server, shared.err = zkserver.Start(context.Background(), install, config)
		shared.cleanup = func() {
			if shared.server != nil {
				_ = shared.server.Kill()
			}
			release()
			_ = os.RemoveAll(dir)
		}
	})
	must(t, shared.err)
	return shared.server.Addr()
}

// rig plays the controller and the replicated journal for any number of coordinators.
type rig struct {
	t            testing.TB
	addr, chroot string
	operator     *zk.Conn
	journal      *journal
	partitions   int32
	epoch        int32
	config       consumergroup.Config
	session      time.Duration
	logs         lockedBuffer
}

type quiet struct{}

func (quiet) Printf(string, ...any) {}

func newRig(t testing.TB, partitions int32) *rig {
	r := &rig{
		t: t, addr: sharedZooKeeper(t), chroot: fmt.Sprint("/rig", shared.chroots.Add(1)),
		journal: newJournal(), partitions: partitions, epoch: -1, session: 20 * time.Second,
		config: consumergroup.Config{
			MinSessionTimeout: 100 * time.Millisecond, MaxSessionTimeout: time.Hour, CommitTimeout: patience,
			OffsetsRetention: time.Hour, RetentionCheckInterval: time.Hour, MaxGroupSize: 100, MaxMetadataBytes: 4096,
		},
	}
	var err error
	r.operator, _, err = zk.Connect([]string{r.addr}, r.session, zk.WithLogger(quiet{}))
	must(t, err)
	t.Cleanup(func() {
		r.operator.Close()
		if t.Failed() {
			t.Log(r.logs.String())
		}
	})
	return r
}

func (r *rig) PartitionCount(topic string) int32 {
	return map[string]int32{consumergroup.OffsetsTopic: r.partitions, "orders": 4, "audit": 2, "wide": 6000}[topic]
}

// broker is a coordinator whose link to ZooKeeper can be made to fail.
type broker struct {
	*consumergroup.Coordinator
	t    testing.TB
	id   int32
	link *link
}

func (r *rig) broker(id int32) *broker {
	link := newLink(r.t, r.addr)
	logger := zerolog.New(&r.logs).With().Int32("broker", id).Logger()
	client, err := coordinator.Connect(r.t.Context(), coordinator.Options{
		Connect: link.addr() + r.chroot, SessionTimeout: r.session, ConnectionTimeout: patience, Logger: logger,
	})
	must(r.t, err)
	c := consumergroup.New(consumergroup.Options{
		Config: r.config, BrokerID: id, Journal: r.journal, Topics: r, ZooKeeper: client, Logger: logger,
	})
	r.t.Cleanup(func() { c.Close(); client.Close() })
	return &broker{c, r.t, id, link}
}

// leader starts a broker and elects it.
func (r *rig) leader(id int32) *broker {
	b := r.broker(id)
	r.elect(b)
	return b
}

// appoint writes a partition's state as a controller does, and returns the partition epoch.
func (r *rig) appoint(partition, leader int32) int32 {
	path := fmt.Sprintf("/brokers/topics/%s/partitions/%d/state", consumergroup.OffsetsTopic, partition)
	return r.set(path, fmt.Sprintf(`{"version":1,"leader":%d,"leader_epoch":%d,"controller_epoch":1,"isr":[%d]}`, leader, r.epoch, leader))
}

// elect gives b every partition, tells only b, and waits until it has loaded them.
func (r *rig) elect(b *broker) {
	r.epoch++
	for p := range r.partitions {
		b.OnElection(p, r.epoch, r.appoint(p, b.id))
	}
	eventually(r.t, "the groups are loaded", func() bool {
		return b.ListGroups(r.t.Context(), &kmsg.ListGroupsRequest{}).ErrorCode == 0
	})
}

// set writes a znode as an operator does, with its parents, and returns its version.
func (r *rig) set(path, data string) int32 {
	r.t.Helper()
	full := r.chroot + path
	stat, err := r.operator.Set(full, []byte(data), -1)
	if !errors.Is(err, zk.ErrNoNode) {
		must(r.t, err)
		return stat.Version
	}
	r.create(path, data, 0)
	return 0
}

func (r *rig) create(path, data string, flags int32) {
	r.t.Helper()
	full := r.chroot + path
	for i := 1; i < len(full); i++ {
		if full[i] == '/' {
			_, _ = r.operator.Create(full[:i], nil, 0, zk.WorldACL(zk.PermAll))
		}
	}
	_, err := r.operator.Create(full, []byte(data), flags, zk.WorldACL(zk.PermAll))
	must(r.t, err)
}

func (r *rig) remove(path string) {
	r.t.Helper()
	must(r.t, r.operator.Delete(r.chroot+path, -1))
}

const absent = "<no such znode>"

func (r *rig) get(path string) string {
	r.t.Helper()
	data, _, err := r.operator.Get(r.chroot + path)
	if errors.Is(err, zk.ErrNoNode) {
		return absent
	}
	must(r.t, err)
	return string(data)
}

func (r *rig) children(path string) []string {
	r.t.Helper()
	names, _, err := r.operator.Children(r.chroot + path)
	if !errors.Is(err, zk.ErrNoNode) {
		must(r.t, err)
	}
	return names
}

// zxid counts ZooKeeper's transactions. A multi that fails is one too, as is the end of another test's session.
func (r *rig) zxid() int64 {
	r.set("/clock", "")
	_, stat, err := r.operator.Get(r.chroot + "/clock")
	must(r.t, err)
	return stat.Mzxid
}

func (r *rig) expect(path, want string) {
	r.t.Helper()
	equal(r.t, path, r.get(path), want)
}

func (r *rig) await(path, want string) {
	r.t.Helper()
	eventually(r.t, path+" holds "+want, func() bool { return r.get(path) == want })
}

func commitRequest(group, topic string, offsets ...int64) *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Version, req.Group, req.Topics = 9, group, []kmsg.OffsetCommitRequestTopic{{Topic: topic}}
	for partition, offset := range offsets {
		p := kmsg.NewOffsetCommitRequestTopicPartition()
		p.Partition, p.Offset = int32(partition), offset
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return req
}

// send returns the first error in the reply to a commit.
func (b *broker) send(req *kmsg.OffsetCommitRequest) error {
	return commitError(b.OffsetCommit(req)(b.t.Context()))
}

func commitError(resp *kmsg.OffsetCommitResponse) error {
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 {
				return kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	return nil
}

// commit stores offsets for partitions 0, 1 ... of "orders".
func (b *broker) commit(group string, offsets ...int64) {
	b.t.Helper()
	must(b.t, b.send(commitRequest(group, "orders", offsets...)))
}

// fetch asks for one partition of "orders". A group's error is put on the partition.
func (b *broker) fetch(version int16, group string, partition int32) kmsg.OffsetFetchResponseTopicPartition {
	req := &kmsg.OffsetFetchRequest{Version: version, Group: group, RequireStable: version >= 7}
	req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: "orders", Partitions: []int32{partition}}}
	resp := b.OffsetFetch(b.t.Context(), req)
	if version >= 2 && resp.ErrorCode != 0 {
		return kmsg.OffsetFetchResponseTopicPartition{Offset: -1, ErrorCode: resp.ErrorCode}
	}
	return resp.Topics[0].Partitions[0]
}

// expect checks the offsets of partitions 0, 1 ... of "orders".
func (b *broker) expect(group string, offsets ...int64) {
	b.t.Helper()
	for partition, want := range offsets {
		got := b.fetch(7, group, int32(partition))
		must(b.t, kerr.ErrorForCode(got.ErrorCode))
		equal(b.t, fmt.Sprintf("offset of %.40q in orders-%d", group, partition), got.Offset, want)
	}
}

func (b *broker) describe(group string) kmsg.DescribeGroupsResponseGroup {
	return b.DescribeGroups(b.t.Context(), &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{group}}).Groups[0]
}

func (b *broker) deleteGroup(group string) error {
	return kerr.ErrorForCode(b.DeleteGroups(b.t.Context(), &kmsg.DeleteGroupsRequest{Groups: []string{group}}).Groups[0].ErrorCode)
}

func (b *broker) list(states ...string) (groups []string) {
	for _, g := range b.ListGroups(b.t.Context(), &kmsg.ListGroupsRequest{Version: 5, StatesFilter: states}).Groups {
		groups = append(groups, g.Group)
	}
	return groups
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

func (b *lockedBuffer) lines(containing string) (found []string) {
	for line := range strings.Lines(b.String()) {
		if strings.Contains(line, containing) {
			found = append(found, line)
		}
	}
	return found
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func refused(t testing.TB, what string, got error, want *kerr.Error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %s", what, got, want.Message)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
