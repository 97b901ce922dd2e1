package broker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/log"
)

// noteInterval is how long a change may wait to become durable in the broker's notes.
const noteInterval = time.Second

// mayDiscard holds retention and compaction back while a log's settings may be those of a ZooKeeper that went back in time.
func (a *assembly) mayDiscard(id log.TopicPartition) bool {
	replicas := a.replicas.Load()
	return replicas != nil && replicas.InService(id) && a.member.TrustsZooKeeper()
}

// keepNotes keeps the broker's notes current until it closes. It returns a function to call when settings have changed.
func (a *assembly) keepNotes() (reconfigured func()) {
	var noted atomic.Pointer[metadata.Image]
	var stale atomic.Bool
	note := func() {
		a.lastSeen.Sync()
		image := a.metadata.Image()
		if !stale.Swap(false) && image == noted.Load() {
			return
		}
		topics := map[string]log.Config{}
		for _, l := range a.logs.Logs() {
			topics[l.TopicPartition().Topic] = a.live.Topic(l.TopicPartition().Topic).Log
		}
		if !a.member.TrustsZooKeeper() {
			stale.Store(true)
			return
		}
		a.lastSeen.RememberCluster(image, topics)
		noted.Store(image)
	}
	a.onClose(note)
	a.every(noteInterval, note)
	return func() { stale.Store(true) }
}

func (a *assembly) zooKeeperHealth(ctx context.Context) rewind.Health {
	return rewind.Health{Connected: a.zooKeeper.Connected(ctx), Ahead: a.lastSeen.Memory.Ahead(), Record: a.lastSeen.Memory.Record()}
}
