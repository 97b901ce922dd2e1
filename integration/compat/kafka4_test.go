package compat

import (
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm/klamm/integration/internal/harness"
)

// kafka4Scripts share one broker of each kind, which has an authorizer. They play as its super user,
// unless they use side.as. Each uses names of its own, so any can run alone.
var kafka4Scripts = []script{
	{"features", askAboutFeatures},
	{"consumer rebalances", rebalanceConsumers},
	{"consumer refusals", refuseConsumers},
	{"static consumers", restartStaticConsumers},
	{"group conversion", convertGroups},
	{"group configs", configureGroups},
	{"consumer ACLs", guardConsumers},
	{"no rights", askNewVersionsWithoutRights},
	{"transactions", runTransactionsV2},
	{"transactions of both versions", changeTransactionVersions},
	{"transactions that time out", timeOutTransactionV2},
	{"transactions with late markers", writeMarkersV2},
	{"transactions by pattern", listTransactionsByPattern},
	{"transactions under ACLs", transactV2UnderACLs},
}

// kafka4Settings go to both brokers.
var kafka4Settings = map[string]string{
	// Every assignment is made within the heartbeat that calls for it.
	"group.consumer.assignment.interval.ms":                       "0",
	"group.consumer.max.size":                                     "4",
	"transaction.abort.timed.out.transaction.cleanup.interval.ms": "100",
}

// TestAnswersMatchKafka4 covers what klamm has and Kafka 3.9 lacks.
func TestAnswersMatchKafka4(t *testing.T) {
	t.Parallel()
	change := func(options *harness.Options) {
		guard(options)
		maps.Copy(options.Settings, kafka4Settings)
	}
	kafka := newStage(t, nil, harness.KRaft, func(options *harness.Options) {
		change(options)
		options.Settings["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	}).withBroker(harness.KRaft)
	kafka.cluster.Broker(1).Launch() // it starts beside ZooKeeper
	klamm := newStage(t, harness.Start(t, harness.Options{}).ZooKeeper, harness.Klamm, change).withBroker(harness.Klamm)
	klamm.beginAlone()
	kafka.beginAlone()

	playVersions(kafka, klamm, func(key kmsg.Key, version int16) bool {
		theirs, known := kafka.served[key]
		// Kafka 4 advertises Produce from version 0 for librdkafka's sake, and serves it from 3 (KAFKA-18659).
		return known && version >= theirs.MinVersion && version <= theirs.MaxVersion && (key != kmsg.Produce || version >= 3)
	})
	if playAll(t, kafka, klamm, kafka4Scripts, deliberateFromKafka4) {
		klamm.checkAsked(t, beyondKafka39)
	}
}

// beyondKafka39 says which of the two comparisons must send a version.
func beyondKafka39(key kmsg.Key, version int16) bool {
	newest, known := kversion.V3_9_0().LookupMaxKeyVersion(key.Int16())
	// On ZooKeeper, Kafka 3.9 advertises the APIs of KIP-848 and refuses them. It does not advertise ListConfigResources.
	return !known || version > newest || key == kmsg.ConsumerGroupHeartbeat || key == kmsg.ConsumerGroupDescribe || key == kmsg.ListConfigResources
}

func inKafka39(key kmsg.Key, version int16) bool { return !beyondKafka39(key, version) }

// askNewVersionsWithoutRights sends the probes in every version that Kafka 3.9 lacks.
func askNewVersionsWithoutRights(s *side) {
	other := s.settle("closed")
	e, alice := s.settle("locked", other.name), s.as("alice")
	probes := s.probes(e, other)
	asked := maps.Clone(s.asked)
	defer func() { s.asked = asked }() // a refusal does not show that a version works
	for _, key := range slices.Sorted(maps.Keys(s.advertised)) {
		for _, version := range s.versions(key) {
			if p, listed := probes[key]; listed && beyondKafka39(key, version) { // refuseStrangers names a missing probe
				alice.ask("without rights", version, p.request)
			}
		}
	}
}
