package preflight

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/klamm/klamm/broker/internal/authn"
	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/internal/server"
)

// checkIssuers fetches the keys, tokens and Kerberos tickets that the listeners would. The broker would start without
// them, but let nobody in.
func (r *Report) checkIssuers(ctx context.Context, s *Successor) {
	names := slices.Sorted(maps.Keys(s.Secured))
	errs := make([]error, len(names))
	var trying sync.WaitGroup
	for i, name := range names {
		trying.Go(func() { errs[i] = checkIssuer(ctx, s.Secured[name]) })
	}
	trying.Wait()
	for i, err := range errs {
		if err != nil {
			r.Block(Issuer, "on listener %s: %v", names[i], err)
		}
	}
}

func checkIssuer(ctx context.Context, l *authn.Listener) error {
	for _, task := range l.Upkeep() {
		if err := task.Check(ctx); err != nil {
			return err
		}
	}
	login, mechanisms := l.Client().Login, l.Security().Mechanisms
	at := slices.IndexFunc(mechanisms, func(m server.Mechanism) bool { return m.Name == mechanism.OAuthBearer })
	if at < 0 || login == nil || login.Name() != mechanisms[at].Name {
		return nil
	}
	// The other brokers' tokens are like this one's, and the broker also connects to itself.
	session, message, err := login.Authenticate(ctx, "")
	for exchange, done := mechanisms[at].Begin(), false; err == nil && !done; {
		if message, _, err = exchange.Step(ctx, message); err != nil {
			return errors.New("klamm would refuse the brokers' own token: " + err.Error())
		}
		done, message, err = session.Challenge(message)
	}
	return err
}
