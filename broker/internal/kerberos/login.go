package kerberos

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/flags"

	"github.com/klamm/klamm/coordinator/trouble"
)

// login gets ticket-granting tickets as the Krb5LoginModule does: from the ticket cache, or else with the
// keytab. Its method fetch is for one goroutine at a time.
type login struct {
	options Options
	keytab  *keytabFile // nil without one
	trouble trouble.Reporter
	// tried are the keys of the latest attempt.
	tried atomic.Pointer[keyring]
	// refusal is the KDC's answer to them until retryAt. Asking sooner could get the account locked.
	refusal error
	retryAt time.Time
}

// newLogin fails unless there is something to log in with.
func newLogin(o Options, c *config, report trouble.Reporter) (l *login, err error) {
	l = &login{options: o, trouble: report}
	if o.AcceptsOnly {
		return nil, errors.New("the Krb5LoginModule has isInitiator=false, so it cannot log in")
	}
	if o.UseKeytab && o.Principal != "" {
		if l.keytab, err = newKeytabFile(o, c); err == nil {
			_, err = l.keytab.load(trouble.Reporter{})
		}
	}
	if o.UseTicketCache && (l.keytab == nil || err != nil) {
		_, unusable := readTicketCache(o, c)
		if unusable == nil {
			l.keytab = nil
			return l, nil
		}
		err = errors.Join(unusable, err)
	}
	return l, err
}

// keysChanged reports whether the keytab is no longer the one that was last tried.
func (l *login) keysChanged() bool {
	tried := l.tried.Load()
	if tried == nil {
		return false
	}
	ring, _ := l.keytab.load(l.trouble) // it reports its own trouble
	return ring != tried
}

// fetch returns a ticket to replace held, which may be nil.
func (l *login) fetch(ctx context.Context, k kdcClient, held *ticket) (t *ticket, err error) {
	if !l.options.UseTicketCache {
		return l.withKeytab(ctx, k)
	}
	switch t, err = l.fromCache(ctx, k, held); {
	case err == nil:
		l.tried.Store(nil)
		l.withdrawReports(t.client)
	case l.keytab != nil:
		return l.withKeytab(ctx, k)
	case !errors.Is(err, errAway):
		l.trouble.Report(trouble.Refused, trouble.TicketCache, err)
	}
	return t, err
}

// withdrawReports takes back that the ticket cache or the keytab is refused.
func (l *login) withdrawReports(client name) {
	l.trouble.Clear(trouble.TicketCache)
	l.trouble.Clear(kdcOf(client.realm), trouble.Refused)
}

// fromCache prefers a ticket that kinit has stored since, and otherwise renews the one held.
func (l *login) fromCache(ctx context.Context, k kdcClient, held *ticket) (*ticket, error) {
	now := time.Now()
	stored, err := readTicketCache(l.options, k.config)
	switch {
	case stored.validAt(now) && (held == nil || stored.end.After(held.end)):
		return stored, nil
	case held.validAt(now) && held.renewTill.After(held.end):
		return k.exchange(ctx, held, held.server, flags.Renew, flags.Renewable)
	case held.validAt(now):
		return nil, fmt.Errorf("the ticket of %s ends at %s and cannot be renewed: run kinit", held.client, held.end.UTC().Format(time.RFC3339))
	case err != nil:
		return nil, err
	}
	return nil, fmt.Errorf("the ticket of %s expired at %s: run kinit", stored.client, stored.end.UTC().Format(time.RFC3339))
}

func (l *login) withKeytab(ctx context.Context, k kdcClient) (*ticket, error) {
	client := l.keytab.owner
	ring, _ := l.keytab.load(l.trouble) // it reports its own trouble, and has keys from before
	if l.tried.Swap(ring) == ring && time.Now().Before(l.retryAt) {
		return nil, l.refusal
	}
	t, err := k.logIn(ctx, client, ring)
	l.retryAt = time.Time{}
	if err == nil {
		l.withdrawReports(client)
		return t, nil
	}
	err = fmt.Errorf("logging in as %s with %s, whose newest key has version %d: %w", client, l.keytab, ring.keys[0].version, err)
	if errors.Is(err, errRefused) {
		l.refusal, l.retryAt = err, time.Now().Add(l.options.MinTimeBeforeRelogin)
		l.trouble.Report(trouble.Refused, kdcOf(client.realm), err)
	}
	return nil, err
}
