package kerberos

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// maxReplayEntries bounds a ReplayCache. It is 800 logins a second under the usual clockskew, at 24 bytes each.
const maxReplayEntries = 250_000

// ErrTransient marks a refusal that the same client may get past by trying again. As in Kafka, the
// connection should just be closed, since clients give up for good once they are told that a login failed.
var ErrTransient = errors.New("the client may try again")

var (
	errReplay    = fmt.Errorf("its authenticator has been used before; %w", ErrTransient)
	errForgotten = fmt.Errorf("its authenticator is older than this broker remembers, and may be a replay; %w", ErrTransient)
	errFull      = fmt.Errorf("too many principals have logged in lately to remember one more; %w", ErrTransient)
)

// ReplayCache remembers the authenticators that a broker's listeners have taken, until they are too old to
// be taken again (RFC 4120, section 3.2.3). It knows each by its ciphertext, which cannot be changed
// without the session key, and by nothing that travels in the clear.
//
// It never forgets one silently. Whatever is as old as something that it has dropped, or older than the
// cache itself, is refused too. When full, it drops the older half of the client that has the most, so a
// client that floods it gets in nobody's way but its own.
type ReplayCache struct {
	began time.Time
	limit int

	mu      sync.Mutex
	clients map[digest]*history
	// size counts the authenticators and the clients.
	size int
	// keep is the longest clockskew of any listener so far.
	keep  time.Duration
	swept time.Time
	// forgotten is the latest stamp that was dropped for its age.
	forgotten int64
}

type digest [16]byte

func digestOf(data []byte) digest {
	sum := sha256.Sum256(data)
	return digest(sum[:len(digest{})])
}

// sighting is one authenticator, with the client's time in microseconds.
type sighting struct {
	stamp int64
	digest
}

func compareSightings(a, b sighting) int {
	return cmp.Or(cmp.Compare(a.stamp, b.stamp), bytes.Compare(a.digest[:], b.digest[:]))
}

// history is one client's sightings, in order.
type history struct {
	seen []sighting
	// forgotten is the latest stamp that was dropped for room.
	forgotten int64
}

// NewReplayCache returns an empty cache.
func NewReplayCache() *ReplayCache {
	return &ReplayCache{began: time.Now(), limit: maxReplayEntries, clients: map[digest]*history{}}
}

// admit records an authenticator whose stamp is within skew of now. With proved set, the rest of the
// exchange shows that the client is there, so only a known replay is refused.
func (r *ReplayCache) admit(client name, authenticator []byte, stamp time.Time, skew time.Duration, proved bool) error {
	who, entry := digestOf([]byte(client.text())), sighting{stamp.UnixMicro(), digestOf(authenticator)}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if r.keep = max(r.keep, skew); now.Sub(r.swept) > r.keep/16 {
		r.sweep(now)
	}
	h := cmp.Or(r.clients[who], new(history))
	if _, seen := slices.BinarySearchFunc(h.seen, entry, compareSightings); seen {
		return errReplay
	}
	// The cache's age is by the monotonic clock, so that it still holds after the wall clock has been set.
	if !proved && (now.Sub(stamp) > now.Sub(r.began) || entry.stamp <= max(r.forgotten, h.forgotten)) {
		return errForgotten
	}
	for r.size+2 > r.limit {
		if !r.makeRoom() {
			return errFull
		}
	}
	if r.clients[who] == nil {
		r.clients[who] = h
		r.size++
	}
	at, _ := slices.BinarySearchFunc(h.seen, entry, compareSightings)
	h.seen = slices.Insert(h.seen, at, entry)
	r.size++
	return nil
}

// drop removes a client's oldest n, and returns the latest stamp among them.
func (r *ReplayCache) drop(h *history, n int) (latest int64) {
	if n > 0 {
		latest, h.seen = h.seen[n-1].stamp, slices.Clone(h.seen[n:])
		r.size -= n
	}
	return latest
}

func (r *ReplayCache) sweep(now time.Time) {
	r.swept = now
	oldest := sighting{stamp: now.Add(-r.keep).UnixMicro()}
	for who, h := range r.clients {
		expired, _ := slices.BinarySearchFunc(h.seen, oldest, compareSightings)
		r.forgotten = max(r.forgotten, r.drop(h, expired))
		if len(h.seen) == 0 && h.forgotten < oldest.stamp {
			r.forgotten = max(r.forgotten, h.forgotten)
			delete(r.clients, who)
			r.size--
		}
	}
}

// makeRoom reports false if there is nothing left to drop.
func (r *ReplayCache) makeRoom() bool {
	largest := new(history)
	for _, h := range r.clients {
		if len(h.seen) > len(largest.seen) {
			largest = h
		}
	}
	half := (len(largest.seen) + 1) / 2
	largest.forgotten = max(largest.forgotten, r.drop(largest, half))
	return half > 0
}
