package compat

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func ofTopic(name string) resource   { return resource{kmsg.ConfigResourceTypeTopic, name} }
func ofBroker(name string) resource  { return resource{kmsg.ConfigResourceTypeBroker, name} }
func ofLoggers(name string) resource { return resource{kmsg.ConfigResourceTypeBrokerLogger, name} }

func (r resource) describe(names ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{IncludeSynonyms: true,
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: r.kind, ResourceName: r.name, ConfigNames: names}}}
}

func (r resource) replace(settings ...string) *kmsg.AlterConfigsRequest {
	altered := kmsg.AlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
	for _, config := range pairs(settings) {
		altered.Configs = append(altered.Configs, kmsg.AlterConfigsRequestResourceConfig(config))
	}
	return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{altered}}
}

const (
	set      = kmsg.IncrementalAlterConfigOpSet
	unset    = kmsg.IncrementalAlterConfigOpDelete
	add      = kmsg.IncrementalAlterConfigOpAppend
	subtract = kmsg.IncrementalAlterConfigOpSubtract
)

func (r resource) edit(op kmsg.IncrementalAlterConfigOp, settings ...string) *kmsg.IncrementalAlterConfigsRequest {
	altered := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
	for _, config := range pairs(settings) {
		altered.Configs = append(altered.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: config.Name, Op: op, Value: config.Value})
	}
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{altered}}
}

func describeAndAlterConfigs(s *side) {
	topic := ofTopic(s.topic("tuned", onFirst, "segment.ms=600000"))
	documented, twice := topic.describe("segment.ms"), topic.describe("segment.ms")
	documented.IncludeDocumentation, documented.IncludeSynonyms = true, false
	twice.Resources = append(twice.Resources, twice.Resources...)
	s.eachOf(0, table[kmsg.Request]{
		"a topic": topic.describe(), "an empty list": topic.describe([]string{}...), "some": topic.describe("retention.ms", "x", "retention.ms"),
		"documented": documented, "twice": twice, "nothing": &kmsg.DescribeConfigsRequest{},
		"a broker": ofBroker("1").describe("log.retention.ms", "broker.rack", "num.io.threads", "ssl.key.password", "log.segment.bytes", "replica.selector.class"),
		"loggers":  ofLoggers("1").describe(),
	})
	for label, r := range (table[resource]{
		"an unknown topic": ofTopic("absent"), "a bad name": ofTopic("a/b"), "no name": ofTopic(""), "another broker": ofBroker("2"), "no number": ofBroker("x"),
		"nobody's loggers": ofLoggers(""), "another's loggers": ofLoggers("2"), "type 0": {0, "x"}, "type 3": {3, "x"}, "client metrics": {16, "x"},
	}).all {
		s.each(label, r.describe())
		s.each(label, r.replace("retention.ms=1"))
		s.each(label, r.edit(set, "retention.ms=1"))
	}
	alterTopicConfigs(s, topic)
	alterBrokerConfigs(s)
	alterLoggers(s)
}

func alterTopicConfigs(s *side, topic resource) {
	checked, checkedEdit := topic.replace("retention.ms=5"), topic.edit(set, "retention.ms=5")
	checked.ValidateOnly, checkedEdit.ValidateOnly = true, true
	twice := topic.edit(set, "retention.ms=6") // Kafka never answers an AlterConfigs that does this
	twice.Resources = append(twice.Resources, twice.Resources...)
	for i, request := range []kmsg.Request{
		checked, checkedEdit, twice, &kmsg.AlterConfigsRequest{}, &kmsg.IncrementalAlterConfigsRequest{},
		topic.replace("retention.ms=86400000", "flush.messages=5"), topic.replace("x=1"), topic.replace("retention.ms=x"), topic.replace("retention.ms"),
		topic.replace("flush.ms=1", "flush.ms=2"), topic.replace(), topic.edit(set), topic.edit(set, "segment.ms= 70000 "), topic.edit(set, "x=1"),
		topic.edit(set, "segment.bytes=1"), topic.edit(set, "segment.ms"), topic.edit(set, "flush.ms=1", "flush.ms=1"), topic.edit(9, "flush.ms=1"),
		topic.edit(unset, "x"), topic.edit(unset, "flush.ms"), topic.edit(unset, "segment.ms=1"), topic.edit(add, "cleanup.policy=compact"),
		topic.edit(add, "cleanup.policy=x"), topic.edit(add, "flush.ms=1"), topic.edit(add, "x=1"), topic.edit(add, "cleanup.policy"),
		topic.edit(subtract, "cleanup.policy=delete,x"), topic.edit(subtract, "cleanup.policy=compact"), topic.edit(unset, "cleanup.policy"),
		topic.edit(add, "leader.replication.throttled.replicas=0:1,0:2"), topic.edit(add, "leader.replication.throttled.replicas=*"),
		topic.edit(subtract, "leader.replication.throttled.replicas=0:1"),
	} {
		label := fmt.Sprintf("change %d to a topic", i)
		s.each(label, request)
		s.second.latest("after "+label, topic.describe("retention.ms", "segment.ms", "flush.ms", "flush.messages", "cleanup.policy", "leader.replication.throttled.replicas"))
	}
}

func alterBrokerConfigs(s *side) {
	const key = "log.roll.jitter.ms"
	all, one := ofBroker(""), ofBroker("1")
	// Kafka answers before a change applies.
	shows := func(r resource, want string) {
		request := r.describe(key)
		request.Version = 4
		await(s, request, func(reply *kmsg.DescribeConfigsResponse) bool {
			configs := reply.Resources[0].Configs
			return len(configs) == 1 && (configs[0].Value == nil && want == "" || configs[0].Value != nil && *configs[0].Value == want)
		})
		s.each("after setting "+want, request)
	}
	for _, r := range []resource{all, one} {
		for _, setting := range []string{"log.dirs=/x", key + "=x", key, "log.retention.hours=1", "num.io.threads=0", "ssl.keystore.type=x", "leader.replication.throttled.rate=-1"} {
			label := fmt.Sprintf("%s on broker %q", setting, r.name)
			s.each(label, r.replace(setting))
			s.each(label, r.edit(set, setting))
		}
		s.each("appending to a number", r.edit(add, key+"=1"))
	}
	s.each("all brokers", all.replace(key+"=5"))
	shows(all, "5")
	shows(one, "5")
	s.each("one broker", one.edit(set, key+"=6"))
	shows(one, "6")
	s.each("back to all brokers'", one.edit(unset, key))
	shows(one, "5")
	s.each("back to the default", all.replace())
	shows(one, "")
}

func alterLoggers(s *side) {
	loggers := ofLoggers("1")
	checked := loggers.edit(set, "root=TRACE")
	checked.ValidateOnly = true
	s.each("a level", loggers.edit(set, "root=ERROR"))
	s.eachOf(0, table[kmsg.Request]{
		"validated": checked, "an unknown logger": loggers.edit(set, "x=INFO"), "an unknown level": loggers.edit(set, "root=LOUD"), "lower case": loggers.edit(set, "root=info"),
		"no level": loggers.edit(set, "root"), "deleting the root": loggers.edit(unset, "root"), "deleting the unknown": loggers.edit(unset, "x"),
		"appending": loggers.edit(add, "root=INFO"), "replacing": loggers.replace("root=INFO"), "no change": loggers.edit(set),
	})
	s.each("the root logger", loggers.describe("root"))
	s.each("another level", loggers.edit(set, "root=WARN"))
}
