package znode

import (
	"encoding/json"
	"errors"
	"math"
	"strings"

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

func explainFeatures(data []byte) (string, error) {
	record, err := DecodeFeatureRecord(data)
	var states []string
	for _, f := range feature.All {
		state := " is off"
		if record.Finalized.Has(f) {
			state = " is on"
		}
		states = append(states, f.Name+state)
	}
	return strings.Join(states, ", "), err
}
