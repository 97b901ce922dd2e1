package metrics

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/broker/internal/accounting"
)

// ZooKeeper counts what a broker's sessions go through. The zero value is ready.
type ZooKeeper struct {
	disconnects, expiries atomic.Int64

	mu      sync.Mutex
	latency accounting.Histogram
}

// Returned counts a call.
func (z *ZooKeeper) Returned(took time.Duration) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.latency.Observe(took)
}

// Disconnected counts a lost connection.
func (z *ZooKeeper) Disconnected() { z.disconnects.Add(1) }

// Expired counts a lost session.
func (z *ZooKeeper) Expired() { z.expiries.Add(1) }

func (z *ZooKeeper) write(p *page) {
	z.mu.Lock()
	latency := z.latency
	z.mu.Unlock()
	p.family("histogram", "klamm_zookeeper_request_duration_seconds", "Time from a call to ZooKeeper until its answer or failure.").histogram("", &latency)
	const prefix = "kafka_server_sessionexpirelistener_"
	p.counter(prefix+"zookeeperdisconnects_total", "Lost connections to ZooKeeper.").int("", z.disconnects.Load())
	p.counter(prefix+"zookeeperexpires_total", "Times that the session with this broker's registration was lost.").int("", z.expiries.Load())
}
