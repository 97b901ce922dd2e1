// Package trouble keeps what is wrong with a broker's logins right now, for the doctor and the metrics:
// a KDC or issuer that is away or slow, credentials of its own that are refused, and clock skew.
//
// A Board holds at most MaxEntries, each of bounded size. No call waits for I/O, and everything is safe
// for concurrent use. The package is not a public API.
package trouble

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// Kind is a kind of trouble. It is also the kind of the doctor's finding, and a metric's label.
type Kind string

// The kinds.
const (
	// Away is a KDC or issuer that does not answer, or answers with something unusable.
	Away Kind = "login-service-away"
	// Slow is a KDC or issuer that answers, but late.
	Slow Kind = "login-service-slow"
	// Refused is a password, keytab or client secret of this broker's own that a peer does not take.
	Refused Kind = "login-refused"
	// ClockSkew is a peer whose clock is too far from this broker's.
	ClockSkew Kind = "clock-skew"
)

// Kinds lists every kind.
var Kinds = []Kind{Away, Slow, Refused, ClockSkew}

const (
	// Lapse is how long an entry stands after it was last reported, unless it is cleared.
	Lapse = 10 * time.Minute
	// MaxEntries bounds a Board. Each kind has an equal share, so that none pushes out another.
	MaxEntries = 128

	maxPeerBytes, maxCauseBytes = 256, 512
)

// Entry is one trouble.
type Entry struct {
	Kind Kind `json:"kind"`
	// Login says which of the broker's logins has it, such as "GSSAPI on listener INTERNAL".
	Login string `json:"login"`
	// Peer is the other side.
	Peer  string `json:"peer"`
	Cause string `json:"cause"`
	// Age and Quiet are the times since the first and the latest report. They are not given as points in
	// time, since the reader's clock may differ.
	Age   time.Duration `json:"age"`
	Quiet time.Duration `json:"quiet"`
}

type key struct {
	kind        Kind
	login, peer string
}

type report struct {
	cause         string
	first, latest time.Time
}

// Board holds one broker's trouble. The zero Board is empty, and a nil one stays so.
type Board struct {
	mu      sync.Mutex
	reports map[key]report
}

// For returns the Reporter of one of the broker's logins.
func (b *Board) For(login string) Reporter { return Reporter{b, login} }

// Entries returns what stands, in a stable order. It is never nil.
func (b *Board) Entries() []Entry {
	entries := []Entry{}
	if b == nil {
		return entries
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.dropLapsed(now)
	for k, r := range b.reports {
		entries = append(entries, Entry{k.kind, k.login, k.peer, r.cause, now.Sub(r.first), now.Sub(r.latest)})
	}
	slices.SortFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Login, b.Login), cmp.Compare(a.Peer, b.Peer))
	})
	return entries
}

func (b *Board) dropLapsed(now time.Time) {
	maps.DeleteFunc(b.reports, func(_ key, r report) bool { return now.Sub(r.latest) > Lapse })
}

// makeRoom drops the entry of a kind that was reported longest ago, if the kind has used its share.
func (b *Board) makeRoom(kind Kind) {
	var held []key
	for k := range b.reports {
		if k.kind == kind {
			held = append(held, k)
		}
	}
	if len(held) >= MaxEntries/len(Kinds) {
		delete(b.reports, slices.MinFunc(held, func(x, y key) int { return b.reports[x].latest.Compare(b.reports[y].latest) }))
	}
}

// Reporter is how one login tells of its trouble. The zero Reporter discards it.
type Reporter struct {
	board *Board
	login string
}

// Report notes trouble with a peer, named as an operator would: "the KDC of EXAMPLE.COM". It stands until
// it is cleared or lapses, so report it each time that it is met. Whoever may describe the cluster sees
// peer and cause: neither may hold a secret.
func (r Reporter) Report(kind Kind, peer string, cause error) {
	b := r.board
	if b == nil {
		return
	}
	k, text := key{kind, r.login, clip(peer, maxPeerBytes)}, ""
	if cause != nil {
		text = clip(cause.Error(), maxCauseBytes)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.dropLapsed(now)
	earlier, stands := b.reports[k]
	if !stands {
		b.makeRoom(kind)
		earlier.first = now
	}
	if b.reports == nil {
		b.reports = map[key]report{}
	}
	b.reports[k] = report{text, earlier.first, now}
}

// Clear ends those kinds of trouble with a peer, or every kind if none is given. It is cheap enough to
// call after each success.
func (r Reporter) Clear(peer string, kinds ...Kind) {
	b := r.board
	if b == nil {
		return
	}
	if len(kinds) == 0 {
		kinds = Kinds
	}
	peer = clip(peer, maxPeerBytes)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, kind := range kinds {
		delete(b.reports, key{kind, r.login, peer})
	}
}

func clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "")
}
