package ledger

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const (
	pace           = 20 * time.Millisecond // between one client's requests
	replicaTimeout = time.Second           // for the broker to hear from its followers
	socketTimeout  = 2 * replicaTimeout
)

// Load is a set of clients that keep one topic busy. Each partition has an
// idempotent producer and a consumer, and each broker a producer that writes to
// it whether or not it leads.
type Load struct {
	t          harness.T
	cluster    *harness.Cluster
	topic      string
	brokers    map[int32]*harness.Broker
	partitions []*partition
	writers    atomic.Int32

	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
}

type partition struct {
	id int32

	mu           sync.Mutex
	leader       int32
	leaderEpoch  int32
	acknowledged time.Time // when the latest acknowledged write was first sent
	lastProblem  string
	history      History
}

// Start begins to load a topic, which must exist and be empty, and returns once
// every partition takes writes.
func Start(t harness.T, cluster *harness.Cluster, topic string) *Load {
	t.Helper()
	l := &Load{t: t, cluster: cluster, topic: topic, brokers: map[int32]*harness.Broker{}}
	l.ctx, l.stop = context.WithCancel(t.Context())
	t.Cleanup(l.halt)
	for _, b := range cluster.Brokers {
		l.brokers[b.ID] = b
	}
	for id := range int32(len(cluster.EndOffsets(topic))) {
		l.partitions = append(l.partitions, &partition{id: id, leader: -1, leaderEpoch: -1})
	}
	for id := range l.brokers {
		l.wg.Go(func() { l.followMetadata(id) })
	}
	for _, p := range l.partitions {
		l.wg.Go(func() { l.produceInOrder(p) })
		l.wg.Go(func() { l.consume(p) })
	}
	l.WaitForProgress()
	// From here on offset 0 is taken, so an error reply that names it is wrong.
	for id := range l.brokers {
		l.wg.Go(func() { l.produceBlindly(id) })
	}
	return l
}

// WaitForProgress waits until every partition has acknowledged a write sent after this call.
func (l *Load) WaitForProgress() {
	l.t.Helper()
	since := time.Now()
	harness.Eventually(l.t, "every partition of "+l.topic+" takes writes", func() error {
		for _, p := range l.partitions {
			if err := p.writtenSince(since); err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *partition) writtenSince(since time.Time) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.acknowledged.Before(since) {
		return fmt.Errorf("partition %d (leader %d, epoch %d): %s", p.id, p.leader, p.leaderEpoch, p.lastProblem)
	}
	return nil
}

func (l *Load) halt() {
	l.stop()
	l.wg.Wait()
}

// pause spaces a client's requests, and reports whether it should go on.
func (l *Load) pause(d time.Duration) bool {
	select {
	case <-l.ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// followMetadata keeps the newest leader that any broker has named. Like the Java
// client it never returns to an older epoch, which is what the promises rest on.
func (l *Load) followMetadata(broker int32) {
	conn := wire.New(l.brokers[broker].Addr(), socketTimeout)
	defer conn.Close()
	for l.pause(5 * pace) {
		response, err := conn.Do(wire.Metadata(l.topic))
		if err != nil {
			continue
		}
		for _, seen := range response.(*kmsg.MetadataResponse).Topics[0].Partitions {
			p := l.partitions[seen.Partition]
			p.update(func() {
				switch {
				case seen.Leader < 0:
				case seen.LeaderEpoch > p.leaderEpoch:
					p.leader, p.leaderEpoch = seen.Leader, seen.LeaderEpoch
				case seen.LeaderEpoch == p.leaderEpoch && seen.Leader != p.leader:
					p.badReply("brokers %d and %d both lead epoch %d", p.leader, seen.Leader, p.leaderEpoch)
				}
			})
		}
	}
}

func (p *partition) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

// badReply needs p.mu.
func (p *partition) badReply(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if len(p.history.BadReplies) < 100 && !slices.Contains(p.history.BadReplies, text) {
		p.history.BadReplies = append(p.history.BadReplies, text)
	}
}

// leaderConn is one client's connection to whichever broker leads a partition.
type leaderConn struct {
	*wire.Conn
	leader, epoch int32
}

// follow points c at the present leader, and reports whether one is known.
func (l *Load) follow(p *partition, c *leaderConn) bool {
	before := c.leader
	p.update(func() { c.leader, c.epoch = p.leader, p.leaderEpoch })
	leader, known := l.brokers[c.leader]
	if known && (c.Conn == nil || c.leader != before) {
		c.close()
		c.Conn = wire.New(leader.Addr(), socketTimeout)
	}
	return known
}

func (c *leaderConn) close() {
	if c.Conn != nil {
		c.Close()
	}
}

var padding = strings.Repeat(".", 80)

func (v Value) encode() []byte { return []byte(v.String() + " " + padding) }

// decode returns a value that nobody sent for bytes that encode would not write.
func decode(data []byte) Value {
	var v Value
	if _, err := fmt.Sscanf(string(data), "%d:%d", &v.Writer, &v.Count); err != nil || !slices.Equal(v.encode(), data) {
		return Value{-1, -1}
	}
	return v
}
