package producer

import "github.com/klamm/klamm/log/internal/index"

// Unstable holds the transactions that determine the last stable offset (KIP-98).
type Unstable struct {
	// FirstOpen is State.FirstOpen.
	FirstOpen int64
	// ended holds the transactions whose markers are not replicated yet, ascending in both first
	// and marker offset. A transaction that a later one encloses cannot affect the result, and is dropped.
	ended []Ended
}

// maxEnded bounds the list while the high watermark stands still.
const maxEnded = 4096

// Add records a transaction that stays unstable until the high watermark passes its marker.
func (u *Unstable) Add(e Ended) {
	n := len(u.ended)
	for n > 0 && u.ended[n-1].FirstOffset >= e.FirstOffset {
		n--
	}
	if n == maxEnded {
		n--
		e.FirstOffset = u.ended[n].FirstOffset // Merging only holds readers back a little longer.
	}
	u.ended = append(u.ended[:n], e)
}

// LastStableOffset forgets the transactions that ended below the high watermark, and returns the first unstable offset.
func (u *Unstable) LastStableOffset(highWatermark int64) int64 {
	n := 0
	for n < len(u.ended) && u.ended[n].MarkerOffset < highWatermark {
		n++
	}
	u.ended = u.ended[n:]
	if len(u.ended) > 0 {
		highWatermark = min(highWatermark, u.ended[0].FirstOffset)
	}
	return min(highWatermark, u.FirstOpen)
}

// AbortEntry returns an aborted transaction's entry for the transaction index.
func (e Ended) AbortEntry() index.Abort {
	return index.Abort{ProducerID: e.ProducerID, FirstOffset: e.FirstOffset, MarkerOffset: e.MarkerOffset, LastStableOffset: e.LastStableOffset}
}
