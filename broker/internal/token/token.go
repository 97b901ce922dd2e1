// Package token owns delegation tokens (KIP-48): the copy of those in ZooKeeper, their HMACs, the logins that
// they give, and their creation, renewal and removal.
//
// Logins go by the copy and the clock alone, so they never wait for ZooKeeper. A token that this process has
// seen revoked or removed never counts again, even if its znode comes back, as after a rewind. No error or
// log line holds an HMAC or the secret. A Manager is safe for concurrent use, and a nil one knows no token.
package token

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/sched"
)

const (
	// maxRemembered bounds the ids of removed tokens.
	maxRemembered = 100_000
	// catchUpWait is how long a list of tokens waits for ZooKeeper before it is made from the copy.
	catchUpWait = 2 * time.Second
)

// Options configure a Manager.
type Options struct {
	ZooKeeper *coordinator.Client
	Secret    string
	// MaxLifetime bounds a token's whole life. RenewPeriod is how long it lasts without a renewal.
	MaxLifetime, RenewPeriod time.Duration
	SweepInterval            time.Duration
	Logger                   zerolog.Logger
}

// Token is a delegation token with its HMAC.
type Token struct {
	coordinator.Token
	HMAC []byte
}

// Manager holds a broker's view of the tokens.
type Manager struct {
	options Options
	catchUp coordinator.CatchUp
	// removalDue receives a value when a revoked token still has a znode.
	removalDue chan struct{}

	mu   sync.RWMutex
	byID map[string]*entry
	// byHMAC is keyed by a hash, so that the time of a lookup tells nothing of any HMAC.
	byHMAC map[[sha256.Size]byte]*entry
	// removed holds, by id, the end of each removed token's maximum lifetime.
	removed map[string]int64
	bytes   int
}

// entry is a token that has a znode. The Manager's mutex guards its first three fields.
type entry struct {
	Token
	revoked bool
	bytes   int

	// validUntil is 0 once the token is revoked or removed. Sessions read it for each request.
	validUntil atomic.Int64
	// credentials holds one for each SCRAM mechanism that has been used, since deriving it takes milliseconds.
	credentials sync.Map
}

// Valid implements mechanism.Token.
func (e *entry) Valid() bool { return time.Now().UnixMilli() <= e.validUntil.Load() }

// Open reads every token and follows changes until ZooKeeper's client is closed.
func Open(ctx context.Context, options Options) (m *Manager, err error) {
	m = newManager(options)
	m.catchUp, err = options.ZooKeeper.WatchTokens(ctx, m.apply)
	return m, err
}

func newManager(options Options) *Manager {
	return &Manager{
		options: options, removalDue: make(chan struct{}, 1),
		byID: map[string]*entry{}, byHMAC: map[[sha256.Size]byte]*entry{}, removed: map[string]int64{},
	}
}

// HMAC returns that of a token's id. Its base64 is the token's password.
func HMAC(secret, id string) []byte {
	h := hmac.New(sha512.New, []byte(secret))
	h.Write([]byte(id))
	return h.Sum(nil)
}

// Fingerprint is trouble.Report's TokenSecret.
func (m *Manager) Fingerprint() string {
	if m == nil {
		return ""
	}
	return hex.EncodeToString(HMAC(m.options.Secret, "/fingerprint")[:2]) // no id has a slash
}

func (m *Manager) apply(changes []coordinator.TokenChange) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, change := range changes {
		if change.Malformed != nil {
			m.options.Logger.Error().Err(change.Malformed).Msg("a delegation token cannot be used until its znode is mended")
		}
		if e := m.byID[change.ID]; !change.Gone && change.Malformed == nil {
			m.put(change)
		} else if e != nil {
			m.drop(e, change.Gone || e.revoked)
		}
	}
}

func (m *Manager) put(change coordinator.TokenChange) {
	e := m.byID[change.ID]
	if e == nil {
		e = &entry{Token: Token{HMAC: HMAC(m.options.Secret, change.ID)}}
		m.byID[change.ID], m.byHMAC[sha256.Sum256(e.HMAC)] = e, e
		if _, e.revoked = m.removed[change.ID]; e.revoked {
			m.options.Logger.Warn().Str("id", change.ID).Str("owner", change.Owner).Msg("a removed delegation token is back in ZooKeeper; removing it again")
			sched.Signal(m.removalDue)
		}
	}
	m.bytes += change.Bytes - e.bytes
	e.Token.Token, e.bytes = change.Token, change.Bytes
	if !e.revoked {
		e.validUntil.Store(change.ValidUntil())
	}
}

func (m *Manager) drop(e *entry, forGood bool) {
	e.validUntil.Store(0)
	m.bytes -= e.bytes
	delete(m.byID, e.ID)
	delete(m.byHMAC, sha256.Sum256(e.HMAC))
	if !forGood {
		return
	}
	if len(m.removed) >= maxRemembered { // forget the half that would run out first
		ends := slices.Sorted(maps.Values(m.removed))
		maps.DeleteFunc(m.removed, func(_ string, end int64) bool { return end <= ends[len(ends)/2] })
	}
	m.removed[e.ID] = e.Max
}

// Login returns what the holder of a token must prove, derived with the salt of like, and whom that makes them.
// The token may have run out. It returns no user for one that is unknown, or whose owner is not a user.
func (m *Manager) Login(id string, kind *mechanism.SCRAM, like mechanism.Credential) (mechanism.Credential, mechanism.Identity) {
	e, t := m.withID(id)
	user, isUser := strings.CutPrefix(t.Owner, "User:")
	if !isUser {
		return like, mechanism.Identity{}
	}
	credential, derived := e.credentials.Load(kind)
	if !derived {
		credential = kind.Derive(base64.StdEncoding.EncodeToString(t.HMAC), like)
		e.credentials.Store(kind, credential)
	}
	return credential.(mechanism.Credential), mechanism.Identity{User: user, Expires: time.UnixMilli(t.ValidUntil()), Token: e}
}

// withID returns zero values if there is no such token.
func (m *Manager) withID(id string) (*entry, Token) {
	if m == nil {
		return nil, Token{}
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	if e := m.byID[id]; e != nil {
		return e, e.Token
	}
	return nil, Token{}
}

// List returns the tokens, oldest first. As in Kafka, one that has run out is listed until the sweep.
func (m *Manager) List(ctx context.Context) (tokens []Token) {
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	_ = m.catchUp(ctx) // while ZooKeeper is away, the last known tokens hold
	m.mu.RLock()
	for _, e := range m.byID {
		if !e.revoked {
			tokens = append(tokens, e.Token)
		}
	}
	m.mu.RUnlock()
	slices.SortFunc(tokens, func(a, b Token) int { return cmp.Or(cmp.Compare(a.Issued, b.Issued), cmp.Compare(a.ID, b.ID)) })
	return tokens
}
