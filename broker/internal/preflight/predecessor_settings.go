package preflight

import (
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/coordinator/interbroker"
)

// decisive are the settings that say who gets in and which records are kept, with or without a listener's
// prefix. A difference in one is an obstacle. Stores and mechanisms are compared by what the listeners show.
var decisive = []string{
	"listeners", "inter.broker.listener.name", "security.inter.broker.protocol", "control.plane.listener.name",
	"authorizer.class.name", "super.users", "allow.everyone.if.no.acl.found", "principal.builder.class", "ssl.principal.mapping.rules",
	"sasl.jaas.config", "sasl.server.callback.handler.class", "connections.max.reauth.ms",
	"sasl.oauthbearer.jwks.endpoint.url", "sasl.oauthbearer.expected.issuer", "sasl.oauthbearer.expected.audience",
	"sasl.oauthbearer.sub.claim.name", "sasl.oauthbearer.clock.skew.seconds",
	"sasl.kerberos.service.name", "sasl.kerberos.principal.to.local.rules",
	"ssl.endpoint.identification.algorithm", "ssl.enabled.protocols", "ssl.cipher.suites", "ssl.engine.factory.class",
	"create.topic.policy.class.name", "alter.config.policy.class.name", "client.quota.callback.class",
	"zookeeper.set.acl", "zookeeper.ssl.client.enable", "remote.log.storage.system.enable",
	"log.cleanup.policy", "log.retention.bytes", "log.retention.hours", "log.retention.minutes", "log.retention.ms",
}

// described is a broker's answer to DescribeConfigs.
type described map[string]description

type description struct {
	value string
	// A hidden one tells only whether it is set. Kafka hides passwords, and what only plug-ins read.
	set, hidden bool
}

func (d described) add(name string, value *string, source kmsg.ConfigSource, sensitive bool) {
	entry := description{set: source != kmsg.ConfigSourceDefaultConfig, hidden: sensitive || settings.IsSecretURL(name, value)}
	if value != nil {
		entry.value = *value
	}
	d[name] = entry
}

// inForce falls back from a listener's own setting to the broker's.
func (d described) inForce(name, base string) description {
	if entry, ok := d[name]; ok {
		return entry
	}
	return d[base]
}

func (d description) String() string {
	switch {
	case d.hidden && d.set:
		return "set"
	case d.hidden || !d.set && d.value == "":
		return "unset"
	}
	return strconv.Quote(d.value)
}

func (d description) sameAs(other description) bool {
	if d.hidden || other.hidden {
		return d.set == other.set
	}
	return !d.set && !other.set || strings.EqualFold(plainly.Replace(d.value), plainly.Replace(other.value))
}

// plainly evens out spellings. Both of Kafka's authorizers go by the same znodes (KIP-504).
var plainly = strings.NewReplacer(" ", "", "kafka.security.auth.SimpleAclAuthorizer", "kafka.security.authorizer.AclAuthorizer")

// compareSettings logs in to the running broker as a broker would, and asks for its settings.
func (r *Report) compareSettings(ctx context.Context, s *Successor, address string) error {
	listener := s.Settings.InterBrokerListener()
	how := s.client(listener)
	if how.Encrypt != nil { // the address need not be one that the certificate names
		how.Encrypt = s.Secured[listener].Stores().Twin(new(security.Sighting), true)
	}
	response, err := ask[*kmsg.DescribeConfigsResponse](ctx, address, how, &kmsg.DescribeConfigsRequest{
		Version:   1,
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(r.BrokerID))}},
	})
	if err != nil {
		return err
	}
	for _, resource := range response.Resources {
		switch err := kerr.ErrorForCode(resource.ErrorCode); {
		case resource.ErrorCode == kerr.ClusterAuthorizationFailed.Code && s.Settings.String(settings.AuthorizerClassName) == "":
			r.differs("the running broker goes by ACLs, and klamm would not, since authorizer.class.name is unset")
		case resource.ErrorCode == kerr.InvalidRequest.Code:
			r.differs("the broker at %s is not broker %d", address, r.BrokerID)
		case err != nil:
			r.Note(Predecessor, "the running broker's settings could not be compared (%v): allow the brokers DescribeConfigs on the cluster", err)
		default:
			theirs, ours := described{}, described{}
			for _, c := range resource.Configs {
				theirs.add(c.Name, c.Value, c.Source, c.IsSensitive)
			}
			for _, e := range s.Settings.DescribeBroker() {
				ours.add(e.Name, e.Value, e.Source, e.Sensitive)
			}
			r.compareDescribed(theirs, ours)
			if protocol, told := theirs[protocolKey]; told {
				if _, err := interbroker.Parse(protocol.value); err != nil {
					r.Block(Predecessor, protocolTooOld, r.BrokerID, protocolKey, protocol.value, interbroker.Oldest)
				}
			}
		}
	}
	return nil
}

// mayBeUndescribed lists what Kafka can also take from a JAAS file or a flag of its JVM, and then describes
// as unset. The logins and the connection to ZooKeeper show whether klamm's value is right.
var mayBeUndescribed = []string{"sasl.jaas.config", "zookeeper.ssl.client.enable"}

// deriveListeners spells out the listener that a Kafka before 3.0 makes of host.name and port. A later one
// hides those two, as it does any unknown setting.
func (d described) deriveListeners() {
	if host, port := d["host.name"], d["port"]; !d["listeners"].set && port.value != "" {
		address := net.JoinHostPort(host.value, port.value)
		d["listeners"] = description{value: "PLAINTEXT://" + address, set: address != ":9092"}
	}
}

func (r *Report) compareDescribed(theirs, ours described) {
	theirs.deriveListeners()
	names := maps.Clone(theirs)
	maps.Copy(names, ours)
	var others []string
	for _, name := range slices.Sorted(maps.Keys(names)) {
		at := slices.IndexFunc(decisive, func(base string) bool {
			return name == base || strings.HasPrefix(name, "listener.name.") && strings.HasSuffix(name, "."+base)
		})
		if at >= 0 {
			was, will := theirs.inForce(name, decisive[at]), ours.inForce(name, decisive[at])
			if !was.sameAs(will) && (was.set || !slices.Contains(mayBeUndescribed, decisive[at])) {
				r.differs("%s is %s on the running broker, and %s here", name, was, will)
			}
			continue
		}
		was, known := theirs[name]
		if will, shared := ours[name]; known && shared && !was.sameAs(will) {
			others = append(others, name)
		}
	}
	if len(others) > 0 {
		r.Note(Predecessor, "the running broker has other values for %s", some(others))
	}
}
