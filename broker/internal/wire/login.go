package wire

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm/klamm/broker/security"
)

// Credentials returns how to secure the next connection. Nil stands for PLAINTEXT.
type Credentials func() security.Client

// With makes a new client secure its connections, and returns it.
func (c *Client) With(credentials Credentials) *Client {
	c.credentials = credentials
	return c
}

// secure makes the stream of a new connection.
func (c *Client) secure(ctx context.Context, conn net.Conn, how security.Client) (err error) {
	if how.Encrypt != nil {
		if err := conn.SetDeadline(time.Now().Add(c.timeout)); err != nil {
			return err
		}
		if conn, err = how.Encrypt(ctx, conn, c.address); err != nil {
			return refused(err)
		}
	}
	c.stream, c.reader = conn, bufio.NewReader(conn)
	if how.Login == nil {
		return nil
	}
	if err := c.logIn(ctx, how.Login); err != nil {
		// Not wrapped, so that no caller takes the code for the answer to its own request.
		failed := fmt.Errorf("logging in by %s: %s", how.Login.Name(), err.Error())
		if isRefusal(err) {
			return refusal{failed}
		}
		return failed
	}
	return nil
}

func (c *Client) logIn(ctx context.Context, mechanism sasl.Mechanism) error {
	ask := func(request kmsg.Request, response kmsg.Response) error {
		return c.exchange(request, func(frame []byte) error { return decodeResponse(slices.Clone(frame), request, response) })
	}
	var handshake kmsg.SASLHandshakeResponse
	if err := ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism.Name()}, &handshake); err != nil {
		return err
	}
	if err := kerr.ErrorForCode(handshake.ErrorCode); err != nil {
		return refused(err)
	}
	session, message, err := mechanism.Authenticate(ctx, c.address)
	for done := false; err == nil && (!done || len(message) > 0); { // in GSSAPI the client has the last word
		var response kmsg.SASLAuthenticateResponse
		sent := time.Now()
		err = ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: message}, &response)
		if err == nil {
			err = refused(kerr.ErrorForCode(response.ErrorCode))
		}
		if err != nil {
			break
		}
		if lifetime := min(response.SessionLifetimeMillis, 1<<40); lifetime > 0 {
			c.renewAt = sent.Add(time.Duration(lifetime) * time.Millisecond / 4 * 3)
		}
		if done {
			break
		}
		done, message, err = session.Challenge(response.SASLAuthBytes)
		err = refused(err)
	}
	return err
}
