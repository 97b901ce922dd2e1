package incremental

import (
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
)

// The formats of a member's two records. Each opens with recordVersion. A later release may append
// fields, which this one ignores.
const (
	recordVersion = 0
	// maxStoredPartitions bounds what a damaged record can make a coordinator allocate.
	maxStoredPartitions = 1 << 24
)

var errUnreadable = errors.New("it is missing, damaged or of an unknown version")

func (p *progress) encode() []byte {
	b := []byte{recordVersion}
	for _, epoch := range []int32{p.epoch, p.previousEpoch, p.grantEpoch} {
		b = kbin.AppendVarint(b, epoch)
	}
	b = kbin.AppendBool(kbin.AppendBool(b, p.waiting), p.paused)
	return appendPartitions(appendPartitions(b, p.assigned), p.revoking)
}

func (p *progress) decode(value []byte) error {
	r := &kbin.Reader{Src: value}
	version := r.Int8()
	p.epoch, p.previousEpoch, p.grantEpoch, p.waiting, p.paused = r.Varint(), r.Varint(), r.Varint(), r.Bool(), r.Bool()
	assigned, assignedOK := readPartitions(r)
	revoking, revokingOK := readPartitions(r)
	if version != recordVersion || !assignedOK || !revokingOK {
		return errUnreadable
	}
	p.assigned, p.revoking = assigned, revoking
	return nil
}

// appendPartitions writes the number of topics, and for each its id and its runs of consecutive
// partitions: the gap before a run and its length, and after the last run two zeros. That takes at most
// a byte for each partition that the topic has.
func appendPartitions(b []byte, partitions []Partition) []byte {
	var topics []byte
	count := uint32(0)
	for id, indexes := range byTopic(partitions) {
		count++
		topics = append(topics, id[:]...)
		for next := int32(0); len(indexes) > 0; {
			n := 1
			for n < len(indexes) && indexes[n] == indexes[n-1]+1 {
				n++
			}
			topics = kbin.AppendUvarint(kbin.AppendUvarint(topics, uint32(indexes[0]-next)), uint32(n))
			next, indexes = indexes[n-1]+1, indexes[n:]
		}
		topics = append(topics, 0, 0)
	}
	return append(kbin.AppendUvarint(b, count), topics...)
}

func readPartitions(r *kbin.Reader) (partitions []Partition, ok bool) {
	for topics := r.Uvarint(); topics > 0 && r.Ok(); topics-- {
		id := r.Uuid()
		for next := int64(0); ; {
			gap, n := int64(r.Uvarint()), int64(r.Uvarint())
			if n == 0 {
				break
			}
			if next+gap+n > math.MaxInt32 || int64(len(partitions))+n > maxStoredPartitions {
				return nil, false
			}
			for i := range n {
				partitions = append(partitions, Partition{id, int32(next + gap + i)})
			}
			next += gap + n
		}
	}
	return sorted(partitions), r.Ok()
}

func (p *profile) encode() []byte {
	b := []byte{recordVersion}
	for _, text := range []string{p.id, p.client.ID, p.client.Host, p.client.Principal, p.assignor} {
		b = kbin.AppendCompactString(b, text)
	}
	b = kbin.AppendCompactNullableString(kbin.AppendCompactNullableString(b, p.instanceID), p.rackID)
	b = kbin.AppendInt32(b, int32(p.rebalanceTimeout.Milliseconds()))
	b = kbin.AppendBool(append(b, p.subscription.key...), p.classic != nil)
	if c := p.classic; c != nil {
		b = appendStrings(kbin.AppendInt16(kbin.AppendInt32(b, int32(c.sessionTimeout.Milliseconds())), c.version), c.protocols)
	}
	return b
}

func (p *profile) decode(value []byte, g *Group) error {
	r := &kbin.Reader{Src: value}
	version := r.Int8()
	for _, text := range []*string{&p.id, &p.client.ID, &p.client.Host, &p.client.Principal, &p.assignor} {
		*text = r.CompactString()
	}
	p.instanceID, p.rackID, p.rebalanceTimeout = r.CompactNullableString(), r.CompactNullableString(), millis(r.Int32())
	p.subscription = g.subscription(readStrings(r), r.CompactString())
	if r.Bool() {
		p.classic = &classicProfile{sessionTimeout: millis(r.Int32()), version: r.Int16(), protocols: readStrings(r)}
	}
	if version != recordVersion || !r.Ok() {
		return errUnreadable
	}
	return nil
}

func appendStrings(b []byte, texts []string) []byte {
	b = kbin.AppendUvarint(b, uint32(len(texts)))
	for _, text := range texts {
		b = kbin.AppendCompactString(b, text)
	}
	return b
}

func readStrings(r *kbin.Reader) (texts []string) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		texts = append(texts, r.CompactString())
	}
	return texts
}
