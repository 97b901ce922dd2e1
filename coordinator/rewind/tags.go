package rewind

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
)

// ZooKeeperPosition identifies the state of ZooKeeper on which a controller's request is based.
type ZooKeeperPosition struct {
	Generation int32
	History    History
}

type positionHeader struct {
	Generation, Count int32
	Partial           bool
}

// SetPosition stamps a request.
func SetPosition(tags *kmsg.Tags, o ZooKeeperPosition) {
	value, _ := binary.Append(nil, binary.BigEndian, positionHeader{o.Generation, o.History.Count, o.History.Partial})
	value, _ = binary.Append(value, binary.BigEndian, o.History.Terms)
	tagged.Origin.SetBytes(tags, value)
}

// PositionOf returns a request's ZooKeeperPosition, or nil if its controller keeps no History.
func PositionOf(tags *kmsg.Tags) *ZooKeeperPosition {
	value := tagged.Origin.Bytes(tags)
	var header positionHeader
	n, err := binary.Decode(value, binary.BigEndian, &header)
	terms := make([]Term, (len(value)-n)/binary.Size(Term{}))
	if err != nil || len(terms) == 0 {
		return nil
	}
	if _, err := binary.Decode(value[n:], binary.BigEndian, terms); err != nil {
		return nil
	}
	return &ZooKeeperPosition{header.Generation, History{Terms: terms, Partial: header.Partial, Count: header.Count}}
}

// SetQuery turns a LeaderAndIsr into a request for an Inventory.
func SetQuery(tags *kmsg.Tags, q Query) { tagged.Inventory.SetJSON(tags, q) }

// QueryOf returns nil for an ordinary LeaderAndIsr.
func QueryOf(tags *kmsg.Tags) *Query { return tagged.JSON[Query](tagged.Inventory, tags) }

// SetInventory answers a Query.
func SetInventory(tags *kmsg.Tags, i Inventory) { tagged.Inventory.SetJSON(tags, i) }

// InventoryOf returns nil if there is none.
func InventoryOf(tags *kmsg.Tags) *Inventory { return tagged.JSON[Inventory](tagged.Inventory, tags) }

// SetUnverifiedSinceRewind tells a replica that the election did not consider its log.
func SetUnverifiedSinceRewind(tags *kmsg.Tags) { tagged.Unchecked.Set(tags) }

// IsUnverifiedSinceRewind reads SetUnverifiedSinceRewind.
func IsUnverifiedSinceRewind(tags *kmsg.Tags) bool { return tagged.Unchecked.IsSet(tags) }

// Health is what a broker knows of ZooKeeper.
type Health struct {
	Connected bool `json:"connected"`
	// Ahead is Detector.Ahead.
	Ahead  bool   `json:"ahead"`
	Record Record `json:"record"`
}

// SetHealth asks for it in a request, and gives it in an answer.
func SetHealth(tags *kmsg.Tags, h Health) { tagged.ZooKeeperHealth.SetJSON(tags, h) }

// HealthOf returns nil if there is none.
func HealthOf(tags *kmsg.Tags) *Health { return tagged.JSON[Health](tagged.ZooKeeperHealth, tags) }
