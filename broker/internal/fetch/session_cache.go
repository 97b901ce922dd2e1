package fetch

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// The session epochs that ask for a new session, and for no session.
	initialEpoch = 0
	finalEpoch   = -1
	// staleAfter is how long an unused session is kept.
	staleAfter = 2 * time.Minute
	// maxCachedEntries bounds the partitions of all sessions together.
	maxCachedEntries = 500_000
)

// sessionCache holds the sessions. A client that finds no slot fetches without one.
type sessionCache struct {
	slots int
	// wakeOnHighWatermark is passed on to the sessions of followers.
	wakeOnHighWatermark bool

	mu      sync.Mutex
	byID    map[int32]*session
	entries int
}

// open returns the session for a request, with the request merged in. The caller releases it.
func (c *sessionCache) open(now time.Time, request *kmsg.FetchRequest, follower bool) (s *session, incremental bool, requestErr *kerr.Error) {
	if request.SessionEpoch == initialEpoch || request.SessionEpoch == finalEpoch {
		s = newSession(request, follower, c.wakeOnHighWatermark)
		s.merge(request)
		c.replace(now, request, s)
		return s, false, nil
	}
	s, requestErr = c.resume(now, request, follower)
	if requestErr != nil {
		return nil, false, requestErr
	}
	s.merge(request)
	s.forget(request.ForgottenTopics)
	if len(s.entries) == 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !s.closed.Load() {
			c.close(s)
		}
	}
	return s, true, nil
}

// replace closes the session that a full request names, and caches s if asked to.
func (c *sessionCache) replace(now time.Time, request *kmsg.FetchRequest, s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.byID[request.SessionID]; old != nil {
		c.close(old)
	}
	s.busy, s.lastUsed, s.nextEpoch = true, now, 1
	if request.SessionEpoch == finalEpoch || s.uncacheable || !c.makeRoom(now, s) {
		return
	}
	for s.id == 0 || c.byID[s.id] != nil {
		s.id = rand.Int32()
	}
	c.byID[s.id] = s
}

// makeRoom reports whether s can be cached, evicting a session if need be. A stale session can always
// be evicted, and a consumer's can be evicted for a follower's.
func (c *sessionCache) makeRoom(now time.Time, s *session) bool {
	if c.entries+len(s.entries) > maxCachedEntries {
		return false
	}
	if len(c.byID) < c.slots {
		return true
	}
	var oldest *session
	for _, other := range c.byID {
		evictable := other.stale(now) || (s.follower && !other.follower)
		if evictable && (oldest == nil || other.lastUsed.Before(oldest.lastUsed)) {
			oldest = other
		}
	}
	if oldest != nil {
		c.close(oldest)
	}
	return oldest != nil
}

func (s *session) stale(now time.Time) bool { return !s.busy && now.Sub(s.lastUsed) > staleAfter }

func (c *sessionCache) resume(now time.Time, request *kmsg.FetchRequest, follower bool) (*session, *kerr.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.byID[request.SessionID]
	switch {
	case s == nil || s.follower != follower:
		return nil, kerr.FetchSessionIDNotFound
	case s.busy || s.nextEpoch != request.SessionEpoch:
		return nil, kerr.InvalidFetchSessionEpoch
	case s.topicIDs != (request.Version >= topicIDVersion):
		return nil, kerr.FetchSessionTopicIDError
	}
	s.busy, s.lastUsed, s.nextEpoch = true, now, s.nextEpoch%math.MaxInt32+1
	return s, nil
}

// release ends a request's use of its session.
func (c *sessionCache) release(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s.busy = false
	if s.id == 0 || s.closed.Load() {
		s.detach()
		return
	}
	c.entries += len(s.entries) - s.counted
	s.counted = len(s.entries)
	if c.entries > maxCachedEntries || s.uncacheable {
		c.close(s)
	}
}

// close forgets a session. One in use is woken, and detached when it is released.
func (c *sessionCache) close(s *session) {
	delete(c.byID, s.id)
	c.entries -= s.counted
	s.closed.Store(true)
	if s.busy {
		s.signal()
	} else {
		s.detach()
	}
}

func (c *sessionCache) sweep(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.byID {
		if s.stale(now) {
			c.close(s)
		}
	}
}
