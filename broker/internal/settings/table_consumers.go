package settings

import (
	"slices"
	"strings"
)

var consumersSection = &section{title: "The consumer protocol", support: honoured}

// The settings under "The consumer protocol" in docs/settings.md.
var (
	ConsumerSessionTimeout        = Span{consumersSection.add(row{"group.consumer.session.timeout.ms", integer, "45000", atLeast(1), static, "How long a member may be silent before it is removed."})}
	consumerMinSessionTimeout     = Span{consumersSection.add(row{"group.consumer.min.session.timeout.ms", integer, "45000", atLeast(1), static, "The shortest session that a group's config may set."})}
	consumerMaxSessionTimeout     = Span{consumersSection.add(row{"group.consumer.max.session.timeout.ms", integer, "60000", atLeast(1), static, "The longest session that a group's config may set."})}
	ConsumerHeartbeatInterval     = Span{consumersSection.add(row{"group.consumer.heartbeat.interval.ms", integer, "5000", atLeast(1), static, "How often members are told to send a heartbeat. Each step of a rebalance waits for one."})}
	consumerMinHeartbeatInterval  = Span{consumersSection.add(row{"group.consumer.min.heartbeat.interval.ms", integer, "5000", atLeast(1), static, "The shortest heartbeat interval that a group's config may set."})}
	consumerMaxHeartbeatInterval  = Span{consumersSection.add(row{"group.consumer.max.heartbeat.interval.ms", integer, "15000", atLeast(1), static, "The longest heartbeat interval that a group's config may set."})}
	ConsumerAssignmentInterval    = Span{consumersSection.add(row{"group.consumer.assignment.interval.ms", integer, "1000", atLeast(0), unlisted, "The least time between two assignments of one group, so that members that join together share one."})}
	consumerMinAssignmentInterval = Span{consumersSection.add(row{"group.consumer.min.assignment.interval.ms", integer, "0", atLeast(0), unlisted, "The shortest assignment interval that a group's config may set."})}
	consumerMaxAssignmentInterval = Span{consumersSection.add(row{"group.consumer.max.assignment.interval.ms", integer, "15000", atLeast(0), unlisted, "The longest assignment interval that a group's config may set."})}
	ConsumerMaxSize               = Number{consumersSection.add(row{"group.consumer.max.size", integer, maxInt, atLeast(1), static, "The most members in one group. klamm allows 50,000 at most."})}
	consumerAssignors             = List{consumersSection.add(row{"group.consumer.assignors", list, uniformClass + "," + rangeClass, assignorList, static, "The assignors that members may ask for. The first is the default."})}
	consumerMigrationPolicy       = Text{consumersSection.add(row{"group.consumer.migration.policy", text, "bidirectional", migrationPolicy, unlisted, "In which directions a group may change its protocol while it has members."})}
)

const (
	uniformClass = "org.apache.kafka.coordinator.group.assignor.UniformAssignor"
	rangeClass   = "org.apache.kafka.coordinator.group.assignor.RangeAssignor"
)

// assignorNames holds Kafka 3.9's and Kafka 4's spellings.
var assignorNames = map[string]string{uniformClass: "uniform", "uniform": "uniform", rangeClass: "range", "range": "range"}

var (
	assignorList = rule{
		words: "a comma-separated list of uniform and range, or of Kafka's class names for them",
		accept: func(v value) bool {
			return len(nonEmpty(v.text)) > 0 && !slices.ContainsFunc(nonEmpty(v.text), func(item string) bool { return assignorNames[item] == "" })
		},
	}
	migrationPolicies = oneOf("bidirectional", "upgrade", "downgrade", "disabled")
	migrationPolicy   = rule{
		words:  migrationPolicies.words,
		accept: func(v value) bool { return migrationPolicies.accept(value{text: strings.ToLower(v.text)}) },
	}
)

// ConsumerAssignors returns the names by which members may ask for an assignor, the default first.
func (s *Settings) ConsumerAssignors() (names []string) {
	for _, item := range s.List(consumerAssignors) {
		names = append(names, assignorNames[item])
	}
	return names
}

// ConsumerMigration says whether a group with members may change to the consumer protocol, and back.
func (s *Settings) ConsumerMigration() (upgrade, downgrade bool) {
	policy := strings.ToLower(s.String(consumerMigrationPolicy))
	return policy == "bidirectional" || policy == "upgrade", policy == "bidirectional" || policy == "downgrade"
}
