package znode

import (
	"encoding/json"
	"errors"

	"github.com/klamm/klamm/coordinator/interbroker"
)

// ProtocolPath holds an interbroker.Record.
const ProtocolPath = "/klamm/protocol"

// EncodeProtocol encodes ProtocolPath.
func EncodeProtocol(r interbroker.Record) []byte {
	return encode(struct {
		Version int `json:"version"`
		interbroker.Record
	}{1, r})
}

// DecodeProtocol reads what EncodeProtocol wrote.
func DecodeProtocol(data []byte) (interbroker.Record, error) {
	var j struct {
		Protocol   *interbroker.Protocol
		FirstShown interbroker.Protocol `json:"first_shown"`
	}
	if err := json.Unmarshal(data, &j); err != nil {
		return interbroker.Record{}, err
	}
	if j.Protocol == nil {
		return interbroker.Record{}, errors.New("no protocol")
	}
	return interbroker.Record{Protocol: *j.Protocol, FirstShown: j.FirstShown}, nil
}

// EncodeFeatures encodes /feature: versioning is on (KIP-584), and a ZooKeeper cluster has no feature.
func EncodeFeatures(version int) []byte {
	return encode(object{"version": version, "status": 1, "features": object{}})
}

// FeatureVersion returns the version of /feature, or 0 if that is missing or versioning is off.
func FeatureVersion(data []byte) int {
	var j struct{ Version, Status int }
	if json.Unmarshal(data, &j) != nil || j.Status != 1 {
		return 0
	}
	return j.Version
}
