package logdir

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/klamm/klamm/log/internal/segment"
)

// TopicPartition names one replica, and its folder.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// String returns the name of the partition's folder, such as "orders-0".
func (tp TopicPartition) String() string {
	return tp.Topic + "-" + strconv.Itoa(int(tp.Partition))
}

// Compare orders by topic, and then by partition.
func Compare(a, b TopicPartition) int {
	return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

// Hash mixes a partition's name with a number. It replaces randomness, so that runs can be replayed.
func Hash(tp TopicPartition, n int64) uint64 {
	const prime = 0x9e3779b97f4a7c15
	h := (uint64(n)+1)*prime + uint64(tp.Partition)
	for i := range len(tp.Topic) {
		h = (h ^ uint64(tp.Topic[i])) * prime
	}
	h = (h ^ h>>32) * prime
	return h ^ h>>29
}

// Stage is the suffix of a folder that is not a live replica.
type Stage string

// The stages, as Kafka names them.
const (
	Live   Stage = ""
	Delete Stage = "delete"
	Future Stage = "future"
	Stray  Stage = "stray"
)

const maxNameLength = 255

var (
	replicaFolder = regexp.MustCompile(`^([a-zA-Z0-9._-]+)-(0|[1-9][0-9]*)$`)
	stagedFolder  = regexp.MustCompile(`^(.+)\.[0-9a-f]{32}-(delete|future|stray)$`)
)

// ParseFolder reads a folder's name.
func ParseFolder(name string) (tp TopicPartition, stage Stage, ok bool) {
	if match := stagedFolder.FindStringSubmatch(name); match != nil {
		name, stage = match[1], Stage(match[2])
	}
	match := replicaFolder.FindStringSubmatch(name)
	if match == nil {
		return tp, Live, false
	}
	partition, err := strconv.ParseInt(match[2], 10, 32)
	return TopicPartition{strings.Clone(match[1]), int32(partition)}, stage, err == nil
}

// ValidName reports whether a replica's folder can have this name.
func ValidName(tp TopicPartition) bool {
	parsed, stage, ok := ParseFolder(tp.String())
	return ok && parsed == tp && tp != StrayParent && stage == Live && len(tp.String()) <= maxNameLength
}

// StagedFolder describes a folder with a new, unique name, in which the topic is shortened to fit. It does no I/O.
func (d *Dir) StagedFolder(tp TopicPartition, stage Stage) *segment.Folder {
	suffix := fmt.Sprintf("-%d.%016x%016x-%s", tp.Partition, uint64(d.set.host.Now().UnixNano()), d.set.serial.Add(1), stage)
	return d.Folder(tp.Topic[:min(len(tp.Topic), maxNameLength-len(suffix))] + suffix)
}
