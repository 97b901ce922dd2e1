package znode

import (
	"encoding/json"
	"errors"
	"math"

	"github.com/klamm/klamm/coordinator/feature"
)

// FeatureRecordPath holds a feature.Record.
const FeatureRecordPath = "/klamm/features"

// EncodeFeatureRecord encodes FeatureRecordPath.
func EncodeFeatureRecord(r feature.Record) []byte {
	if r.SwitchedOff == nil {
		r.SwitchedOff = []string{}
	}
	return encode(struct {
		Version int `json:"version"`
		feature.Record
	}{1, r})
}

// DecodeFeatureRecord reads what EncodeFeatureRecord wrote.
func DecodeFeatureRecord(data []byte) (r feature.Record, err error) {
	if err := json.Unmarshal(data, &r); err != nil {
		return feature.Record{}, err
	}
	if r.Epoch <= 0 || r.Epoch > math.MaxInt64/2 {
		return feature.Record{}, errors.New("the epoch is missing or out of range")
	}
	return r, nil
}
