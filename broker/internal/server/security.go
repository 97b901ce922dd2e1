package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/klamm/klamm/broker/internal/mechanism"
)

// loginTimeout is how long a client has for the TLS handshake and SASL together.
const loginTimeout = 10 * time.Second

// Security is the TLS and SASL that a client must complete before its requests are served.
type Security struct {
	TLS *tls.Config // nil for none
	// Explain, if set, says more about the error of a failed handshake.
	Explain func(error) error
	// UserOf, if set, names the user of a verified client certificate.
	UserOf func(*x509.Certificate) (string, error)
	// Mechanisms are those of SASL, which is required unless there are none.
	Mechanisms    []Mechanism
	MaxLoginBytes int
	// FailureDelay is connection.failed.authentication.delay.ms (KIP-306).
	FailureDelay time.Duration
}

// Mechanism is a SASL mechanism that a listener has enabled.
type Mechanism struct {
	Name  string
	Begin func() mechanism.Exchange
	// Lifetime, if positive, is how soon the client must re-authenticate (KIP-368).
	Lifetime time.Duration
}

// errLogin marks a connection that was closed because authentication failed.
var errLogin = errors.New("authentication failed")

// startSecurity runs the TLS handshake and prepares for SASL, as far as the listener has them.
func (c *connection) startSecurity() error {
	if c.listener.Security == nil {
		return nil
	}
	security := c.listener.Security()
	timer := time.AfterFunc(c.server.loginTimeout, c.closeSocket)
	if len(security.Mechanisms) > 0 {
		c.sasl = &saslState{security: security, timer: timer, inProgress: true}
	} else {
		defer timer.Stop()
	}
	if security.TLS == nil {
		return nil
	}
	socket := &gatheringConn{Conn: c.socket}
	encrypted := tls.Server(socket, security.TLS)
	if err := encrypted.Handshake(); err != nil {
		if security.Explain != nil {
			err = security.Explain(err)
		}
		return c.failLogin(security, fmt.Errorf("TLS handshake: %w", err))
	}
	c.in.stream = encrypted
	c.out.socket, c.out.raw = encryptedWriter{encrypted, socket}, nil
	if chain := encrypted.ConnectionState().PeerCertificates; len(chain) > 0 && security.UserOf != nil {
		user, err := security.UserOf(chain[0])
		if err != nil {
			return c.failLogin(security, err)
		}
		c.call.Principal = "User:" + user
	}
	return nil
}
