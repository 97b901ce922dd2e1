package preflight

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
)

// peerTimeout is all that a frozen peer may add to a start.
const peerTimeout = 5 * time.Second

const protocolKey = "inter.broker.protocol.version"

// CheckPeers asks each running Java broker for its inter-broker protocol, which
// ZooKeeper does not show. One that will not say is no obstacle: it may be down.
func (r *Report) CheckPeers(ctx context.Context, brokers []coordinator.Broker, listener string, dial func(coordinator.Endpoint) coordinator.Peer) {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	versions, errs := make([]string, len(brokers)), make([]error, len(brokers))
	var asking sync.WaitGroup
	for i, b := range brokers {
		at := slices.IndexFunc(b.Endpoints, func(e coordinator.Endpoint) bool { return strings.EqualFold(e.Listener, listener) })
		if at < 0 {
			errs[i] = errors.New("it does not advertise the inter-broker listener " + listener)
			continue
		}
		asking.Go(func() {
			peer := dial(b.Endpoints[at])
			defer peer.Close()
			versions[i], errs[i] = askProtocol(ctx, peer, b.ID)
		})
	}
	asking.Wait()
	for i, b := range brokers {
		switch {
		case errs[i] != nil:
			r.Note(Peers, "broker %d did not tell its %s, which must be 3.9: %v", b.ID, protocolKey, errs[i])
		case !settings.SpeaksCurrentProtocol(versions[i]):
			r.Block(Peers, "broker %d runs with %s %.40s, and klamm speaks only 3.9 between brokers: finish the Java cluster's upgrade first", b.ID, protocolKey, versions[i])
		}
	}
}

func askProtocol(ctx context.Context, peer coordinator.Peer, id int32) (string, error) {
	// Every release since 1.1 serves version 1.
	response, err := peer.Request(ctx, &kmsg.DescribeConfigsRequest{Version: 1, Resources: []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(id)), ConfigNames: []string{protocolKey},
	}}})
	if err != nil {
		return "", err
	}
	for _, resource := range response.(*kmsg.DescribeConfigsResponse).Resources {
		if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
			return "", err
		}
		for _, config := range resource.Configs {
			if config.Name == protocolKey && config.Value != nil {
				return *config.Value, nil
			}
		}
	}
	return "", errors.New("its answer leaves that out")
}
