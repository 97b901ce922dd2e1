package server

import (
	"encoding/binary"
	"slices"

	"github.com/klamm/klamm/broker/internal/kerberos"
	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/internal/wire"
)

// maxGSSAPIBytes has room for Active Directory's largest ticket, of 64 KiB. It fits the buffer that a
// connection has anyway while a frame arrives, so it too draws on no shared budget.
const maxGSSAPIBytes = readBytes - wire.SizeBytes

func (m *Mechanism) isGSSAPI() bool { return m != nil && m.Name == mechanism.GSSAPI }

// detectBareToken begins a login whose first frame is a Kerberos token, with no handshake before it. That
// is how Kafka 0.9 logged in, and how sarama still does. No API has a key that begins like a token.
func (c *connection) detectBareToken() error {
	l := c.sasl
	at := slices.IndexFunc(l.security.Mechanisms, func(m Mechanism) bool { return m.isGSSAPI() })
	if at < 0 {
		return nil
	}
	head, err := c.flushAndPeek(wire.SizeBytes)
	if err != nil {
		return err
	}
	if size := binary.BigEndian.Uint32(head); size < wire.MinRequestBytes || size > maxGSSAPIBytes {
		return nil // it is refused as a request, without a wait for more
	}
	if head, err = c.flushAndPeek(wire.SizeBytes + 1); err == nil && head[wire.SizeBytes] == kerberos.TokenTag {
		l.mechanism = &l.security.Mechanisms[at]
		l.exchange, l.unframed = l.mechanism.Begin(), true
	}
	return err
}
