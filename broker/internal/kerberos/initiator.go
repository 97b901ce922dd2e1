package kerberos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/trouble"
)

const (
	// maxTargets bounds the tickets of one Initiator. Beyond it the one that was used longest ago goes.
	maxTargets = 4096
	// ticketWait is how long a login waits for a ticket. A broker gives it ten seconds in all.
	ticketWait = 8 * time.Second
	// A fetch that has failed is tried again after a second more each time, up to longestRetry.
	longestRetry = 5 * time.Second
	// doubtAfter is how long no server may have taken a ticket that was shown, before it is replaced.
	doubtAfter = 2 * time.Second
	// probeAfter is how long the KDC may go unasked. Tickets last for hours, and an outage should show sooner.
	probeAfter = time.Minute
)

// Initiator is the client's half of GSSAPI for one principal. It keeps a ticket for each server that it has
// logged in to, and if Maintain is called it replaces them before they run out. So a KDC may be away for
// the last fifth of a ticket's life, and no login to a known server notices.
//
// Each ticket is fetched in a goroutine of its own, one at a time, which goes on if the login gives up.
type Initiator struct {
	options Options
	login   *login
	config  atomic.Pointer[config]
	dns     resolver
	trouble trouble.Reporter
	logger  zerolog.Logger

	life     context.Context
	stop     context.CancelFunc
	fetching sync.WaitGroup

	mu       sync.Mutex
	tgt      slot
	services map[Target]*slot
	probeAt  time.Time
	probing  bool
}

// slot is the place of one ticket. The Initiator's mutex guards it.
type slot struct {
	fetch  func(held *ticket) (fetched, from *ticket, err error)
	ticket *ticket
	// from is the ticket-granting ticket that it was got with, and cannot outlive.
	from *ticket
	// err and failures tell of the fetches since the last that succeeded.
	err      error
	failures int
	// No fetch begins before notBefore. After renewAt one is due.
	notBefore, renewAt time.Time
	done               chan struct{} // of the fetch that is running, or nil
	// unanswered is when the ticket was first shown after the last time that a server took it.
	used, unanswered time.Time
}

// NewInitiator reads krb5.conf and the keytab or ticket cache. It asks no KDC yet.
func NewInitiator(o Options, report trouble.Reporter, logger zerolog.Logger) (*Initiator, error) {
	c, err := readConfig(o)
	if err != nil {
		return nil, err
	}
	i := &Initiator{options: o, dns: net.DefaultResolver, trouble: report, logger: logger, services: map[Target]*slot{}}
	if i.login, err = newLogin(o, c, report); err != nil {
		return nil, err
	}
	i.config.Store(c)
	i.life, i.stop = context.WithCancel(context.Background())
	i.tgt.fetch = func(held *ticket) (_, _ *ticket, _ error) {
		t, err := i.login.fetch(i.life, i.kdc(), held)
		return t, nil, err
	}
	return i, nil
}

// Options returns what the Initiator was made from.
func (i *Initiator) Options() Options { return i.options }

// Check gets a ticket-granting ticket, unless there is one.
func (i *Initiator) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, ticketWait)
	defer cancel()
	_, err := i.await(ctx, &i.tgt, false)
	return err
}

// Stop ends the fetches that are running, which would otherwise end by themselves, and withdraws the reports.
func (i *Initiator) Stop() {
	i.mu.Lock()
	i.stop()
	targets := slices.Collect(maps.Keys(i.services))
	i.mu.Unlock()
	i.fetching.Wait()
	for _, target := range targets {
		i.trouble.Clear(target.peer())
	}
	i.trouble.Clear(trouble.TicketCache)
	if f := i.login.keytab; f != nil {
		i.trouble.Clear(kdcOf(f.owner.realm))
		i.trouble.Clear(f.String())
	}
}

// kdc reads krb5.conf again, since KDCs move.
func (i *Initiator) kdc() kdcClient {
	if c, err := readConfig(i.options); err == nil {
		i.config.Store(c)
	} else {
		i.logger.Error().Err(err).Msg("cannot load a changed krb5.conf; it counts as it was")
	}
	return kdcClient{i.config.Load(), i.dns, i.trouble}
}

