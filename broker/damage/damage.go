// Package damage defines the messages that brokers and klamm's commands exchange about damaged
// replicas. They travel in tagged fields (KIP-482), which a Java broker ignores. The package keeps no
// state, so it is safe for concurrent use. It is not a public API.
package damage

import (
	"fmt"
	"time"
)

// Kind is what has become of some records of one replica.
type Kind string

// The kinds. The first three last until the replica is complete again, and the others until an
// operator acknowledges them.
const (
	// Damaged records are being repaired, or wait for a replica that does not answer.
	Damaged Kind = "damaged"
	// NoCopy records are damaged or missing on every replica.
	NoCopy Kind = "no-copy"
	// Missing records were gone from the end of a log when its broker started, and are to be fetched again.
	Missing Kind = "missing"
	// Repaired records are whole again.
	Repaired Kind = "repaired"
	// SetAside records were committed, are no longer served, and lie in a -stray folder.
	SetAside Kind = "set-aside"
	// Lost records are gone for good.
	Lost Kind = "lost"
)

// Kinds are in the order of a report, the worst first.
var Kinds = []Kind{Lost, NoCopy, SetAside, Damaged, Missing, Repaired}

// IsTrouble reports whether such records make the cluster unhealthy.
func (k Kind) IsTrouble() bool { return k != Repaired }

// Phrase describes the kind in words that can follow "records".
func (k Kind) Phrase() string {
	switch k {
	case NoCopy:
		return "damaged on every replica"
	case SetAside:
		return "set aside"
	default:
		return string(k)
	}
}

// Unknown is Incident.To when it is not known how many records were lost.
const Unknown = -1

// Incident is about the offsets [From, To) of one replica.
type Incident struct {
	Kind      Kind      `json:"kind"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	From      int64     `json:"from"`
	To        int64     `json:"to"`
	At        time.Time `json:"at"`
	Detail    string    `json:"detail"`
	// FetchedBytes is what a repair has copied from other replicas.
	FetchedBytes int64 `json:"fetched_bytes,omitempty"`
}

// Offsets describes the range by its first and last offset.
func (i Incident) Offsets() string {
	if i.To == Unknown {
		return "all"
	}
	return fmt.Sprintf("%d to %d", i.From, max(i.From, i.To-1))
}

// MaxIncidents bounds the finished incidents that a broker keeps, and the open ones that it lists.
const MaxIncidents = 1000

// Report is one broker's incidents.
type Report struct {
	Incidents []Incident `json:"incidents"`
	// Omitted counts those beyond MaxIncidents, which only the broker's log names.
	Omitted map[Kind]int `json:"omitted,omitempty"`
	// StalledDirs are the log dirs that are offline only until they answer again.
	StalledDirs []string `json:"stalled_dirs,omitempty"`
}

// Count returns the number of incidents of one kind, including the omitted ones.
func (r Report) Count(kind Kind) int {
	count := r.Omitted[kind]
	for _, i := range r.Incidents {
		if i.Kind == kind {
			count++
		}
	}
	return count
}

// Action is what an Order asks for.
type Action string

// The actions.
const (
	// Acknowledge clears the finished incidents.
	Acknowledge Action = "acknowledge"
	// Skip gives up the damaged records of a partition that no other replica can supply now.
	Skip Action = "skip"
	// Verify reads back the segment that holds Offset.
	Verify Action = "verify"
)

// Order is an operator's request to one broker.
type Order struct {
	Action    Action `json:"action"`
	Topic     string `json:"topic,omitempty"`
	Partition int32  `json:"partition,omitempty"`
	Offset    int64  `json:"offset,omitempty"`
	// From and To are the offsets that Segment.Digest is to cover.
	From int64 `json:"from,omitempty"`
	To   int64 `json:"to,omitempty"`
}

// Outcome is the response to an Order.
type Outcome struct {
	Error string `json:"error,omitempty"`
	// Report holds what was acknowledged or skipped.
	Report  Report  `json:"report"`
	Segment Segment `json:"segment"`
}

// Segment is what Verify has found.
type Segment struct {
	// Next is where the next segment begins, and Start and End bound the log.
	Next  int64 `json:"next"`
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	Bytes int64 `json:"bytes"`
	// Digest, summed over a log's segments, is the same on every replica unless it is Compacted.
	Digest    uint64 `json:"digest"`
	Compacted bool   `json:"compacted,omitempty"`
	Damaged   bool   `json:"damaged,omitempty"`
}
