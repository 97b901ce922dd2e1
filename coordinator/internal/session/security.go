package session

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/coordinator/trouble"
)

// Security says how the link to ZooKeeper is protected. The zero Security leaves it open.
type Security struct {
	// Encrypt, if set, begins TLS on a connection that was dialled to address.
	Encrypt func(ctx context.Context, conn net.Conn, address string) (net.Conn, error)
	// User and Password log in by SASL DIGEST-MD5, as a Java broker does.
	User, Password string
	// Kerberos, if set, logs in by SASL GSSAPI instead.
	Kerberos Kerberos
	// Digest is "user:password" for ZooKeeper's digest scheme.
	Digest string
	// RestrictNodes is zookeeper.set.acl: only this identity may change the znodes it creates.
	RestrictNodes bool
	// Trouble is told of logins that fail. It may be left unset.
	Trouble trouble.Reporter
}

// restrictedOverhead is room for the identities that the server writes into a restricted znode's ACL.
const restrictedOverhead = 256

var (
	openACL     = zk.WorldACL(zk.PermAll)
	secretACL   = zk.AuthACL(zk.PermAll)
	readableACL = slices.Concat(secretACL, zk.WorldACL(zk.PermRead))

	secretPaths = []string{"/config/users", "/config/brokers", "/delegation_token/tokens"}
)

// aclFor returns the ACL that Kafka gives a new znode at that path.
func (s *Session) aclFor(path string) []zk.ACL {
	switch {
	case !s.security.RestrictNodes || path == "/consumers": // old consumers make their own groups
		return openACL
	case slices.ContainsFunc(secretPaths, func(secret string) bool { return strings.HasPrefix(path, secret) }):
		return secretACL
	}
	return readableACL
}

// secure puts TLS and the login on a new connection, both of which must be done by the deadline. It closes it on failure.
func (s *Session) secure(socket net.Conn, address string, deadline time.Time) (conn net.Conn, err error) {
	conn, err = socket, socket.SetReadDeadline(deadline)
	if err == nil && s.security.Encrypt != nil {
		conn, err = s.security.Encrypt(s.life, socket, address)
	}
	login := &loginConn{Conn: conn, security: s.security, failed: s.loginFailed}
	if err == nil && s.security.Kerberos != nil {
		err = s.beginKerberos(login, address, deadline)
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	if s.security.User != "" || s.security.Digest != "" || s.security.Kerberos != nil {
		conn = login
	}
	return abruptConn{conn, socket}, nil
}

// refusal is a login that the server has turned down, unlike one that a broken connection cut short.
type refusal struct{ error }

// refusal returns why the last login was turned down, or nil if it was not.
func (s *Session) refusal() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	refused, _ := errors.AsType[refusal](s.dialErr)
	return refused.error
}

func (s *Session) loginFailed(err error) {
	if refused, ok := errors.AsType[refusal](err); ok {
		s.security.Trouble.Report(trouble.Refused, trouble.ZooKeeper, refused)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !errors.Is(s.dialErr, errLogin) {
		s.logger.Warn().Err(err).Msg("cannot log in to ZooKeeper; trying again")
	}
	s.dialErr = err
}

// abruptConn closes without TLS's farewell, which a frozen server could hold up.
type abruptConn struct {
	net.Conn
	socket net.Conn
}

func (c abruptConn) Close() error { return c.socket.Close() }
