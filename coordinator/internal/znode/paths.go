// Package znode is Kafka's layout in ZooKeeper: the paths, and the encoding of each znode. It writes
// what Kafka 3.9 writes and reads what any release since 0.8 wrote. State that only klamm knows lives
// under /klamm. The package does no I/O and keeps no state, so it is safe for concurrent use.
package znode

import (
	"strconv"
	"strings"
)

// Fixed paths, below the chroot.
const (
	ClusterIDPath         = "/cluster/id"
	ControllerPath        = "/controller"
	ControllerEpochPath   = "/controller_epoch"
	BrokersPath           = "/brokers/ids"
	BrokerSequencePath    = "/brokers/seqid"
	TopicsPath            = "/brokers/topics"
	DeletionsPath         = "/admin/delete_topics"
	ReassignmentPath      = "/admin/reassign_partitions"
	PreferredElectionPath = "/admin/preferred_replica_election"
	ISRChangesPath        = "/isr_change_notification"
	ISRChangePrefix       = ISRChangesPath + "/isr_change_"
	LogDirEventsPath      = "/log_dir_event_notification"
	LogDirEventPrefix     = LogDirEventsPath + "/log_dir_event_"
	ProducerIDBlockPath   = "/latest_producer_id_block"
	FeaturePath           = "/feature"
	ConfigsPath           = "/config"
	ConfigChangesPath     = "/config/changes"
	ConfigChangePrefix    = ConfigChangesPath + "/config_change_"
	ConsumersPath         = "/consumers"
	MigrationPath         = "/migration"
	// LossesPath has a child for each broker that restarted and may have lost unsynced writes.
	LossesPath = "/klamm/lost_writes"
	// RunsPath has a child for each broker, with the number of times that it has started or stopped.
	RunsPath = "/klamm/runs"
	// LastISRRoot has a child for each partition that has LastISRMembers.
	LastISRRoot = "/klamm/witnesses"
	// GroupConfigsPath has a child for each group that has a config. A Java broker would not understand it under /config.
	GroupConfigsPath = "/klamm/group_configs"
	// IncarnationsPath has an ephemeral child for each registered klamm broker.
	IncarnationsPath = "/klamm/brokers"
)

// BasePaths are the znodes that every broker creates at start.
func BasePaths() []string {
	return []string{
		ConsumersPath, "/cluster", BrokersPath, TopicsPath, BrokerSequencePath, ConfigChangesPath,
		"/config/topics", "/config/clients", "/config/users", "/config/brokers", "/config/ips",
		DeletionsPath, ISRChangesPath, LogDirEventsPath, ProducerIDBlockPath, LossesPath, RunsPath, LastISRRoot, IncarnationsPath,
	}
}

// BrokerPath is a broker's registration.
func BrokerPath(id int32) string { return child(BrokersPath, id) }

// IncarnationPath marks a registration as klamm's.
func IncarnationPath(id int32) string { return child(IncarnationsPath, id) }

// LossPath records that a broker may have lost writes.
func LossPath(id int32) string { return child(LossesPath, id) }

// RunPath holds the number that a broker's log dirs had when it last started or stopped.
func RunPath(id int32) string { return child(RunsPath, id) }

// LastISRPath holds a partition's LastISRMembers.
func LastISRPath(topic string, partition int32) string {
	return LastISRRoot + "/" + topic + "-" + strconv.Itoa(int(partition))
}

// ParseLastISRName reads the last part of a LastISRPath. The partition is -1 if there is none.
func ParseLastISRName(name string) (topic string, partition int32) {
	if i := strings.LastIndexByte(name, '-'); i >= 0 {
		if partition, ok := ParseID(name[i+1:]); ok {
			return name[:i], partition
		}
	}
	return name, -1
}

// TopicPath holds a topic's id and assignment.
func TopicPath(topic string) string { return TopicsPath + "/" + topic }

// PartitionsPath is the parent of a topic's partitions.
func PartitionsPath(topic string) string { return TopicPath(topic) + "/partitions" }

// PartitionPath is the parent of a partition's state.
func PartitionPath(topic string, partition int32) string {
	return child(PartitionsPath(topic), partition)
}

// StatePath holds a partition's leader and ISR.
func StatePath(topic string, partition int32) string {
	return PartitionPath(topic, partition) + "/state"
}

// WholeTopic stands for a topic's own znode where a partition is expected.
const WholeTopic int32 = -1

// ParseTopicPath reads a StatePath, or a TopicPath as WholeTopic.
func ParseTopicPath(path string) (topic string, partition int32, ok bool) {
	rest, below := strings.CutPrefix(path, TopicsPath+"/")
	switch parts := strings.Split(rest, "/"); {
	case below && len(parts) == 1:
		return rest, WholeTopic, true
	case below && len(parts) == 4 && parts[1] == "partitions" && parts[3] == "state":
		partition, ok = ParseID(parts[2])
		return parts[0], partition, ok
	}
	return "", 0, false
}

// DeletionPath asks for a topic's deletion.
func DeletionPath(topic string) string { return DeletionsPath + "/" + topic }

// ConfigPath holds an entity's dynamic config.
func ConfigPath(kind, name string) string { return ConfigsPath + "/" + kind + "/" + name }

// ParseID reads a broker id or partition number, in its one canonical form.
func ParseID(name string) (int32, bool) {
	id, err := strconv.ParseInt(name, 10, 32)
	return int32(id), err == nil && id >= 0 && strconv.FormatInt(id, 10) == name
}

func child(parent string, id int32) string { return parent + "/" + strconv.Itoa(int(id)) }
