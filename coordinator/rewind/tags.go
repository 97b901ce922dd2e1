package rewind

import (
	"encoding/binary"
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// These tagged fields (KIP-482) are klamm's own, far above any of Kafka's.
const (
	originTag    = 0x6b6f // on the controller's requests, and its answer to AlterPartition
	inventoryTag = 0x6b70 // on a LeaderAndIsr without partitions, and its answer
	uncheckedTag = 0x6b71 // on a partition of a LeaderAndIsr
	healthTag    = 0x6b72 // on a DescribeLogDirs, and its answer
)

// Origin says from which ZooKeeper, in which state, an order comes.
type Origin struct {
	Generation int32
	History    History
}

type originHeader struct {
	Generation, Count int32
	Partial           bool
}

// SetOrigin stamps an order.
func SetOrigin(tags *kmsg.Tags, o Origin) {
	value, _ := binary.Append(nil, binary.BigEndian, originHeader{o.Generation, o.History.Count, o.History.Partial})
	value, _ = binary.Append(value, binary.BigEndian, o.History.Terms)
	tags.Set(originTag, value)
}

// OriginOf returns nil for the order of a controller that keeps no History.
func OriginOf(tags *kmsg.Tags) *Origin {
	value := tagged(tags, originTag)
	var header originHeader
	n, err := binary.Decode(value, binary.BigEndian, &header)
	terms := make([]Term, (len(value)-n)/binary.Size(Term{}))
	if err != nil || len(terms) == 0 {
		return nil
	}
	if _, err := binary.Decode(value[n:], binary.BigEndian, terms); err != nil {
		return nil
	}
	return &Origin{header.Generation, History{Terms: terms, Partial: header.Partial, Count: header.Count}}
}

// SetQuery turns a LeaderAndIsr into a request for an Inventory.
func SetQuery(tags *kmsg.Tags, q Query) { setJSON(tags, inventoryTag, q) }

// QueryOf returns nil for an ordinary LeaderAndIsr.
func QueryOf(tags *kmsg.Tags) *Query { return getJSON[Query](tags, inventoryTag) }

// SetInventory answers a Query.
func SetInventory(tags *kmsg.Tags, i Inventory) { setJSON(tags, inventoryTag, i) }

// InventoryOf returns nil if there is none.
func InventoryOf(tags *kmsg.Tags) *Inventory { return getJSON[Inventory](tags, inventoryTag) }

// SetUnchecked tells a replica that its leader was elected without a look at its log.
func SetUnchecked(tags *kmsg.Tags) { tags.Set(uncheckedTag, []byte{1}) }

// IsUnchecked reads SetUnchecked.
func IsUnchecked(tags *kmsg.Tags) bool { return tagged(tags, uncheckedTag) != nil }

// Health is what a broker knows of ZooKeeper.
type Health struct {
	Connected bool `json:"connected"`
	// Ahead is Memory.Ahead.
	Ahead  bool   `json:"ahead"`
	Record Record `json:"record"`
}

// SetHealth asks for it in a request, and gives it in an answer.
func SetHealth(tags *kmsg.Tags, h Health) { setJSON(tags, healthTag, h) }

// HealthOf returns nil if there is none.
func HealthOf(tags *kmsg.Tags) *Health { return getJSON[Health](tags, healthTag) }

func setJSON(tags *kmsg.Tags, tag uint32, value any) {
	encoded, _ := json.Marshal(value) // none of these types can fail
	tags.Set(tag, encoded)
}

func getJSON[T any](tags *kmsg.Tags, tag uint32) *T {
	encoded := tagged(tags, tag)
	if encoded == nil {
		return nil
	}
	value := new(T)
	if json.Unmarshal(encoded, value) != nil {
		return nil
	}
	return value
}

func tagged(tags *kmsg.Tags, wanted uint32) (found []byte) {
	tags.Each(func(tag uint32, value []byte) {
		if tag == wanted {
			found = value
		}
	})
	return found
}
