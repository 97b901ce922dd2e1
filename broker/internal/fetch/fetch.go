// Package fetch serves Fetch requests. It owns the incremental fetch sessions (KIP-227) and the wait
// for fetch.min.bytes.
//
// A session watches its partitions and reads only those that changed, so an idle partition costs
// nothing. There is no purgatory: a waiting fetch blocks its connection's goroutine on one timer and
// one channel, and reads again when it is woken. A Service is safe for concurrent use.
package fetch

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/throttle"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

// The first Fetch version with each feature.
const (
	magic1Version       = 2
	magic2Version       = 4
	storageErrorVersion = 6
	zstdVersion         = 10
	anyReplicaVersion   = 11
	topicIDVersion      = 13
	replicaStateVersion = 15
	leaderHintVersion   = 16
)

// maxWait caps fetch.max.wait.ms, because a closed connection is not noticed while its fetch waits.
const maxWait = 5 * time.Minute

// maxConvertedBytes bounds a response in an old message format, which is built in memory.
const maxConvertedBytes = 4 << 20

// Replicas finds a local replica, or says why there is none.
type Replicas interface {
	Get(log.TopicPartition) (*partition.Partition, error)
}

// Options configure a Service.
type Options struct {
	Replicas Replicas
	Metadata *metadata.Cache
	Settings func(topic string) *settings.Topic
	// MaxBytes is fetch.max.bytes.
	MaxBytes int
	// SessionSlots is max.incremental.fetch.session.cache.slots.
	SessionSlots int
	// Throttle limits the bytes sent to followers outside the ISR (KIP-73). It may be nil.
	Throttle *throttle.Throttle
	// ByRack redirects a consumer to a follower in its own rack (KIP-392).
	ByRack bool
}

// Service serves fetches.
type Service struct {
	options  Options
	sessions sessionCache
}

// New returns a service without sessions.
func New(options Options) *Service {
	return &Service{options, sessionCache{slots: options.SessionSlots, wakeOnHighWatermark: options.ByRack, byID: map[int32]*session{}}}
}

// Sweep evicts the sessions that have been unused for too long. The broker calls it periodically.
func (s *Service) Sweep() { s.sessions.sweep(time.Now()) }

// Fetch serves a request that arrived on the named listener. It blocks for up to the request's MaxWaitMillis.
func (s *Service) Fetch(ctx context.Context, listener string, request *kmsg.FetchRequest) server.Reply {
	response := kmsg.NewPtrFetchResponse()
	response.Version = request.Version
	reader := readerOf(request)
	session, incremental, requestErr := s.sessions.open(time.Now(), request, reader.IsFollower())
	if requestErr != nil {
		response.ErrorCode = requestErr.Code
		return server.Reply{Response: response}
	}
	defer s.sessions.release(session)

	f := delayedFetch{options: &s.options, listener: listener, request: request, reader: reader, session: session}
	f.throttling = reader.IsFollower() && s.options.Throttle.Active()
	f.redirecting = s.options.ByRack && request.Rack != "" && reader.Replica == partition.Consumer
	f.run(ctx)
	if f.throttling {
		f.recordThrottled()
	}
	if len(session.entries) > 0 || !incremental { // forgetting the last partition ends a session
		response.SessionID = session.id
	}
	records := f.respond(response, incremental)
	if request.Version >= leaderHintVersion {
		hintLeaders(response, s.options.Metadata.Image(), listener)
	}
	return server.Reply{Response: response, Records: records}
}

func readerOf(request *kmsg.FetchRequest) partition.FetchParams {
	reader := partition.FetchParams{
		Replica:       request.ReplicaID,
		BrokerEpoch:   -1,
		ReadCommitted: request.IsolationLevel == 1,
		AnyReplica:    request.Version >= anyReplicaVersion,
	}
	switch {
	case request.Version >= replicaStateVersion:
		reader.Replica, reader.BrokerEpoch = request.ReplicaState.ID, request.ReplicaState.Epoch
	case request.Version < magic1Version:
		reader.OldFormat = new(int8(0))
	case request.Version < magic2Version:
		reader.OldFormat = new(int8(1))
	}
	if epoch, found := tagged.BrokerEpochs.Int64(&request.UnknownTags); found {
		reader.BrokerEpoch = epoch
	}
	reader.Replica = max(reader.Replica, partition.Consumer) // Fetch treats the debugging replica id as a consumer
	if tagged.Repair.IsSet(&request.UnknownTags) {
		reader.Replica = partition.DebuggingReplica
	}
	return reader
}

// delayedFetch is one Fetch request while it is being served.
type delayedFetch struct {
	options  *Options
	request  *kmsg.FetchRequest
	reader   partition.FetchParams
	session  *session
	listener string

	throttling, redirecting bool
	// throttleDelay is how long until the throttle may release withheld records, or zero.
	throttleDelay time.Duration
}

