package znode

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"
)

// ProducerIDBlockSize is how many producer ids a broker gets at a time.
const ProducerIDBlockSize = 1000

type object = map[string]any

// encode leaves "<default>" readable. It is given only types that cannot fail to marshal.
func encode(value any) []byte {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}

func millis(t time.Time) string { return strconv.FormatInt(t.UnixMilli(), 10) }

// NewID generates a topic or cluster id. Its text never starts with a dash, which tools would take for
// a flag.
func NewID(random io.Reader) (id [16]byte, err error) {
	for {
		if _, err := io.ReadFull(random, id[:]); err != nil {
			return id, err
		}
		id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // a version 4 UUID, so never a reserved id
		if FormatID(id)[0] != '-' {
			return id, nil
		}
	}
}

// FormatID encodes an id as Kafka does.
func FormatID(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// EncodeClusterID encodes /cluster/id.
func EncodeClusterID(id string) []byte { return encode(object{"version": "1", "id": id}) }

// DecodeClusterID reads /cluster/id.
func DecodeClusterID(data []byte) (string, error) {
	var j struct{ ID string }
	if err := json.Unmarshal(data, &j); err != nil {
		return "", err
	}
	if j.ID == "" {
		return "", errors.New("no id")
	}
	return j.ID, nil
}

// EncodeController encodes /controller.
func EncodeController(broker int32, now time.Time) []byte {
	return encode(object{"version": 2, "brokerid": broker, "timestamp": millis(now), "kraftControllerEpoch": -1})
}

// DecodeController returns the broker that /controller names.
func DecodeController(data []byte) (int32, error) {
	var j struct{ BrokerID *int32 }
	if err := json.Unmarshal(data, &j); err != nil {
		return 0, err
	}
	if j.BrokerID == nil {
		return 0, errors.New("no brokerid")
	}
	return *j.BrokerID, nil
}

// EncodeControllerEpoch encodes /controller_epoch.
func EncodeControllerEpoch(epoch int32) []byte { return strconv.AppendInt(nil, int64(epoch), 10) }

// DecodeControllerEpoch reads /controller_epoch.
func DecodeControllerEpoch(data []byte) (int32, error) {
	epoch, err := strconv.ParseInt(strings.TrimSpace(string(data)), 10, 32)
	if err != nil || epoch < 0 || epoch == math.MaxInt32 {
		return 0, fmt.Errorf("%q is not a controller epoch", data)
	}
	return int32(epoch), nil
}

// NextProducerIDBlock returns the first id after the block in previous, but no lower than atLeast, and the record of a block that starts there.
func NextProducerIDBlock(previous []byte, broker int32, atLeast int64) (start int64, record []byte, err error) {
	if len(previous) > 0 {
		var j struct {
			End *int64 `json:"block_end,string"`
		}
		if err := json.Unmarshal(previous, &j); err != nil {
			return 0, nil, err
		}
		if j.End == nil || *j.End < 0 || *j.End > math.MaxInt64-ProducerIDBlockSize {
			return 0, nil, errors.New("block_end is missing or out of range")
		}
		start = *j.End + 1
	}
	start = max(start, atLeast)
	return start, encode(object{
		"version": 1, "broker": broker,
		"block_start": strconv.FormatInt(start, 10), "block_end": strconv.FormatInt(start+ProducerIDBlockSize-1, 10),
	}), nil
}

// EncodeConfig encodes an entity's dynamic config.
func EncodeConfig(config map[string]string) []byte {
	if config == nil {
		config = map[string]string{}
	}
	return encode(object{"version": 1, "config": config})
}

// DecodeConfig reads an entity's dynamic config. The map is never nil.
func DecodeConfig(data []byte) (map[string]string, error) {
	var j struct{ Config map[string]string }
	if len(data) > 0 {
		if err := json.Unmarshal(data, &j); err != nil {
			return nil, err
		}
	}
	if j.Config == nil {
		return map[string]string{}, nil
	}
	return j.Config, nil
}

// EncodeConfigChange encodes the notice that an entity's config has changed.
func EncodeConfigChange(kind, name string) []byte {
	return encode(object{"version": 2, "entity_path": kind + "/" + name})
}
