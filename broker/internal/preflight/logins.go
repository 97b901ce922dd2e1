package preflight

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
)

// checkLogins connects to every other broker as this one would.
func (r *Report) checkLogins(ctx context.Context, s *Successor, peers []coordinator.Broker) {
	const atOnce = 32
	for _, l := range s.betweenBrokers() {
		errs := make([]error, len(peers))
		var trying errgroup.Group
		trying.SetLimit(atOnce)
		for i, peer := range peers {
			trying.Go(func() error {
				errs[i] = s.logInTo(ctx, peer, l)
				return nil
			})
		}
		_ = trying.Wait() // the errors are in errs
		for i, err := range errs {
			if isDown(err) {
				r.Block(Peers, "broker %d is registered, but does not answer on listener %s (%v): "+
					"see that its advertised address can be reached from here, or if it has just stopped, try again", peers[i].ID, l.Name, err)
			} else if err != nil {
				r.Block(Peers, "this broker could not work with broker %d on listener %s: %v", peers[i].ID, l.Name, err)
			}
		}
	}
}

func (s *Successor) logInTo(ctx context.Context, peer coordinator.Broker, l settings.Listener) error {
	e, found := endpointOf(peer, l.Name)
	switch {
	case !found && l.Name != s.Settings.InterBrokerListener():
		return nil // the control plane is being introduced
	case !found:
		return fmt.Errorf("it advertises only %s: correct inter.broker.listener.name", some(spell(peer.Endpoints)))
	case e.Protocol != l.Protocol:
		return fmt.Errorf("it speaks %s there, not %s: correct listener.security.protocol.map", e.Protocol, l.Protocol)
	}
	// A follower's fetch needs ClusterAction. This one changes nothing: no topic can have that name.
	response, err := ask[*kmsg.FetchResponse](ctx, hostPort(e.Host, e.Port), s.client(l.Name), &kmsg.FetchRequest{
		Version: 6, ReplicaID: math.MaxInt32, MaxBytes: 1,
		Topics: []kmsg.FetchRequestTopic{{Topic: "klamm preflight", Partitions: []kmsg.FetchRequestTopicPartition{{}}}},
	})
	if isDown(err) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w; check this broker's stores and JAAS entry, and that broker's log", err)
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode == kerr.TopicAuthorizationFailed.Code || p.ErrorCode == kerr.ClusterAuthorizationFailed.Code {
				return errNoClusterAction
			}
		}
	}
	return nil
}

var errNoClusterAction = errors.New("its ACLs deny ClusterAction to this broker's principal: use the login or certificate that the brokers have")
