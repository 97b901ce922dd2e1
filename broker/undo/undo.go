// Package undo is what klamm's commands and brokers tell each other about deleted topics and resets of
// offsets. It travels as JSON in tagged fields. The package keeps no state, and is not a public API.
package undo

import (
	"time"

	"github.com/klamm/klamm/coordinator/deleted"
)

// Action is what an Order asks for.
type Action string

// The actions.
const (
	List     Action = "list"
	Undelete Action = "undelete"
	Purge    Action = "purge"
)

// Order is for the controller.
type Order struct {
	Action Action `json:"action"`
	// Topic is the name that the deleted topic had. ID, unless it is zero, chooses among several.
	Topic string     `json:"topic,omitempty"`
	ID    deleted.ID `json:"id,omitzero"`
	// As is the name to bring it back under, if not its own.
	As         string `json:"as,omitempty"`
	AcceptLoss bool   `json:"accept_loss,omitempty"`
	DryRun     bool   `json:"dry_run,omitempty"`
	// NamesOnly leaves the brokers unasked, so a List has no sizes and no losses.
	NamesOnly bool `json:"names_only,omitempty"`
}

// Outcome answers an Order.
type Outcome struct {
	Error         string `json:"error,omitempty"`
	NotController bool   `json:"not_controller,omitempty"`
	// Topics are those that were listed or purged.
	Topics    []Deleted  `json:"topics,omitempty"`
	Undeleted *Undeleted `json:"undeleted,omitempty"`
	// Unconfirmed are the brokers that have yet to erase their replicas of a purged topic.
	Unconfirmed []int32 `json:"unconfirmed,omitempty"`
}

// Deleted is a topic that can be brought back.
type Deleted struct {
	Topic      string     `json:"topic"`
	ID         deleted.ID `json:"id"`
	DeletedAt  time.Time  `json:"deleted_at"`
	KeptUntil  time.Time  `json:"kept_until"`
	Partitions int        `json:"partitions"`
	// Offsets and Bytes are those of the best copy of each partition that a running broker has.
	Offsets int64 `json:"offsets"`
	Bytes   int64 `json:"bytes"`
	// Incomplete counts the partitions that would not come back whole. Losses explains the first few.
	Incomplete int    `json:"incomplete"`
	Losses     []Loss `json:"losses,omitempty"`
}

// Loss says why a partition may come back without some committed records.
type Loss struct {
	Partition int32  `json:"partition"`
	Reason    string `json:"reason"`
}

// Undeleted is a topic that has come back, or would.
type Undeleted struct {
	From  Deleted    `json:"from"`
	Topic string     `json:"topic"`
	ID    deleted.ID `json:"id,omitzero"`
	// Groups counts those whose offsets come back.
	Groups int `json:"groups"`
	// WithoutOffsets lists the partitions of __consumer_offsets whose groups get none back.
	WithoutOffsets []int32 `json:"without_offsets,omitempty"`
	// AbortedTransactions counts each open transaction once for each of its partitions.
	AbortedTransactions int `json:"aborted_transactions"`
	// Absent are the brokers with replicas that did not answer. They copy their replicas anew.
	Absent []int32 `json:"absent,omitempty"`
	// HeldUntil is the time before which no record expires by its age.
	HeldUntil time.Time `json:"held_until"`
	Applied   bool      `json:"applied"`
}

// ResetQuery asks a group's coordinator for the group's last reset.
type ResetQuery struct {
	Group []byte `json:"group"`
}

// Reset answers a ResetQuery. It has no Moves if no reset is known.
type Reset struct {
	ErrorCode int16     `json:"error_code,omitempty"`
	At        time.Time `json:"at"`
	// By is the client that made it, or "" for an edit in ZooKeeper.
	By    string `json:"by"`
	Moves []Move `json:"moves,omitempty"`
}

// Move is what a reset did to one offset. An offset of -1 is none.
type Move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      int64  `json:"from"`
	To        int64  `json:"to"`
	// Metadata is what had been committed with From.
	Metadata []byte `json:"metadata,omitempty"`
}
