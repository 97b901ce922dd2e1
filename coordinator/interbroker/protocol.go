// Package interbroker describes Kafka's inter-broker protocols from 2.4 to 3.9, and decides which one a
// cluster uses.
//
// A cluster that came from an older Kafka keeps that release's protocol until the operator ends the
// migration, so that its Java brokers can stay, or come back. Among themselves klamm brokers use the
// newest requests under every protocol, except those that need topic ids.
//
// The package does no I/O and keeps no state, so it is safe for concurrent use. It is not a public API.
package interbroker

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Protocol is a value of inter.broker.protocol.version. An older protocol is less than a newer one.
type Protocol int8

// The protocols that some rule names. The zero value is Latest.
const (
	Latest  Protocol = 0
	Kafka33 Protocol = -6
	Kafka32 Protocol = -7
	Kafka30 Protocol = -9
	Kafka28 Protocol = -10
	Kafka27 Protocol = -11
	Kafka26 Protocol = -12
	Oldest  Protocol = -14
)

// Requests holds the versions that a Java broker sends without asking its peer.
type Requests struct {
	LeaderAndISR, UpdateMetadata, StopReplica                 int16
	Fetch, OffsetForLeaderEpoch, ListOffsets, WriteTxnMarkers int16
}

// Features are what a protocol's brokers can do or read.
type Features uint8

// The features.
const (
	// ControllerWritesISR: leaders ask the controller to change an ISR (KIP-497), and do not write the znode.
	ControllerWritesISR Features = 1 << iota
	// TopicIDs: topics have ids, in their znodes, in requests and in partition.metadata (KIP-516).
	TopicIDs
	// UserACLs: ACLs may name a user as their resource, and the operations on delegation tokens (KIP-373).
	// A token may have been asked for by another than its owner, and its znode has version 3.
	UserACLs
	// StrayFolders: a log dir may hold folders that end in -stray (KIP-866). Kafka 3.6.0 does not know them.
	StrayFolders
)

// Description is one row of the table.
type Description struct {
	Release string
	// revision is the release's last one, the 1 of 2.4-IV1.
	revision int
	Requests
	// FeatureZnode is the version of /feature, or 0 if there is none.
	FeatureZnode int
	Features
}

const (
	since27 = ControllerWritesISR
	since28 = since27 | TopicIDs
	since33 = since28 | UserACLs
	since37 = since33 | StrayFolders
)

// table omits what is the same throughout, or what every release here reads in its newest form: version 3
// of offset and group records, version 0 of transaction records, version 5 of a broker's znode,
// ControlledShutdown version 3, record batches, indexes, snapshots and checkpoints.
var table = [Latest - Oldest + 1]Description{
	{"2.4", 1, Requests{4, 6, 2, 11, 3, 5, 0}, 0, 0},
	{"2.5", 0, Requests{4, 6, 2, 11, 3, 5, 0}, 0, 0},
	{"2.6", 0, Requests{4, 6, 3, 11, 3, 5, 0}, 0, 0},
	{"2.7", 2, Requests{4, 6, 3, 12, 3, 5, 0}, 1, since27},
	{"2.8", 1, Requests{5, 7, 3, 12, 4, 6, 1}, 1, since28},
	{"3.0", 1, Requests{5, 7, 3, 12, 4, 7, 1}, 1, since28},
	{"3.1", 0, Requests{5, 7, 3, 13, 4, 7, 1}, 1, since28},
	{"3.2", 0, Requests{6, 7, 3, 13, 4, 7, 1}, 1, since28},
	{"3.3", 3, Requests{6, 7, 3, 13, 4, 7, 1}, 2, since33},
	{"3.4", 0, Requests{7, 8, 4, 13, 4, 7, 1}, 2, since33},
	{"3.5", 2, Requests{7, 8, 4, 15, 4, 8, 1}, 2, since33},
	{"3.6", 2, Requests{7, 8, 4, 15, 4, 8, 1}, 2, since33},
	{"3.7", 4, Requests{7, 8, 4, 16, 4, 8, 1}, 2, since37},
	{"3.8", 0, Requests{7, 8, 4, 16, 4, 8, 1}, 2, since37},
	{"3.9", 0, Requests{7, 8, 4, 17, 4, 9, 1}, 2, since37},
}

// Describe returns the protocol's row of the table.
func (p Protocol) Describe() Description { return table[p-Oldest] }

// Has reports whether the protocol has a feature.
func (p Protocol) Has(feature Features) bool { return p.Describe().Features&feature != 0 }

func (p Protocol) String() string { return p.Describe().Release }

// FullName is the name that Kafka reports, such as 2.4-IV1.
func (p Protocol) FullName() string { return fmt.Sprintf("%s-IV%d", p, p.Describe().revision) }

var versionShape = regexp.MustCompile(`^(\d\.\d)(?:-IV(\d)|(?:\.[\w-]+)+)?$`)

// Parse reads inter.broker.protocol.version. As in Kafka, 2.8 and 2.8.2 mean the last revision of 2.8.
// An earlier revision lacks some of that release's features, so it counts as the release before.
func Parse(text string) (Protocol, error) {
	if match := versionShape.FindStringSubmatch(text); match != nil {
		row := slices.IndexFunc(table[:], func(d Description) bool { return d.Release == match[1] })
		if revision, err := strconv.Atoi(match[2]); err == nil && row >= 0 && revision < table[row].revision {
			row--
		}
		if row >= 0 {
			return Oldest + Protocol(row), nil
		}
	}
	return Latest, fmt.Errorf("%.40q is not an inter-broker protocol from %s to %s", text, Oldest, Latest)
}

// MarshalText gives the release, such as 2.4.
func (p Protocol) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText is Parse.
func (p *Protocol) UnmarshalText(text []byte) (err error) {
	*p, err = Parse(string(text))
	return err
}

// CheckServed returns an error that names a request of the protocol which a broker does not serve.
func (p Protocol) CheckServed(broker *kmsg.ApiVersionsResponse) error {
	needed := p.Describe()
	for _, request := range []struct {
		key     kmsg.Key
		version int16
	}{
		{kmsg.UpdateMetadata, needed.UpdateMetadata}, {kmsg.LeaderAndISR, needed.LeaderAndISR}, {kmsg.StopReplica, needed.StopReplica},
		{kmsg.Fetch, needed.Fetch}, {kmsg.OffsetForLeaderEpoch, needed.OffsetForLeaderEpoch},
		{kmsg.ListOffsets, needed.ListOffsets}, {kmsg.WriteTxnMarkers, needed.WriteTxnMarkers},
	} {
		if served := MaxVersion(broker, request.key); served < request.version {
			return fmt.Errorf("it serves %s up to version %d, and protocol %s needs version %d", request.key.Name(), served, p, request.version)
		}
	}
	return nil
}

// MaxVersion returns the newest version of a request that a broker serves, or -1.
func MaxVersion(broker *kmsg.ApiVersionsResponse, key kmsg.Key) int16 {
	for _, api := range broker.ApiKeys {
		if api.ApiKey == key.Int16() {
			return api.MaxVersion
		}
	}
	return -1
}
