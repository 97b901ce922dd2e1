// Package rewind detects and describes a rewind: ZooKeeper going back to an earlier state, as after a
// restored data folder or a lost commit.
//
// A zxid cannot show a rewind, because ZooKeeper soon counts past it again. So the controller counts
// its writes in a History, and stamps each request with the count. For changes that no request carries,
// such as configs, each broker bumps the version of a znode of its own, called its mark. A broker's
// Detector keeps the last stamp and mark on disk. If ZooKeeper lacks either, the broker writes a
// Record, which starts a new generation of epochs. The controller then removes every leader, asks each
// broker for an Inventory of its logs, and elects the most complete log of each partition.
//
// The package does no I/O and reads no clock. Only a Detector is safe for concurrent use. The package
// is not a public API.
package rewind

import "slices"

// maxTerms bounds a History in ZooKeeper, and recentTerms the part that every request carries.
const (
	maxTerms    = 512
	recentTerms = 16
)

// Stamp names one write of a controller. The zero Stamp names none.
type Stamp struct {
	Term  uint64
	Count int32
}

// Term is an unbroken run of one controller's writes. Its ID is random, and not zero.
type Term struct {
	ID uint64 `json:"id,string"`
	// From is the count at which it began.
	From int32 `json:"from"`
}

// History identifies the controller writes that a ZooKeeper holds.
type History struct {
	Terms []Term `json:"terms"`
	// Partial says that earlier terms have been left out.
	Partial bool `json:"partial,omitempty"`
	// Count is a znode's version, which wraps around.
	Count int32 `json:"-"`
}

// Latest is the stamp of the last write.
func (h History) Latest() Stamp {
	if len(h.Terms) == 0 {
		return Stamp{}
	}
	return Stamp{h.Terms[len(h.Terms)-1].ID, h.Count}
}

// Begin returns the history with one more term.
func (h History) Begin(id uint64) History {
	h.Terms = append(slices.Clip(h.Terms), Term{id, h.Count})
	return h.last(maxTerms)
}

// Recent returns the last few terms.
func (h History) Recent() History { return h.last(recentTerms) }

func (h History) last(n int) History {
	if len(h.Terms) > n {
		h.Terms, h.Partial = h.Terms[len(h.Terms)-n:], true
	}
	return h
}

// Covers reports whether a write is part of this history. In a Partial one, a write older than all its
// terms is assumed to be.
func (h History) Covers(s Stamp) bool {
	if s == (Stamp{}) {
		return true
	}
	end := h.Count
	for _, term := range slices.Backward(h.Terms) {
		if term.ID == s.Term {
			return end-s.Count >= 0
		}
		end = term.From
	}
	return h.Partial && end-s.Count >= 0
}
