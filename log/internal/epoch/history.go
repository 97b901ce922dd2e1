// Package epoch keeps the offset at which each leader epoch of a log began (KIP-101).
// Epochs only rise and their offsets never fall.
//
// It does no I/O. A History is not safe for concurrent use.
package epoch

import (
	"slices"
	"sort"

	"github.com/klamm/klamm/log/internal/checkpoint"
)

// History is a log's epochs. The zero value is empty.
type History struct {
	entries []checkpoint.Epoch
	// Changed is set by every change. The owner clears it when it saves the entries.
	Changed bool
}

// From returns a history of the given entries.
func From(entries []checkpoint.Epoch) History { return History{entries: entries} }

// Entries returns a copy of the entries.
func (h *History) Entries() []checkpoint.Epoch { return slices.Clone(h.entries) }

// Latest returns the newest epoch, or -1.
func (h *History) Latest() int32 {
	if len(h.entries) == 0 {
		return -1
	}
	return h.entries[len(h.entries)-1].Epoch
}

// Assign records that an epoch begins at an offset, dropping entries that contradict that.
func (h *History) Assign(epoch int32, startOffset int64) {
	n := len(h.entries)
	if epoch < 0 || n > 0 && h.entries[n-1].Epoch == epoch && h.entries[n-1].StartOffset <= startOffset {
		return
	}
	for n > 0 && (h.entries[n-1].Epoch > epoch || h.entries[n-1].StartOffset >= startOffset) {
		n--
	}
	h.entries, h.Changed = h.entries[:n], true
	if h.Latest() != epoch {
		h.entries = append(h.entries, checkpoint.Epoch{Epoch: epoch, StartOffset: startOffset})
	}
}

// upTo returns how many entries start at or below offset.
func (h *History) upTo(offset int64) int {
	return sort.Search(len(h.entries), func(i int) bool { return h.entries[i].StartOffset > offset })
}

// At returns the epoch in which an offset was written, or -1.
func (h *History) At(offset int64) int32 {
	if n := h.upTo(offset); n > 0 {
		return h.entries[n-1].Epoch
	}
	return -1
}

// End returns the newest known epoch not above the given one, and where it
// ends. An epoch older than all known ones ends where the first begins; one
// newer than all gives -1, -1.
func (h *History) End(epoch int32, logEnd int64) (found int32, end int64) {
	if epoch < 0 || epoch > h.Latest() {
		return -1, -1
	}
	next := sort.Search(len(h.entries), func(i int) bool { return h.entries[i].Epoch > epoch })
	switch next {
	case len(h.entries):
		return epoch, logEnd
	case 0:
		return epoch, h.entries[0].StartOffset
	}
	return h.entries[next-1].Epoch, h.entries[next].StartOffset
}

// DropFrom forgets the epochs that begin at or after offset.
func (h *History) DropFrom(offset int64) {
	if n := h.upTo(offset - 1); n < len(h.entries) {
		h.entries, h.Changed = h.entries[:n], true
	}
}

// DropBefore makes the history begin at offset.
func (h *History) DropBefore(offset int64) {
	if n := h.upTo(offset); n > 1 || n == 1 && h.entries[0].StartOffset < offset {
		h.entries, h.Changed = slices.Delete(h.entries, 0, n-1), true
		h.entries[0].StartOffset = offset
	}
}
