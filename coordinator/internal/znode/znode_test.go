package znode

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestRegistrationHasWhatJavaRequires(t *testing.T) {
	b := Broker{Rack: "r1", Endpoints: []Endpoint{{"TLS", "SSL", "a", 1}, {"IN", "PLAINTEXT", "::1", 2}}}
	want := `{"version":5,"host":"::1","port":2,"jmx_port":-1,"timestamp":"1234","endpoints":["TLS://a:1","IN://[::1]:2"],` +
		`"listener_security_protocol_map":{"IN":"PLAINTEXT","TLS":"SSL"},"features":{},"rack":"r1"}`
	if got := string(b.Encode(time.UnixMilli(1234))); got != want {
		t.Errorf("got %s", got)
	}
	b.Endpoints = b.Endpoints[:1]
	if got := string(b.Encode(time.Time{})); !strings.Contains(got, `"host":null,"port":-1`) {
		t.Errorf("without a plaintext listener: %s", got)
	}
}

func TestDecode(t *testing.T) {
	broker := func(data []byte) (any, error) { return DecodeBroker(data) }
	topic := func(data []byte) (any, error) {
		t, err := DecodeTopic(data)
		return fmt.Sprint(t.ID[0], t.Partitions), err
	}
	state := func(data []byte) (any, error) { return DecodeState(data, 9) }
	block := func(data []byte) (any, error) {
		start, _, err := NextProducerIDBlock(data, 1, 0)
		return start, err
	}
	for _, c := range []struct {
		decode     func([]byte) (any, error)
		data, want string
	}{
		{broker, `{"version":1,"host":"h","port":9}`, "{ [{PLAINTEXT PLAINTEXT h 9}]}"},
		{broker, `{"version":3,"endpoints":["SSL://[::1]:9"],"rack":"r"}`, "{r [{SSL SSL ::1 9}]}"},
		{broker, `{"version":4,"endpoints":["X://h:9"],"listener_security_protocol_map":{"X":"SASL_SSL"},"rack":null}`, "{ [{X SASL_SSL h 9}]}"},
		{broker, `{"version":4,"endpoints":["X://h:9"]}`, `error: endpoint "X://h:9" has the unknown security protocol "X"`},
		{broker, `{"version":4,"endpoints":["h"]}`, `error: endpoint "h" is not NAME://host:port`},
		{broker, `null`, "error: no endpoint"},
		{topic, `{"version":1,"partitions":{"1":[2],"0":[1,2]}}`, "0 [{[1 2] [] []} {[2] [] []}]"},
		{topic, `{"version":3,"topic_id":"AQAAAAAAAAAAAAAAAAAAAA","partitions":{"0":[2,1]},"adding_replicas":{"0":[2]},"removing_replicas":{"0":[1]}}`, "1 [{[2 1] [2] [1]}]"},
		{topic, `{"partitions":{"0":[1],"2":[1]}}`, "error: partition 1: no replicas"},
		{topic, `{"partitions":{"0":[1,1]}}`, "error: partition 0: a broker is listed twice"},
		{topic, `{"partitions":{"0":[1]},"removing_replicas":{"0":[1]}}`, "error: partition 0: every replica is being removed"},
		{topic, `{"topic_id":"AQ","partitions":{"0":[1]}}`, `error: topic_id "AQ" is not 16 bytes in base64`},
		{state, `{"controller_epoch":3,"leader":1,"version":1,"leader_epoch":2,"isr":[1],"leader_recovery_state":1}`, "{1 2 3 [1] true false false [] 0 0 <nil> 9 {[] 0}}"},
		{state, string(State{Leader: NoLeader}.Encode()), "{-1 0 0 [] false false false [] 0 0 <nil> 9 {[] 0}}"},
		{state, `{"leader":1,"leader_epoch":2}`, "error: leader, leader_epoch or isr is missing"},
		{block, ``, "0"},
		{block, `{"version":1,"broker":1,"block_start":"0","block_end":"999"}`, "1000"},
		{block, `{"block_end":"9223372036854775800"}`, "error: block_end is missing or out of range"},
	} {
		value, err := c.decode([]byte(c.data))
		got := fmt.Sprint(value)
		if err != nil {
			got = "error: " + err.Error()
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", c.data, got, c.want)
		}
	}
}

func TestNewIDNeverStartsWithADash(t *testing.T) {
	id, err := NewID(bytes.NewReader(append(bytes.Repeat([]byte{0xf8}, 16), make([]byte, 16)...)))
	if got := FormatID(id); err != nil || got != "AAAAAAAAQACAAAAAAAAAAA" {
		t.Fatalf("got %s, %v", got, err)
	}
}