// Begin starts a login, and returns its first message. It waits only if it has no valid ticket.
func (i *Initiator) Begin(ctx context.Context, target Target) (*ClientExchange, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, ticketWait)
	defer cancel()
	s := i.slotFor(target)
	t, err := i.await(ctx, s, false)
	if hasCode(err, errorcode.KDC_ERR_S_PRINCIPAL_UNKNOWN) {
		i.trouble.Report(trouble.Refused, target.peer(), err)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("no Kerberos ticket for %s: %w", target, err)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	// The server may have a new key and no longer the old. Kafka would go on failing until the ticket expires.
	if now := time.Now(); s.unanswered.IsZero() {
		s.unanswered = now
	} else if now.Sub(s.unanswered) > doubtAfter {
		s.renewAt, s.unanswered = now, now.Add(longestRetry)
		i.refresh(s)
	}
	return newClientExchange(t, func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		s.unanswered = time.Time{}
	})
}

// Expect has Maintain keep a ticket for a server that has not been logged in to yet.
func (i *Initiator) Expect(target Target) { i.slotFor(target) }

func (i *Initiator) slotFor(target Target) *slot {
	i.mu.Lock()
	defer i.mu.Unlock()
	s := i.services[target]
	if s == nil {
		if len(i.services) >= maxTargets {
			delete(i.services, slices.MinFunc(slices.Collect(maps.Keys(i.services)), func(a, b Target) int { return i.services[a].used.Compare(i.services[b].used) }))
		}
		s = &slot{fetch: func(held *ticket) (_, _ *ticket, _ error) { return i.fetchFor(target, held) }}
		i.services[target] = s
	}
	s.used = time.Now()
	return s
}

// Maintain starts the fetches that are due, and does not wait for them. Call it about once a second.
func (i *Initiator) Maintain() {
	keysChanged := i.login.keysChanged()
	i.mu.Lock()
	defer i.mu.Unlock()
	now := time.Now()
	if keysChanged { // a wrong keytab should show now, not hours later
		i.tgt.renewAt = now
	}
	if len(i.services) > 0 {
		i.refresh(&i.tgt)
		i.probe(now)
	}
	for target, s := range i.services {
		if hasCode(s.err, errorcode.KDC_ERR_S_PRINCIPAL_UNKNOWN) && !s.ticket.validAt(now) && now.Sub(s.used) > time.Minute {
			delete(i.services, target) // the server is gone
			continue
		}
		if s.from != i.tgt.ticket {
			s.renewAt = now
		}
		i.refresh(s)
	}
}

// probe asks the KDC for a ticket only so that any trouble is reported. No ticket in use is replaced, since a
// new one may be for a key that its server does not have yet. The caller holds the mutex.
func (i *Initiator) probe(now time.Time) {
	tgt := i.tgt.ticket
	if i.probing || now.Before(i.probeAt) || !tgt.validAt(now) || i.life.Err() != nil {
		return
	}
	i.probing = true
	i.fetching.Go(func() {
		pause := probeAfter
		if _, err := i.kdc().exchange(i.life, tgt, tgt.server); errors.Is(err, errAway) || time.Since(now) > slowAfter {
			pause = longestRetry
		}
		i.mu.Lock()
		defer i.mu.Unlock()
		i.probing, i.probeAt = false, time.Now().Add(pause)
	})
}

// await returns a slot's ticket. With fresh it waits for one that is due, even if the old one is valid.
func (i *Initiator) await(ctx context.Context, s *slot, fresh bool) (*ticket, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.refresh(s)
	if done := s.done; done != nil && (fresh || !s.ticket.validAt(time.Now())) {
		i.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
		i.mu.Lock()
	}
	if s.ticket.validAt(time.Now()) {
		return s.ticket, nil
	}
	return nil, cmp.Or(s.err, errors.New("the KDC has not answered in time"))
}

