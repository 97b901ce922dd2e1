package wire

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/klamm/klamm/coordinator/trouble"
)

// refusal is a TLS handshake or a login that one side has turned down.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// refused marks an error as a refusal, unless it only shows that the connection broke.
func refused(err error) error {
	_, broken := errors.AsType[net.Error](err)
	if err == nil || broken && !isAlert(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.Canceled) {
		return err
	}
	return refusal{err}
}

func isRefusal(err error) bool {
	_, marked := errors.AsType[refusal](err)
	return marked || isAlert(err)
}

// isAlert reports whether the peer has sent a TLS alert. Under TLS 1.3 the one that refuses a client's
// certificate comes after the handshake, in place of the first reply.
func isAlert(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "remote error"
}

// reportLogin tells the doctor how the first exchange on a new connection has ended.
func (c *Client) reportLogin(to trouble.Reporter, err error) {
	if to == (trouble.Reporter{}) {
		return
	}
	if isRefusal(err) {
		to.Report(trouble.Refused, trouble.BrokerAt+c.address, err)
	} else if err == nil {
		to.Clear(trouble.BrokerAt+c.address, trouble.Refused)
	}
}
