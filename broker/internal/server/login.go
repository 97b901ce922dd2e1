package server

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator/sched"
)

// maxLoginBytes is far above any PLAIN or SCRAM message. It keeps unauthenticated clients out of the
// shared memory budgets.
const maxLoginBytes = 16 << 10

// saslState is the progress of a connection's SASL authentication: a SaslHandshake (KIP-43), then
// SaslAuthenticate requests (KIP-152) or unframed messages until the mechanism names a user. If the
// session has a lifetime, another handshake starts a re-authentication (KIP-368), which must give the
// same user.
type saslState struct {
	security *Security
	// inProgress is set until the client has authenticated, and again while it re-authenticates.
	inProgress bool
	timer      *time.Timer // ends a connection that is slow to log in

	mechanism *Mechanism
	exchange  mechanism.Exchange // nil before the handshake
	// unframed is set after a version 0 handshake, whose SASL messages have no request header.
	unframed bool
	user     string
	// lifetime and expires are zero for a session that never ends.
	lifetime time.Duration
	expires  time.Time
	token    mechanism.Token // nil unless the login was by one
}

// handles reports whether a request is part of authentication. It rejects any other request until that
// is complete, and after the session has expired.
func (l *saslState) handles(key int16, size int) (bool, error) {
	kind := kmsg.Key(key)
	switch {
	case !l.inProgress && (kind != kmsg.SASLHandshake || l.expires.IsZero()):
		if !l.expires.IsZero() && time.Now().After(l.expires) {
			return false, fmt.Errorf("the session of user %q has outlived its credential or connections.max.reauth.ms", l.user)
		}
		if l.token != nil && !l.token.Valid() {
			return false, fmt.Errorf("the delegation token of user %q has expired or was revoked", l.user)
		}
		return false, nil
	case size > l.maxBytes():
		return false, l.checkSize(size)
	case kind == kmsg.ApiVersions && l.exchange == nil:
		return false, nil
	case kind == kmsg.SASLHandshake && l.exchange == nil, kind == kmsg.SASLAuthenticate && l.exchange != nil:
		return true, nil
	}
	return false, fmt.Errorf("%w: a %s request came before it was complete", errLogin, kmsg.NameForKey(key))
}

func (l *saslState) maxBytes() int {
	if l.exchange != nil && (l.mechanism.isGSSAPI() || l.mechanism.Name == mechanism.OAuthBearer) {
		return min(l.security.MaxLoginBytes, maxGSSAPIBytes) // a JWT too may list many groups
	}
	return min(l.security.MaxLoginBytes, maxLoginBytes)
}

// checkSize rejects a request that is too large to come from a client that has not logged in.
func (l *saslState) checkSize(size int) error {
	if size > l.maxBytes() {
		return fmt.Errorf("%w: a request of %d bytes came before it, and the limit is %d", errLogin, size, l.maxBytes())
	}
	return nil
}

// serveLogin handles and consumes a SaslHandshake or SaslAuthenticate frame.
func (c *connection) serveLogin(frame []byte) error {
	if len(frame)-wire.SizeBytes > wire.UnmeasuredBytes {
		if decoded, err := wire.Measure(frame[wire.SizeBytes:], false); err != nil || decoded > maxLoginBytes {
			return fmt.Errorf("%w: a large request is malformed, or is made of tags", errLogin)
		}
	}
	header, request, err := wire.DecodeRequest(slices.Clone(frame[wire.SizeBytes:]))
	c.in.discard(len(frame))
	if err != nil {
		return err
	}
	c.pendingDone.Wait()
	ticket := c.received(header, request, len(frame), false)
	var response kmsg.Response
	switch request := request.(type) {
	case *kmsg.SASLHandshakeRequest:
		response, err = c.handshake(request)
	case *kmsg.SASLAuthenticateRequest:
		response, err = c.authenticate(request)
	}
	if response == nil {
		return err
	}
	return errors.Join(err, c.send(queuedReply{Reply{Response: response}, header.CorrelationID, header.Version, ticket}))
}

