package broker

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/log"
)

// persistInterval is how long a change may wait before it is synced to the broker's own files.
const persistInterval = time.Second

// mayDiscard suspends retention and compaction while a log's settings may come from a rewound ZooKeeper.
func (a *builder) mayDiscard(id log.TopicPartition) bool {
	replicas := a.replicas.Load()
	return replicas != nil && replicas.HasHadLeader(id) && a.member.TrustsZooKeeper()
}

// persistLastSeen keeps package lastseen's files current until the broker closes. It returns a function
// to call when settings have changed.
func (a *builder) persistLastSeen() (reconfigured func(topic string)) {
	var mu sync.Mutex
	var persisted *metadata.Image
	var stale atomic.Bool
	persist := func() {
		mu.Lock()
		defer mu.Unlock()
		a.lastSeen.Sync()
		image := a.metadata.Image()
		if !stale.Swap(false) && image == persisted {
			return
		}
		held := a.logs.PartitionsOf("")
		topics := make(map[string]*log.Config, len(held))
		for _, id := range held {
			topics[id.Topic] = &a.live.Topic(id.Topic).Log
		}
		if !a.member.TrustsZooKeeper() {
			stale.Store(true)
			return
		}
		a.lastSeen.RememberCluster(a.metadata, topics)
		persisted = image
	}
	a.onClose(persist)
	a.every(persistInterval, persist)
	return func(topic string) {
		stale.Store(true)
		// Save a changed retention at once: records that only it keeps may be acknowledged right away.
		t := a.metadata.Image().Topic(topic)
		if topic == "" || t != nil && a.hostsTopic(t) && !a.lastSeen.Remembers(topic, a.live.Topic(topic).Log) {
			persist()
		}
	}
}

func (a *builder) hostsTopic(t *metadata.Topic) bool {
	return slices.ContainsFunc(t.Partitions, func(p metadata.Partition) bool { return slices.Contains(p.Replicas, a.id) })
}

// mayLackTopics reports whether a topic that is missing from the metadata may yet come back from a broker's logs.
func (a *builder) mayLackTopics() bool {
	record := a.lastSeen.Detector.Record()
	return record.Pending || len(record.Awaited()) > 0 || a.lastSeen.Detector.Ahead()
}

func (a *builder) zooKeeperHealth(ctx context.Context) rewind.Health {
	return rewind.Health{Connected: a.zooKeeper.Connected(ctx), Ahead: a.lastSeen.Detector.Ahead(), Record: a.lastSeen.Detector.Record()}
}
