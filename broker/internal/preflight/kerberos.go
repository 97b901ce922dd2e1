package preflight

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm/klamm/broker/internal/authn"
	"github.com/klamm/klamm/broker/internal/kerberos"
	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/security"
)

// comparePrincipals shows the running broker a ticket for the principal that klamm would serve. Clients
// hold tickets for the one that it serves now.
func (r *Report) comparePrincipals(ctx context.Context, l *authn.Listener, address string, how security.Client) error {
	for _, task := range l.Upkeep() {
		acceptor, ok := task.(*kerberos.Acceptor)
		if !ok {
			continue
		}
		exchange, first, err := acceptor.AsClient(ctx)
		if errors.Is(err, kerberos.ErrCannotLogIn) {
			r.Note(Predecessor, "on listener %s the keytab could be tried neither at the KDC nor on the running broker: %v", l.Name, err)
		}
		if err != nil {
			return nil // checkIssuers names any other cause
		}
		probe := &principalProbe{exchange: exchange, first: first}
		how.Login = probe
		if _, err := ask[*kmsg.ApiVersionsResponse](ctx, address, how, &kmsg.ApiVersionsRequest{}); isDown(err) {
			return err
		} else if !probe.proved {
			r.differs("on listener %s the running broker does not take a ticket for %s, which klamm would serve (%v)", l.Name, acceptor.Principal(), err)
		}
	}
	return nil
}

// principalProbe notes whether the broker has the key. Its name rules may still refuse the login.
type principalProbe struct {
	exchange *kerberos.ClientExchange
	first    []byte
	proved   bool
}

func (*principalProbe) Name() string { return mechanism.GSSAPI }

func (p *principalProbe) Authenticate(context.Context, string) (sasl.Session, []byte, error) {
	return p, p.first, nil
}

func (p *principalProbe) Challenge(message []byte) (done bool, answer []byte, err error) {
	done, answer, err = p.exchange.Challenge(message)
	p.proved = p.proved || err == nil
	return done, answer, err
}
