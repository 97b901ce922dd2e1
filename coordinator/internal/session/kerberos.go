package session

import (
	"context"
	"errors"
	"net"
	"time"
)

// Kerberos is the client's half of SASL GSSAPI. A server is known by its host, as the connect string has
// it, and by the IP address that this has led to.
type Kerberos interface {
	// Begin returns a login with its first message. It waits for a KDC only if it has no ticket.
	Begin(ctx context.Context, host, address string) (Exchange, []byte, error)
	// Expect has a ticket kept ready. It does not wait.
	Expect(host, address string)
}

// Exchange is one such login.
type Exchange interface {
	// Challenge answers the server's next message. With done, the answer is the last.
	Challenge(message []byte) (done bool, answer []byte, err error)
}

// beginKerberos comes before the session is asked for, so that no server waits for a KDC. If that is slow
// the next server is tried, for which there may be a ticket.
func (s *Session) beginKerberos(c *loginConn, server string, deadline time.Time) (err error) {
	ctx, cancel := context.WithDeadline(s.life, deadline)
	defer cancel()
	if c.exchange, c.first, err = s.security.Kerberos.Begin(ctx, hostOf(server), hostOf(c.RemoteAddr().String())); err != nil {
		return err
	}
	s.sched.Go(s.expectEveryServer)
	return nil
}

// expectEveryServer lets the session move to another server while the KDC is away.
func (s *Session) expectEveryServer() {
	ctx, cancel := context.WithTimeout(s.life, commandTimeout)
	defer cancel()
	for _, server := range s.rotation.hosts {
		addresses, _ := resolve(ctx, server) // one that does not resolve cannot be dialled either
		for _, address := range addresses {
			s.security.Kerberos.Expect(hostOf(server), hostOf(address))
		}
	}
}

func hostOf(hostPort string) string {
	host, _, _ := net.SplitHostPort(hostPort) // these have all been joined or parsed before
	return host
}

// logInByKerberos also reads the reply to the last message, which holds nothing.
func (c *loginConn) logInByKerberos() error {
	message := c.first
	for xid, done := int32(1), false; ; xid++ {
		reply, err := c.ask(xid, opSASL, sized(nil, string(message)))
		if _, refused := errors.AsType[refusal](err); refused {
			return refusal{errors.New("the server refused the Kerberos ticket, and its log says why")}
		} else if err != nil || done {
			return err
		}
		if done, message, err = c.exchange.Challenge([]byte(reply)); err != nil {
			return refusal{err}
		}
	}
}
