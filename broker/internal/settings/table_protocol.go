package settings

import "github.com/klamm/klamm/coordinator/interbroker"

var interBrokerProtocol = rule{
	words: "a Kafka version from " + interbroker.Oldest.String() + " to " + interbroker.Latest.String(),
	accept: func(v value) bool {
		_, err := interbroker.Parse(v.text)
		return err == nil
	},
}

// InterBrokerProtocolVersion is under "Identity and ZooKeeper" in docs/settings.md.
var InterBrokerProtocolVersion = Text{identitySection.add(row{"inter.broker.protocol.version", text, "3.9-IV0", interBrokerProtocol, static,
	"The protocol that the Java brokers use. It counts only for a cluster's first klamm broker, which otherwise [finds it out](migrating.md#which-kafka-do-you-run)."})}
