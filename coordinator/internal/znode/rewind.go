package znode

import (
	"encoding/json"
	"errors"

	"github.com/klamm/klamm/coordinator/rewind"
)

const (
	// HistoryPath holds the terms of a rewind.History. Its children are the brokers' marks, and WriteCountPath.
	HistoryPath = "/klamm/history"
	// WriteCountPath is set by every write of the controller, so that its version counts them.
	WriteCountPath = HistoryPath + "/controller"
	// RewindPath holds a rewind.Record.
	RewindPath = "/klamm/rewind"
)

// MarkPath is written by one broker only, so its version shows whether ZooKeeper has lost a write that
// this broker saw.
func MarkPath(id int32) string { return child(HistoryPath, id) }

// EncodeHistory encodes HistoryPath.
func EncodeHistory(h rewind.History) []byte {
	return encode(struct {
		Version int `json:"version"`
		rewind.History
	}{1, h})
}

// DecodeHistory reads HistoryPath, given the version of WriteCountPath. Malformed data gives an empty
// history.
func DecodeHistory(data []byte, count int32) (h rewind.History) {
	if json.Unmarshal(data, &h) != nil {
		h = rewind.History{}
	}
	h.Count = count
	return h
}

// EncodeRewind encodes RewindPath.
func EncodeRewind(r rewind.Record) []byte {
	return encode(struct {
		Version int `json:"version"`
		rewind.Record
	}{1, r})
}

// DecodeRewind reads what EncodeRewind wrote.
func DecodeRewind(data []byte) (r rewind.Record, err error) {
	if err := json.Unmarshal(data, &r); err != nil {
		return rewind.Record{}, err
	}
	if r.Generation <= 0 || r.Generation > rewind.MaxEpoch {
		return rewind.Record{}, errors.New("the generation is missing or out of range")
	}
	return r, nil
}
