package preflight

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/interbroker"
)

// peerTimeout is all that a frozen peer may add to a start.
const peerTimeout = 5 * time.Second

const (
	protocolKey    = "inter.broker.protocol.version"
	protocolTooOld = "broker %d runs with %s %.40s, and klamm needs %s or later: upgrade the Java brokers that far first"
)

// CheckProtocol gathers the evidence for the cluster's inter-broker protocol, and reports what follows from it.
func (r *Report) CheckProtocol(ctx context.Context, s *settings.Settings, cluster coordinator.ClusterInfo, dial func(coordinator.Endpoint) coordinator.Peer) interbroker.Evidence {
	evidence := cluster.Protocol
	if setting, err := interbroker.Parse(s.String(settings.InterBrokerProtocolVersion)); err == nil && s.IsSet(settings.InterBrokerProtocolVersion) {
		evidence.Setting = &setting
	}
	// A peer's fault stops only the first klamm broker. Later ones are needed to keep the cluster going.
	tooOld := r.Block
	if evidence.Recorded != nil {
		tooOld = r.Note
	}
	// This broker's predecessor will be gone when it starts.
	peers := slices.DeleteFunc(slices.Clone(cluster.JavaBrokers), func(b coordinator.Broker) bool { return b.ID == r.BrokerID })
	answers := askPeers(ctx, peers, s.InterBrokerListener(), dial)
	for _, a := range answers {
		switch protocol, err := interbroker.Parse(a.protocol); {
		case a.err != nil:
			evidence.PeerSilent = true
			r.Note(Peers, "broker %d did not tell its %s, so klamm goes by what ZooKeeper shows: %v", a.broker, protocolKey, a.err)
		case err != nil:
			tooOld(Peers, protocolTooOld, a.broker, protocolKey, a.protocol, interbroker.Oldest)
		case evidence.Recorded != nil && evidence.Recorded.Protocol == interbroker.Latest && protocol < interbroker.Latest:
			r.Note(Peers, "broker %d runs with %s %s, which is too old for this cluster's %s: replace it with klamm", a.broker, protocolKey, protocol, interbroker.Latest)
		default:
			evidence.Peers = append(evidence.Peers, protocol)
		}
	}
	r.Protocol = evidence.Decide().Protocol
	if evidence.Setting != nil && *evidence.Setting != r.Protocol {
		r.Note(Settings, "%s is %s, but the cluster's protocol is %s, and klamm keeps to that", protocolKey, *evidence.Setting, r.Protocol)
	}
	if r.Protocol < interbroker.Kafka30 && len(answers) > 0 {
		r.checkMessageFormats(s, cluster.TopicConfigs, tooOld)
	}
	return evidence
}

var oldMessageFormat = regexp.MustCompile(`^0\.(8|9|10)\b`)

// checkMessageFormats is for protocols before 3.0 (KIP-724), under which a Java broker takes every record
// to be in its topic's format, and serves it unconverted to consumers that cannot read a later one.
func (r *Report) checkMessageFormats(s *settings.Settings, topics map[string]map[string]string, report func(subject, format string, args ...any)) {
	const cure = "and klamm writes the format of 0.11: raise it on the Java brokers first"
	if format := s.ByName("log.message.format.version"); oldMessageFormat.MatchString(format) {
		report(Settings, "log.message.format.version is %s, %s", format, cure)
	}
	var old []string
	for name, config := range topics {
		if oldMessageFormat.MatchString(config["message.format.version"]) {
			old = append(old, name)
		}
	}
	if len(old) > 0 {
		report(ZooKeeper, "message.format.version of %s is before 0.11, %s", some(old), cure)
	}
}

type protocolAnswer struct {
	broker   int32
	protocol string
	err      error
}

func askPeers(ctx context.Context, brokers []coordinator.Broker, listener string, dial func(coordinator.Endpoint) coordinator.Peer) []protocolAnswer {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	answers := make([]protocolAnswer, len(brokers))
	var asking sync.WaitGroup
	for i, b := range brokers {
		answers[i].broker = b.ID
		endpoint, found := endpointOf(b, listener)
		if !found {
			answers[i].err = errors.New("it does not advertise the inter-broker listener " + listener)
			continue
		}
		asking.Go(func() {
			peer := dial(endpoint)
			defer peer.Close()
			answers[i].protocol, answers[i].err = askProtocol(ctx, peer, b.ID)
		})
	}
	asking.Wait()
	return answers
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
