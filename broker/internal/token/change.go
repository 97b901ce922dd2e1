package token

import (
	"context"
	"crypto/sha256"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/sched"
)

// maxBytes bounds what all tokens take of ZooKeeper's heap, and so of each broker's and of a reply that lists them.
const maxBytes = 32 << 20

// Create makes a token for the owner, requester and renewers of wanted. A lifetime that is not positive stands
// for the longest. The token logs in on this broker when Create returns.
func (m *Manager) Create(ctx context.Context, wanted coordinator.Token, lifetimeMillis int64) (Token, error) {
	if longest := m.options.MaxLifetime.Milliseconds(); lifetimeMillis <= 0 || lifetimeMillis > longest {
		lifetimeMillis = longest
	}
	t := Token{Token: wanted}
	t.Issued = time.Now().UnixMilli()
	t.Max = after(t.Issued, lifetimeMillis)
	t.Expiry = min(t.Max, after(t.Issued, m.options.RenewPeriod.Milliseconds()))
	id, err := m.store(ctx, t.Token)
	if err != nil && errcode.Kafka(err) == kerr.PolicyViolation && m.removeExpired(ctx) == nil {
		id, err = m.store(ctx, t.Token)
	}
	if err != nil {
		return Token{}, err
	}
	t.ID, t.HMAC = id, HMAC(m.options.Secret, id)
	audit.Record(ctx, audit.Change{Action: "token.create", Resource: id, New: forLog(t.Token)}, nil)
	return t, m.catchUp(ctx)
}

func (m *Manager) store(ctx context.Context, t coordinator.Token) (id string, err error) {
	m.mu.RLock()
	full := m.bytes >= maxBytes
	m.mu.RUnlock()
	if full {
		return "", errcode.New(kerr.PolicyViolation, "the delegation tokens take %d bytes of ZooKeeper already", maxBytes)
	}
	return m.options.ZooKeeper.CreateToken(ctx, t)
}

// after adds a period that a client chose, without overflow.
func after(now, millis int64) int64 { return now + min(millis, math.MaxInt64-now) }

// Renew has a token last for a period from now, within its lifetime, and returns its new expiry. A negative
// period stands for the configured one.
func (m *Manager) Renew(ctx context.Context, by string, hmac []byte, periodMillis int64) (expiry int64, err error) {
	if periodMillis < 0 {
		periodMillis = m.options.RenewPeriod.Milliseconds()
	}
	e, t, err := m.find(ctx, by, hmac)
	if err != nil {
		return 0, err
	}
	old := forLog(t)
	err = m.options.ZooKeeper.SetTokenExpiry(ctx, t.ID, func(stored coordinator.Token) (int64, error) {
		now := time.Now().UnixMilli()
		switch {
		case m.isRevoked(e):
			return 0, coordinator.ErrNoToken
		case stored.ValidUntil() < now:
			return 0, kerr.DelegationTokenExpired
		}
		t.Expiry = min(stored.Max, after(now, periodMillis))
		return t.Expiry, nil
	})
	if errors.Is(err, coordinator.ErrNoToken) {
		err = kerr.DelegationTokenNotFound
	}
	audit.Record(ctx, audit.Change{Action: "token.renew", Resource: t.ID, Old: old, New: forLog(t)}, err)
	if err != nil {
		return 0, err
	}
	return t.Expiry, m.catchUp(ctx)
}

// Expire is Renew, except that a negative period revokes the token. That holds on this broker even if ZooKeeper
// fails the request, and reaches the others when it is back.
func (m *Manager) Expire(ctx context.Context, by string, hmac []byte, periodMillis int64) (expiry int64, err error) {
	if periodMillis >= 0 {
		return m.Renew(ctx, by, hmac, periodMillis)
	}
	e, t, err := m.find(ctx, by, hmac)
	if err != nil {
		return 0, err
	}
	m.mu.Lock()
	e.revoked = true
	e.validUntil.Store(0)
	m.mu.Unlock()
	audit.Record(ctx, audit.Change{Action: "token.revoke", Resource: t.ID, Old: forLog(t)}, nil)
	t.Expiry = time.Now().UnixMilli()
	if err := m.options.ZooKeeper.RevokeToken(ctx, t.ID); err != nil {
		sched.Signal(m.removalDue)
		return 0, err
	}
	return t.Expiry, m.catchUp(ctx)
}

// find returns the token with that HMAC, if the principal may renew and expire it.
func (m *Manager) find(ctx context.Context, by string, hmac []byte) (*entry, coordinator.Token, error) {
	e, t := m.withHMAC(hmac)
	if e == nil { // another broker may have just made it
		if err := m.catchUp(ctx); err != nil {
			return nil, t, err
		}
		e, t = m.withHMAC(hmac)
	}
	switch {
	case e == nil:
		return nil, t, kerr.DelegationTokenNotFound
	case by != t.Owner && !slices.Contains(t.Renewers, by):
		return nil, t, kerr.DelegationTokenOwnerMismatch
	}
	return e, t, nil
}

func (m *Manager) withHMAC(hmac []byte) (*entry, coordinator.Token) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if e := m.byHMAC[sha256.Sum256(hmac)]; e != nil {
		return e, e.Token.Token
	}
	return nil, coordinator.Token{}
}

func (m *Manager) isRevoked(e *entry) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return e.revoked
}

func forLog(t coordinator.Token) map[string]any {
	return map[string]any{"owner": t.Owner, "renewers": append([]string{}, t.Renewers...), "expires": time.UnixMilli(t.Expiry).UTC().Format(time.RFC3339)}
}
