package compat

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// patient is the timeout, in milliseconds, of a request that is meant to succeed.
const patient = 60_000

// pairs reads settings written "key=value", or "key" for a null value.
func pairs(settings []string) (configs []kmsg.CreateTopicsRequestTopicConfig) {
	for _, setting := range settings {
		config := kmsg.CreateTopicsRequestTopicConfig{Name: setting}
		if key, value, ok := strings.Cut(setting, "="); ok {
			config.Name, config.Value = key, &value
		}
		configs = append(configs, config)
	}
	return configs
}

type newTopic = kmsg.CreateTopicsRequestTopic

func counted(name string, partitions int32, replicas int16, settings ...string) newTopic {
	return newTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas, Configs: pairs(settings)}
}

func assigned(name string, assignment [][]int32, settings ...string) newTopic {
	topic := counted(name, -1, -1, settings...)
	for index, replicas := range assignment {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(index), Replicas: replicas})
	}
	return topic
}

func create(topics ...newTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Topics: topics, TimeoutMillis: patient}
}

func createTopics(s *side) {
	taken := s.topic("taken.name", onFirst)
	for _, v := range s.versions(kmsg.CreateTopics) {
		name := fmt.Sprint("created-", v)
		s.ask("a topic", v, create(assigned(name, [][]int32{{1, 2}, {2, 1}}, "retention.ms=86400000", "cleanup.policy=compact,delete")))
		s.awaitTopic(name, 2)
	}
	renumbered := func(name string, numbers ...int32) newTopic {
		topic := assigned(name, twoOnOne)
		topic.ReplicaAssignment[0].Partition, topic.ReplicaAssignment[1].Partition = numbers[0], numbers[1]
		return topic
	}
	both := assigned("both", onFirst)
	both.NumPartitions = 1
	refused := create(
		counted(taken, 1, 1), counted("taken_name", 1, 1), counted("twice", 1, 1), counted("twice", 1, 1), counted("__cluster_metadata", 0, 1),
		counted("", 1, 1), counted(".", 1, 1), counted("a/b", 1, 1), counted("é", 1, 1), counted(strings.Repeat("x", 250), 1, 1),
		counted("no-partitions", 0, 1), counted("negative-partitions", -2, 1), counted("no-replicas", 1, 0), counted("negative-replicas", 1, -2),
		counted("too-many-replicas", 1, 3), counted("bad name and count", 0, 1), counted("bad-count-and-setting", 0, 1, "x=1"),
		counted("unknown-setting", 1, 1, "x=1"), counted("bad-value", 1, 1, "retention.ms=soon"), counted("low-value", 1, 1, "segment.bytes=1"),
		counted("null-value", 1, 1, "retention.ms"), counted("empty-value", 1, 1, "retention.ms="), counted("bad-policy", 1, 1, "cleanup.policy=x"),
		counted("crossed-lags", 1, 1, "min.compaction.lag.ms=9", "max.compaction.lag.ms=1"), counted("tiered", 1, 1, "remote.storage.enable=true"),
		both, assigned("uneven", [][]int32{{1}, {1, 2}}), assigned("same-broker", [][]int32{{1, 1}}),
		renumbered("gap", 0, 2), renumbered("from-one", 1, 2), renumbered("negative", -1, 0),
	)
	s.each("refused", refused)
	refused.ValidateOnly = true
	s.since(1, "refused when validating", refused)
	checked := create(counted("defaults", -1, -1), counted("counts", 3, 2, "segment.ms=60000", "segment.ms=70000"), counted(strings.Repeat("x", 249), 1, 1),
		renumbered("backwards", 1, 0), renumbered("repeated", 0, 0), assigned("absent-broker", [][]int32{{1, 9}}),
		assigned("negative-broker", [][]int32{{-1}}), assigned("no-broker", [][]int32{{}}), counted("empty-policy", 1, 1, "cleanup.policy="))
	checked.ValidateOnly = true
	s.since(1, "validated", checked)
	s.each("nothing", create())
	s.second.each("not the controller", create(counted("elsewhere", 1, 1), counted("twice", 1, 1), counted("twice", 1, 1)))

	hasty := create(assigned("hasty", onFirst))
	hasty.TimeoutMillis = 0
	s.latest("without waiting", hasty)
	s.awaitTopic("hasty", 1)
}

func growth(name string, count int32, assignment ...[]int32) kmsg.CreatePartitionsRequestTopic {
	topic := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
	for _, replicas := range assignment {
		topic.Assignment = append(topic.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: replicas})
	}
	return topic
}

func grow(topics ...kmsg.CreatePartitionsRequestTopic) *kmsg.CreatePartitionsRequest {
	return &kmsg.CreatePartitionsRequest{Topics: topics, TimeoutMillis: patient}
}

