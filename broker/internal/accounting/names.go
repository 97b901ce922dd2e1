package accounting

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kind is an API key, or FetchFollower. The key of Fetch stands for consumers' fetches.
type Kind int16

// The two kinds of Fetch.
const (
	FetchConsumer      = Kind(kmsg.Fetch)
	FetchFollower Kind = -1
)

var initialisms = strings.NewReplacer("ISR", "Isr", "SASL", "Sasl", "SCRAM", "Scram", "ACL", "Acl", "ID", "Id")

// String is the name in Kafka's metrics.
func (k Kind) String() string {
	switch k {
	case FetchConsumer:
		return "FetchConsumer"
	case FetchFollower:
		return "FetchFollower"
	case Kind(kmsg.AlterPartitionAssignments):
		return "AlterPartitionReassignments"
	}
	return initialisms.Replace(kmsg.NameForKey(int16(k)))
}

// ErrorName is the name that Kafka gives a code other than 0.
func ErrorName(code int16) string {
	switch known := kerr.TypedErrorForCode(code); {
	case known == kerr.NotLeaderForPartition:
		return "NOT_LEADER_OR_FOLLOWER"
	case known.Code == code:
		return known.Message
	}
	return strconv.Itoa(int(code))
}

// maxNameBytes has room for any topic's name.
const maxNameBytes = 256

// clean returns a client's text as it is kept and shown: short, and quoted unless it is UTF-8.
func clean(text string) string {
	if !utf8.ValidString(text) {
		text = strconv.Quote(text[:min(len(text), maxNameBytes)])
	}
	if len(text) > maxNameBytes {
		return strings.ToValidUTF8(text[:maxNameBytes], "") + "…"
	}
	return text
}
