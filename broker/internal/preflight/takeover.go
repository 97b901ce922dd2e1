package preflight

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/authn"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/coordinator"
)

// answerTimeout is how long a broker has to connect, log in and answer before it counts as down.
const answerTimeout = 5 * time.Second

// Successor is the klamm broker that would start.
type Successor struct {
	// Settings include the dynamic ones.
	Settings *settings.Settings
	// Secured holds, by name, the listeners that are not PLAINTEXT. They have been loaded.
	Secured map[string]*authn.Listener
	// Warnings are about the dynamic settings.
	Warnings []string
}

// CheckTakeover makes the checks that need the running cluster, and those too strict for a broker's own
// start. Call it after CheckCluster.
func (r *Report) CheckTakeover(ctx context.Context, s *Successor, registered []coordinator.Broker) {
	for _, warning := range s.Warnings {
		r.Note(Settings, "%s", warning)
	}
	isSelf := func(b coordinator.Broker) bool { return b.ID == r.BrokerID }
	at := slices.IndexFunc(registered, isSelf)
	r.checkAddresses(s.Settings, at >= 0)
	r.checkCertificates(s)
	r.checkIssuers(ctx, s)
	r.checkLogins(ctx, s, slices.DeleteFunc(slices.Clone(registered), isSelf))
	r.compareTokenSecrets(ctx, s, registered)
	switch {
	case at >= 0 && r.running:
		r.compareWithPredecessor(ctx, s, registered[at])
	case at < 0 && r.Replicas > 0:
		r.Note(Predecessor, "broker %d is not running, so its listeners, certificates and users could not be compared with these settings", r.BrokerID)
	}
}

// betweenBrokers returns the listeners on which this broker connects to others.
func (s *Successor) betweenBrokers() []settings.Listener {
	return slices.DeleteFunc(s.Settings.AdvertisedListeners(), func(l settings.Listener) bool {
		return l.Name != s.Settings.InterBrokerListener() && l.Name != s.Settings.ControlPlaneListener()
	})
}

// client returns how the broker would connect to another on one of those listeners.
func (s *Successor) client(listener string) security.Client {
	if l := s.Secured[listener]; l != nil {
		return l.Client()
	}
	return security.Client{}
}

func endpointOf(b coordinator.Broker, listener string) (coordinator.Endpoint, bool) {
	at := slices.IndexFunc(b.Endpoints, func(e coordinator.Endpoint) bool { return strings.EqualFold(e.Listener, listener) })
	if at < 0 {
		return coordinator.Endpoint{}, false
	}
	return b.Endpoints[at], true
}

func hostPort[Port int | int32](host string, port Port) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// ask sends one request on a connection of its own. Its version must be one that Kafka 2.4 serves.
func ask[Response kmsg.Response](ctx context.Context, address string, how security.Client, request kmsg.Request) (response Response, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	// The context ends first, so that silence always gives its error.
	client := wire.NewClient(address, "klamm-preflight", 2*answerTimeout).With(func() security.Client { return how })
	defer client.Close()
	answer, err := client.Request(ctx, request)
	if err != nil {
		return response, err
	}
	return answer.(Response), nil
}

// isDown tells an error of ask that shows no broker there from one that shows a refusal.
func isDown(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial" || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}
