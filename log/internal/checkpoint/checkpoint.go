// Package checkpoint reads and writes the small text files of a log dir, in
// Kafka's formats. It does no I/O.
package checkpoint

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ErrMalformed means that a file does not follow its format.
var ErrMalformed = errors.New("malformed file")

// Offset is a line of an offset checkpoint.
type Offset struct {
	Topic     string
	Partition int32
	Offset    int64
}

// Epoch is a line of a leader epoch checkpoint.
type Epoch struct {
	Epoch       int32
	StartOffset int64
}

// rows splits a checkpoint: version 0, a count, then that many lines. An empty file has no rows.
func rows(content []byte, columns int) ([][]string, error) {
	if len(content) == 0 {
		return nil, nil
	}
	text, whole := strings.CutSuffix(strings.ReplaceAll(string(content), "\r\n", "\n"), "\n")
	lines := strings.Split(text, "\n")
	if !whole || len(lines) < 2 || lines[0] != "0" || lines[1] != strconv.Itoa(len(lines)-2) {
		return nil, fmt.Errorf("%w: bad version, count or last line", ErrMalformed)
	}
	table := make([][]string, len(lines)-2)
	for i, line := range lines[2:] {
		table[i] = strings.Fields(line)
		if len(table[i]) != columns {
			return nil, fmt.Errorf("%w: line %d", ErrMalformed, i+3)
		}
	}
	return table, nil
}

// ParseOffsets reads one of a dir's four offset checkpoints.
func ParseOffsets(content []byte) ([]Offset, error) {
	table, err := rows(content, 3)
	if err != nil {
		return nil, err
	}
	offsets := make([]Offset, len(table))
	for i, row := range table {
		partition, err1 := strconv.ParseInt(row[1], 10, 32)
		offset, err2 := strconv.ParseInt(row[2], 10, 64)
		if err1 != nil || err2 != nil || partition < 0 || offset < 0 {
			return nil, fmt.Errorf("%w: line %d", ErrMalformed, i+3)
		}
		offsets[i] = Offset{row[0], int32(partition), offset}
	}
	return offsets, nil
}

// FormatOffsets is the inverse of ParseOffsets.
func FormatOffsets(offsets []Offset) []byte {
	b := fmt.Appendf(nil, "0\n%d\n", len(offsets))
	for _, o := range offsets {
		b = append(append(b, o.Topic...), ' ')
		b = append(strconv.AppendInt(b, int64(o.Partition), 10), ' ')
		b = append(strconv.AppendInt(b, o.Offset, 10), '\n')
	}
	return b
}

// ParseEpochs reads a leader-epoch-checkpoint, whose epochs must rise and offsets never fall.
func ParseEpochs(content []byte) ([]Epoch, error) {
	table, err := rows(content, 2)
	if err != nil {
		return nil, err
	}
	epochs := make([]Epoch, len(table))
	previous := Epoch{Epoch: -1}
	for i, row := range table {
		epoch, err1 := strconv.ParseInt(row[0], 10, 32)
		offset, err2 := strconv.ParseInt(row[1], 10, 64)
		if err1 != nil || err2 != nil || int32(epoch) <= previous.Epoch || offset < previous.StartOffset {
			return nil, fmt.Errorf("%w: line %d", ErrMalformed, i+3)
		}
		previous = Epoch{int32(epoch), offset}
		epochs[i] = previous
	}
	return epochs, nil
}

// FormatEpochs is the inverse of ParseEpochs.
func FormatEpochs(epochs []Epoch) []byte {
	b := fmt.Appendf(nil, "0\n%d\n", len(epochs))
	for _, e := range epochs {
		b = fmt.Appendf(b, "%d %d\n", e.Epoch, e.StartOffset)
	}
	return b
}

// IDText returns a topic id as Kafka prints it.
func IDText(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// ParseTopicID reads a partition.metadata file.
func ParseTopicID(content []byte) (id [16]byte, err error) {
	words := strings.Fields(string(content))
	if len(words) != 4 || words[0] != "version:" || words[1] != "0" || words[2] != "topic_id:" {
		return id, ErrMalformed
	}
	raw, err := base64.RawURLEncoding.DecodeString(words[3])
	if err != nil || len(raw) != len(id) {
		return id, ErrMalformed
	}
	return [16]byte(raw), nil
}

// FormatTopicID is the inverse of ParseTopicID.
func FormatTopicID(id [16]byte) []byte { return []byte("version: 0\ntopic_id: " + IDText(id)) }

// Meta is the content of meta.properties. Old dirs have no cluster id.
type Meta struct {
	ClusterID string
	BrokerID  int32
}

// ParseMeta reads the meta.properties of a broker in ZooKeeper mode.
func ParseMeta(content []byte) (Meta, error) {
	values := map[string]string{}
	for line := range strings.Lines(string(content)) {
		if key, value, ok := strings.Cut(line, "="); ok {
			values[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	switch version := values["version"]; version {
	case "0", "":
	case "1":
		return Meta{}, errors.New("it has version 1, so the dir belongs to a KRaft cluster; only version 0 (ZooKeeper) can be used")
	default:
		return Meta{}, fmt.Errorf("%w: unknown version %q", ErrMalformed, version)
	}
	id, err := strconv.ParseInt(values["broker.id"], 10, 32)
	if err != nil {
		return Meta{}, fmt.Errorf("%w: broker.id is %q", ErrMalformed, values["broker.id"])
	}
	return Meta{ClusterID: values["cluster.id"], BrokerID: int32(id)}, nil
}

// FormatMeta is the inverse of ParseMeta.
func FormatMeta(m Meta) []byte {
	return fmt.Appendf(nil, "version=0\nbroker.id=%d\ncluster.id=%s\n", m.BrokerID, m.ClusterID)
}