// refresh starts a fetch if one is due. The caller holds the mutex.
func (i *Initiator) refresh(s *slot) {
	// The monotonic clock stands still while a machine sleeps, so the ticket's end is looked at too.
	now := time.Now()
	if s.done != nil || now.Before(s.notBefore) || now.Before(s.renewAt) && s.ticket.validAt(now) || i.life.Err() != nil {
		return
	}
	held, done := s.ticket, make(chan struct{})
	s.done = done
	i.fetching.Go(func() {
		defer close(done)
		t, from, err := s.fetch(held)
		if first := i.store(s, t, from, err); first && i.life.Err() == nil {
			i.logger.Warn().Err(err).Bool("has_valid_ticket", held.validAt(time.Now())).Msg("cannot get a Kerberos ticket; trying again")
		}
	})
}

// store records the outcome of a fetch, and reports whether it is the first failure in a row.
func (i *Initiator) store(s *slot, t, from *ticket, err error) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	now := time.Now()
	if s.done, s.err = nil, err; err != nil {
		s.failures++
		s.notBefore = now.Add(min(time.Duration(s.failures)*time.Second, longestRetry))
		return s.failures == 1
	}
	left, share := t.end.Sub(now), min(i.options.RenewFactor+rand.Float64()*i.options.RenewJitter, 0.95)
	s.ticket, s.from, s.failures, s.unanswered = t, from, 0, time.Time{}
	i.probeAt = now.Add(probeAfter)
	s.notBefore, s.renewAt = now.Add(time.Second/4), now.Add(time.Duration(float64(left)*share))
	return false
}

func (i *Initiator) fetchFor(target Target, held *ticket) (t, tgt *ticket, err error) {
	if tgt, err = i.await(i.life, &i.tgt, true); err != nil {
		return nil, nil, err
	}
	k := i.kdc()
	names := k.principalsOf(i.life, i.dns, target, tgt.client.realm)
	if held != nil && !slices.ContainsFunc(names, held.server.equal) {
		names = append(names, held.server) // DNS may be away
	}
	if t, from := i.ticketOfAlias(names[0]); t != nil && held == nil {
		return t, from, nil
	}
	var unknown error
	for _, service := range names {
		if t, err = k.serviceTicket(i.life, tgt, service); !hasCode(err, errorcode.KDC_ERR_S_PRINCIPAL_UNKNOWN) {
			i.judge(target, err)
			return t, tgt, err
		}
		unknown = cmp.Or(unknown, err)
	}
	return nil, nil, unknown
}

// ticketOfAlias finds a ticket for a server that is known under another name or address.
func (i *Initiator) ticketOfAlias(service name) (t, from *ticket) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, s := range i.services {
		if s.ticket.validAt(time.Now()) && s.ticket.server.equal(service) {
			return s.ticket, s.from
		}
	}
	return nil, nil
}

// judge acts on the KDC's answer to a request for a service's ticket.
func (i *Initiator) judge(target Target, err error) {
	if refusal, refused := errors.AsType[*kdcError](err); err == nil {
		i.trouble.Clear(target.peer())
	} else if refused && !hasCode(err, errorcode.KRB_AP_ERR_SKEW) {
		if refusal.ErrorCode != errorcode.KRB_AP_ERR_TKT_EXPIRED { // a matter of clocks, which the next login names
			i.trouble.Report(trouble.Refused, target.peer(), err)
		}
		if slices.Contains(staleTicketCodes, refusal.ErrorCode) {
			i.mu.Lock()
			defer i.mu.Unlock()
			i.tgt.renewAt = time.Now()
		}
	}
}

// staleTicketCodes say that a KDC no longer takes the ticket-granting ticket, as after a change of the realm's key.
var staleTicketCodes = []int32{
	errorcode.KDC_ERR_TGT_REVOKED, errorcode.KRB_AP_ERR_BAD_INTEGRITY, errorcode.KRB_AP_ERR_TKT_EXPIRED, errorcode.KRB_AP_ERR_MODIFIED,
	errorcode.KRB_AP_ERR_BADKEYVER, errorcode.KRB_AP_ERR_NOKEY, errorcode.KRB_ERR_GENERIC,
}
