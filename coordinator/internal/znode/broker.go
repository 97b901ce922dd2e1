package znode

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/klamm/klamm/coordinator/feature"
)

const plaintext = "PLAINTEXT"

// Endpoint is one advertised listener.
type Endpoint struct {
	Listener, Protocol, Host string
	Port                     int32
}

// Address is host:port.
func (e Endpoint) Address() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

// Broker is a registration.
type Broker struct {
	Rack      string
	Endpoints []Endpoint
}

// Endpoint finds a listener by name.
func (b Broker) Endpoint(listener string) (Endpoint, bool) {
	for _, e := range b.Endpoints {
		if strings.EqualFold(e.Listener, listener) {
			return e, true
		}
	}
	return Endpoint{}, false
}

type brokerJSON struct {
	Version   int               `json:"version"`
	Host      *string           `json:"host"`
	Port      int32             `json:"port"`
	JMXPort   int               `json:"jmx_port"` // a Java controller fails on a registration without it
	Timestamp string            `json:"timestamp"`
	Endpoints []string          `json:"endpoints"`
	Protocols map[string]string `json:"listener_security_protocol_map"`
	Features  struct{}          `json:"features"`
	Rack      string            `json:"rack,omitempty"`
}

// Encode encodes the registration as version 5.
func (b Broker) Encode(now time.Time) []byte {
	j := brokerJSON{Version: 5, Port: -1, JMXPort: -1, Timestamp: millis(now), Protocols: map[string]string{}, Rack: b.Rack}
	for _, e := range b.Endpoints {
		j.Endpoints = append(j.Endpoints, e.Listener+"://"+e.Address())
		j.Protocols[e.Listener] = e.Protocol
		if j.Host == nil && e.Protocol == plaintext {
			j.Host, j.Port = &e.Host, e.Port
		}
	}
	return encode(j)
}

// DecodeBroker reads versions 1 to 5.
func DecodeBroker(data []byte) (Broker, error) {
	var j brokerJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return Broker{}, err
	}
	b := Broker{Rack: j.Rack}
	if j.Version == 1 && j.Host != nil {
		b.Endpoints = []Endpoint{{plaintext, plaintext, *j.Host, j.Port}}
		return b, nil
	}
	for _, text := range j.Endpoints {
		listener, address, _ := strings.Cut(text, "://")
		host, portText, splitErr := net.SplitHostPort(address)
		port, portErr := strconv.ParseUint(portText, 10, 16)
		if splitErr != nil || portErr != nil {
			return Broker{}, fmt.Errorf("endpoint %q is not NAME://host:port", text)
		}
		protocol, mapped := j.Protocols[listener]
		if !mapped {
			protocol = listener
		}
		if _, known := SecurityProtocolID(protocol); !known {
			return Broker{}, fmt.Errorf("endpoint %q has the unknown security protocol %q", text, protocol)
		}
		b.Endpoints = append(b.Endpoints, Endpoint{listener, protocol, host, int32(port)})
	}
	if len(b.Endpoints) == 0 {
		return Broker{}, errors.New("no endpoint")
	}
	return b, nil
}

// SecurityProtocolID is a protocol's number on the wire.
func SecurityProtocolID(name string) (int16, bool) {
	for id, known := range [...]string{plaintext, "SSL", "SASL_PLAINTEXT", "SASL_SSL"} {
		if name == known {
			return int16(id), true
		}
	}
	return 0, false
}

// FormatVersion counts the releases that changed what klamm keeps in ZooKeeper or on disk.
const FormatVersion = 2

// Incarnation accompanies a klamm broker's registration, and is created in the same multi.
type Incarnation struct {
	Version int `json:"version"`
	// Format is the broker's FormatVersion. A broker of format 1 leaves it out.
	Format int `json:"format,omitempty"`
	// Process is random, and the same for every registration of one process.
	Process string `json:"process"`
	// FastFailover permits peers to remove the registration once the process is gone.
	FastFailover bool `json:"fast_failover"`
	// Challenged is set by a peer that suspects the process has died. A live process clears it.
	Challenged bool `json:"challenged"`
	// SuspectedBy are the peers that have challenged it because it is silent.
	SuspectedBy []int32 `json:"suspected_by,omitempty"`
	// Reregistrations counts the process's recent re-registrations.
	Reregistrations int `json:"returns,omitempty"`
	// Features are those that the broker supports. A broker that has any also sets IncarnationsPath in the
	// multi that registers it, so that the version of that znode counts such registrations.
	Features feature.Levels `json:"features,omitempty"`
}

// RecoversFromRewinds reports whether the broker takes part in the recovery from a rewind, as controller too.
func (i Incarnation) RecoversFromRewinds() bool { return i.Format >= 2 }

// DetectsSilence reports whether the broker watches for unresponsive peers, and may itself be removed
// if it stops responding.
func (i Incarnation) DetectsSilence() bool { return i.Format >= 2 && i.FastFailover }

// Encode encodes the incarnation.
func (i Incarnation) Encode() []byte {
	i.Version = 1
	return encode(i)
}

// DecodeIncarnation reads what Encode wrote.
func DecodeIncarnation(data []byte) (i Incarnation, err error) {
	err = json.Unmarshal(data, &i)
	return i, err
}

// EncodeLoss returns the data of a LossPath. Only the znode's presence matters.
func EncodeLoss(now time.Time) []byte {
	return encode(object{"version": 1, "timestamp": millis(now)})
}

// EncodeLogDirEvent encodes the notice that one of a broker's log dirs has failed.
func EncodeLogDirEvent(broker int32) []byte {
	return encode(object{"version": 1, "broker": broker, "event": 1})
}

// DecodeLogDirEvent returns the broker that posted the notice.
func DecodeLogDirEvent(data []byte) (int32, error) {
	var j struct{ Broker *int32 }
	if err := json.Unmarshal(data, &j); err != nil {
		return 0, err
	}
	if j.Broker == nil {
		return 0, errors.New("no broker")
	}
	return *j.Broker, nil
}
