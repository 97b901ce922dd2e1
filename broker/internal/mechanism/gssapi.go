package mechanism

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm/klamm/broker/internal/kerberos"
)

// GSSAPI is the mechanism of Kerberos.
const GSSAPI = "GSSAPI"

var gssapiMechanism = Mechanism{Name: GSSAPI, Module: kerberos.Module, NewClient: newGSSAPIClient, NewServer: newGSSAPIServer}

// replays belongs to the process, as Java's does. So it serves every listener, whatever becomes of their settings.
var replays = kerberos.NewReplayCache()

func kerberosOptions(setup Setup) (module map[string]string, o kerberos.Options, err error) {
	at := slices.IndexFunc(setup.Modules, func(m Module) bool { return m.Class == kerberos.Module })
	if at < 0 {
		return nil, o, fmt.Errorf("GSSAPI, which is the default mechanism, needs a %s, in the JAAS file or in sasl.jaas.config, "+
			"which on a broker is listener.name.<listener>.gssapi.sasl.jaas.config; or choose another in sasl.mechanism or sasl.enabled.mechanisms", kerberos.Module)
	}
	o, err = kerberos.ReadOptions(setup.Modules[at].Options, setup.Setting)
	return setup.Modules[at].Options, o, err
}

// Expecter is a client's half that needs something from elsewhere for each broker, and can keep it ready.
type Expecter interface {
	// Expect does not wait.
	Expect(host string)
}

type gssapiClient struct {
	initiator *kerberos.Initiator
	service   string
}

func newGSSAPIClient(setup Setup) (sasl.Mechanism, error) {
	const task = "Kerberos tickets"
	module, options, err := kerberosOptions(setup)
	if err != nil {
		return nil, err
	}
	var c gssapiClient
	if c.service, err = kerberos.ServiceName(module, setup.Setting); err != nil {
		return nil, err
	}
	// The tickets outlast a change of other settings, which may come while the KDC is away.
	if c.initiator, _ = setup.Kept.Previous(task).(*kerberos.Initiator); c.initiator == nil || c.initiator.Options() != options {
		if c.initiator, err = kerberos.NewInitiator(options, setup.Trouble, setup.Logger); err != nil {
			return nil, err
		}
	}
	setup.Kept.Put(task, c.initiator)
	return c, nil
}

func (gssapiClient) Name() string { return GSSAPI }

func (c gssapiClient) Authenticate(ctx context.Context, address string) (sasl.Session, []byte, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, nil, err
	}
	return c.initiator.Begin(ctx, kerberos.Target{Service: c.service, Host: host})
}

// Expect implements Expecter.
func (c gssapiClient) Expect(host string) {
	c.initiator.Expect(kerberos.Target{Service: c.service, Host: host})
}

func newGSSAPIServer(setup Setup) (begin func() Exchange, err error) {
	_, options, err := kerberosOptions(setup)
	if err != nil {
		return nil, err
	}
	acceptor, err := kerberos.NewAcceptor(options, setup.Setting(kerberos.RulesSetting), replays, setup.Trouble, setup.Logger)
	if err != nil {
		return nil, err
	}
	setup.Kept.Put("Kerberos keytab", acceptor)
	return func() Exchange { return gssapiExchange{acceptor.Begin()} }, nil
}

type gssapiExchange struct{ *kerberos.ServerExchange }

// Step gives no expiry: as in Kafka, a session outlives its ticket.
func (e gssapiExchange) Step(_ context.Context, message []byte) (reply []byte, who Identity, err error) {
	if reply, who.User, err = e.ServerExchange.Step(message); errors.Is(err, kerberos.ErrTransient) {
		err = transient{err}
	}
	return reply, who, err
}

// transient is ErrTryAgain in the words of its cause.
type transient struct{ error }

func (transient) Unwrap() error { return ErrTryAgain }
