package show

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"
	"unicode/utf8"
)

// Record is a record as consume and dump print it in JSON, and as produce reads it.
type Record struct {
	Topic     string    `json:"topic,omitempty"`
	Partition *int32    `json:"partition,omitempty"`
	Offset    int64     `json:"offset"`
	Time      time.Time `json:"time,omitzero"`
	Key       Bytes     `json:"key"`
	Value     Bytes     `json:"value"`
	Headers   []Header  `json:"headers,omitempty"`
	// Decoded is the meaning of a record of an internal topic. Produce ignores it.
	Decoded json.RawMessage `json:"decoded,omitempty"`
}

// Header is a record's header.
type Header struct {
	Key   string `json:"key"`
	Value Bytes  `json:"value"`
}

// Stamp is a record's time in Unix milliseconds, or the zero time if JSON could not hold it.
func Stamp(millis int64) time.Time {
	if t := time.UnixMilli(millis).UTC(); millis >= 0 && t.Year() <= 9999 {
		return t
	}
	return time.Time{}
}

// Bytes are null, a string if they are UTF-8, and otherwise {"base64": "..."}.
type Bytes []byte

type encodedBytes struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON encodes the bytes without loss.
func (b Bytes) MarshalJSON() ([]byte, error) {
	var value any
	if !utf8.Valid(b) {
		value = encodedBytes{b}
	} else if b != nil {
		value = string(b)
	}
	var buffer bytes.Buffer
	err := JSONLine(&buffer, value)
	return buffer.Bytes(), err
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (b *Bytes) UnmarshalJSON(data []byte) error {
	var text string
	var encoded map[string][]byte
	switch {
	case string(data) == "null":
		*b = nil
	case json.Unmarshal(data, &text) == nil:
		*b = append(Bytes{}, text...)
	case json.Unmarshal(data, &encoded) == nil && len(encoded) == 1 && encoded["base64"] != nil:
		*b = encoded["base64"]
	default:
		return errors.New(`a key or value must be a string, null or {"base64": "..."}`)
	}
	return nil
}