func (c *connection) handshake(request *kmsg.SASLHandshakeRequest) (kmsg.Response, error) {
	l, response := c.sasl, kmsg.NewPtrSASLHandshakeResponse()
	if !l.inProgress {
		l.security, l.inProgress = c.listener.Security(), true // a password may have been withdrawn since
		l.timer.Reset(c.server.loginTimeout)
	}
	for _, m := range l.security.Mechanisms {
		response.SupportedMechanisms = append(response.SupportedMechanisms, m.Name)
	}
	i := slices.Index(response.SupportedMechanisms, request.Mechanism)
	if i < 0 || l.mechanism != nil && l.mechanism.Name != request.Mechanism {
		response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		return response, c.failLogin(l.security, fmt.Errorf("the mechanism %.40q is not enabled, or is not the one it began with", request.Mechanism))
	}
	l.mechanism = &l.security.Mechanisms[i]
	l.exchange, l.unframed = l.mechanism.Begin(), request.Version == 0
	return response, nil
}

func (c *connection) authenticate(request *kmsg.SASLAuthenticateRequest) (kmsg.Response, error) {
	response := kmsg.NewPtrSASLAuthenticateResponse()
	reply, err := c.step(request.SASLAuthBytes)
	if errors.Is(err, mechanism.ErrTryAgain) {
		return nil, err
	}
	response.SASLAuthBytes = append([]byte{}, reply...) // Java cannot read a null here
	if err != nil {
		// The cause is for our log alone, since it can tell which users exist.
		response.ErrorCode = kerr.SaslAuthenticationFailed.Code
		response.ErrorMessage = new("Authentication failed: the credentials are not valid for SASL mechanism " + c.sasl.mechanism.Name)
	} else if !c.sasl.inProgress {
		response.SessionLifetimeMillis = c.sasl.lifetime.Milliseconds()
	}
	return response, err
}

// serveUnframedMessage reads and answers one SASL message that has only a size before it.
func (c *connection) serveUnframedMessage() error {
	head, err := c.flushAndPeek(wire.SizeBytes)
	if err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(head)
	if int64(size) > int64(c.sasl.maxBytes()) {
		return fmt.Errorf("%w: a SASL message has %d bytes, and the limit is %d", errLogin, size, c.sasl.maxBytes())
	}
	frame, err := c.flushAndPeek(wire.SizeBytes + int(size))
	if err != nil {
		return err
	}
	reply, err := c.step(frame[wire.SizeBytes:])
	c.in.discard(len(frame))
	if err == nil && (c.sasl.inProgress || !c.sasl.mechanism.isGSSAPI()) { // Kafka does not answer GSSAPI's last message
		c.out.buf = append(binary.BigEndian.AppendUint32(c.out.buffered(), uint32(len(reply))), reply...)
	}
	return err
}

func (c *connection) step(message []byte) ([]byte, error) {
	l := c.sasl
	reply, who, err := l.exchange.Step(c.ctx, message)
	switch {
	case err != nil:
		return nil, c.failLogin(l.security, fmt.Errorf("%s: %w", l.mechanism.Name, err))
	case who.User == "":
		return reply, nil
	case l.user != "" && l.user != who.User:
		return nil, c.failLogin(l.security, fmt.Errorf("user %q logged in again as %q", l.user, who.User))
	}
	l.timer.Stop()
	l.inProgress, l.unframed, l.exchange, l.user, l.expires = false, false, nil, who.User, time.Time{}
	if l.lifetime = sessionLifetime(l.mechanism.Lifetime, who); l.lifetime > 0 {
		l.expires = time.Now().Add(l.lifetime)
	}
	c.call.Principal = "User:" + who.User
	l.token, c.call.ByToken = who.Token, who.Token != nil
	return reply, nil
}

// sessionLifetime is the shorter of the configured lifetime and the credential's, or 0 if neither has one.
func sessionLifetime(configured time.Duration, who mechanism.Identity) time.Duration {
	if who.Expires.IsZero() {
		return max(configured, 0)
	}
	left := max(time.Until(who.Expires), time.Millisecond)
	if configured > 0 {
		return min(configured, left)
	}
	return left
}

// failLogin waits, which slows guessing and lets a client read a TLS alert before the socket is reset.
func (c *connection) failLogin(security *Security, cause error) error {
	sched.Sleep(c.ctx, security.FailureDelay)
	return fmt.Errorf("%w: %w", errLogin, cause)
}