// run reads until the response is complete (see tryComplete), the wait expires or the session is closed.
func (f *delayedFetch) run(ctx context.Context) {
	complete := f.tryComplete()
	if complete || f.request.MaxWaitMillis <= 0 || len(f.session.entries) == 0 {
		return
	}
	if f.reader.IsFollower() && f.session.id != 0 && f.request.SessionEpoch == initialEpoch {
		return // respond at once: a follower that disconnects before it has the session id cannot close the session
	}
	wait := min(time.Duration(f.request.MaxWaitMillis)*time.Millisecond, maxWait)
	if f.throttleDelay > 0 {
		wait = min(wait, f.throttleDelay)
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for expired := false; !expired; {
		f.releaseSpans()
		select {
		case <-f.session.wake:
		case <-timer.C:
			expired = true
		case <-ctx.Done():
			expired = true
		}
		complete = f.tryComplete()
		if complete || f.session.closed.Load() {
			return
		}
	}
}

// tryComplete reads every partition that may have changed, and reports whether to respond now. It does when it
// has MinBytes, or when a partition has an error, a diverging epoch, an epoch start, a preferred
// replica, more records than one read returns, or a new high watermark that the follower wants at once.
// The first batch is returned even if it exceeds the size limits (KIP-74).
func (f *delayedFetch) tryComplete() (respondNow bool) {
	budget, total, throttledBytes := min(int(f.request.MaxBytes), f.options.MaxBytes), 0, 0
	if f.reader.OldFormat != nil {
		budget = min(budget, maxConvertedBytes)
	}
	for _, e := range f.session.collectChanged() {
		limit := max(min(int(e.maxBytes), budget-total), 0)
		e.result, e.err = f.readEntry(e, limit, total == 0)
		e.preferred = metadata.NoBroker
		switch {
		case f.throttling:
			throttledBytes = f.applyThrottle(e, throttledBytes)
		case f.redirecting:
			e.preferred = f.preferredReplica(e)
			if e.preferred != metadata.NoBroker {
				dropRecords(e)
				respondNow = true
			}
		}
		total += e.result.Len()
		respondNow = respondNow || (f.session.wakeOnHighWatermark && f.session.id != 0 && e.result.HighWatermark != e.sent.highWatermark)
		// A read covers one segment. If it stopped short of the log end, waiting would not make it longer.
		respondNow = respondNow || e.err != nil || e.result.DivergingEpoch != nil || e.result.EpochStart != nil || (e.result.More && e.result.Len() > 0)
	}
	return respondNow || total >= int(f.request.MinBytes)
}

func (f *delayedFetch) readEntry(e *cachedPartition, maxBytes int, atLeastOneBatch bool) (partition.FetchResult, error) {
	if e.partition == nil || e.partition.Closed() {
		p, err := f.find(e.key)
		e.attach(p)
		if err != nil {
			return partition.FetchResult{}, err
		}
	}
	if f.request.Version < zstdVersion {
		switch topic := f.options.Settings(e.topic); {
		case topic.Log.Compression == "zstd":
			return partition.FetchResult{}, kerr.UnsupportedCompressionType
		case f.reader.OldFormat != nil && (!topic.DownConversion || f.reader.IsFollower()):
			return partition.FetchResult{}, kerr.UnsupportedVersion
		}
	}
	fetched, err := e.partition.Fetch(f.reader, e.position, maxBytes, atLeastOneBatch)
	if err != nil && e.position.LeaderEpoch == partition.NoEpoch && errors.Is(err, kerr.UnknownLeaderEpoch) {
		err = kerr.NotLeaderForPartition // the fetcher is not a replica, and it sent no epoch that could be unknown
	}
	return fetched, err
}

// find returns the local replica. For a topic id (KIP-516) it also checks that the log belongs to that topic.
func (f *delayedFetch) find(k key) (*partition.Partition, error) {
	id := log.TopicPartition{Topic: k.topic, Partition: k.index}
	if !f.session.topicIDs {
		return f.options.Replicas.Get(id)
	}
	topic := f.options.Metadata.Image().TopicByID(k.topicID)
	if topic == nil {
		return nil, kerr.UnknownTopicID
	}
	id.Topic = topic.Name
	p, err := f.options.Replicas.Get(id)
	if err != nil {
		return nil, err
	}
	if held := p.Log().TopicID(); held != k.topicID && held != [16]byte{} {
		return nil, kerr.InconsistentTopicID
	}
	return p, nil
}

func (f *delayedFetch) releaseSpans() {
	for _, e := range f.session.active {
		e.result.Span.Release()
		e.result.Span = log.Span{}
	}
}