func createPartitions(s *side) {
	name, one := s.topic("growing", onFirst), []int32{1}
	empty := growth(name, 2)
	empty.Assignment = []kmsg.CreatePartitionsRequestTopicAssignment{}
	checked := grow(growth(name, 5))
	checked.ValidateOnly = true
	s.eachOf(0, table[kmsg.Request]{
		"nothing": grow(), "unknown": grow(growth("absent", 2), growth("a/b", 2)), "no name": grow(growth("", 2)), "twice": grow(growth(name, 2), growth(name, 3)),
		"the same count": grow(growth(name, 1)), "none": grow(growth(name, 0)), "negative": grow(growth(name, -1)), "validated": checked,
		"too few assigned": grow(growth(name, 3, one)), "too many assigned": grow(growth(name, 2, one, one)), "none assigned": grow(empty),
		"more replicas": grow(growth(name, 2, []int32{1, 2})), "no replicas": grow(growth(name, 2, []int32{})), "an absent broker": grow(growth(name, 2, []int32{9})),
	})
	s.second.each("not the controller", grow(growth(name, 2)))
	for _, v := range s.versions(kmsg.CreatePartitions) {
		s.ask("one more", v, grow(growth(name, int32(v)+2, []int32{int32(v)%2 + 1})))
		s.awaitTopic(name, int(v)+2)
	}
	s.latest("without waiting", changed(grow(growth(name, 6, one)), func(r *kmsg.CreatePartitionsRequest) { r.TimeoutMillis = 0 }))
	s.awaitTopic(name, 6)
	s.latest("grown", metadataOf(name))
}

func deletion(names ...string) *kmsg.DeleteTopicsRequest {
	request := &kmsg.DeleteTopicsRequest{TopicNames: names, TimeoutMillis: patient}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	return request
}

func deleteTopics(s *side) {
	for _, v := range s.versions(kmsg.DeleteTopics) {
		name := s.topic(fmt.Sprint("deleted-", v), [][]int32{{1, 2}})
		s.ask("a topic", v, deletion(name, "absent"))
		awaitNoZnode(s.t, s.cluster, "/brokers/topics/"+name)
	}
	name := s.topic("doomed", onFirst)
	s.eachOf(0, table[kmsg.Request]{"nothing": deletion(), "unknown": deletion("absent", "", "a/b"), "unknown twice": deletion("absent", "absent")})
	s.second.each("not the controller", deletion(name))
	byID := func(name *string, id [16]byte) kmsg.Request {
		return &kmsg.DeleteTopicsRequest{TimeoutMillis: patient, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: name, TopicID: id}}}
	}
	s.latest("an unknown id", byID(nil, unknownID))
	s.latest("without id and name", byID(nil, [16]byte{}))
	s.latest("by id and name", byID(&name, s.topicIDs[name]))
	s.latest("by id", byID(nil, s.topicIDs[name]))
	awaitNoZnode(s.t, s.cluster, "/brokers/topics/"+name)
	s.latest("deleted", metadataOf(name))

	hasty := deletion(s.topic("doomed-too", onFirst))
	hasty.TimeoutMillis = 0
	s.latest("without waiting", hasty)
	awaitNoZnode(s.t, s.cluster, "/brokers/topics/doomed-too")
}

func describeAndMoveLogs(s *side) {
	name := s.topic("placed", [][]int32{{1}, {1}, {2}})
	s.fill(name, 0, 3)
	logDirs := func(topic string, partitions ...int32) kmsg.Request {
		return &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: topic, Partitions: partitions}}}
	}
	s.eachOf(0, table[kmsg.Request]{
		"some": logDirs(name, 0, 0, 1, 2, 9, -1), "no partition": logDirs(name), "unknown": logDirs("absent", 0),
		"none": &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}},
	})
	move := func(dir, topic string, partitions ...int32) kmsg.Request {
		return &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
			{Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: partitions}}},
		}}
	}
	home := s.cluster.Broker(1).DataDir
	s.eachOf(0, table[kmsg.Request]{
		"nothing": &kmsg.AlterReplicaLogDirsRequest{}, "where it is": move(home, name, 0, 0), "not here": move(home, name, 2, 9), "an unknown topic": move(home, "absent", 0),
		"an unknown dir": move(home+"-not", name, 0, 2), "a relative dir": move("data", name, 0), "a bad name": move(home, strings.Repeat("x", 250), 0),
	})
	s.second.latest("to another dir", move(s.spareDir, name, 2))
	described := logDirs(name, 2)
	described.SetVersion(4)
	await(s.second, described, func(r *kmsg.DescribeLogDirsResponse) bool {
		for _, dir := range r.Dirs {
			for _, topic := range dir.Topics {
				if len(topic.Partitions) > 0 && (dir.Dir != s.spareDir || topic.Partitions[0].IsFuture) {
					return false
				}
			}
		}
		return true
	})
	s.second.latest("moved", described)
}
