package wire

import (
	"bufio"
	"crypto/tls"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Login makes every later dial log in by SASL PLAIN.
func (c *Conn) Login(user, password string) { c.plain = []byte("\x00" + user + "\x00" + password) }

func (c *Conn) dial() error {
	socket, err := net.DialTimeout("tcp", c.addr, c.timeout)
	if err != nil {
		return err
	}
	if c.TLS != nil {
		socket = tls.Client(socket, c.TLS)
	}
	c.socket, c.replies, c.sent, c.received = socket, bufio.NewReader(socket), 0, 0
	if c.plain == nil {
		return nil
	}
	for _, request := range []kmsg.Request{
		&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: c.plain},
	} {
		if err := c.SendEncoded(Encode(request)); err != nil {
			return err
		}
		response, err := c.Receive(request)
		if outcome, ok := response.(*kmsg.SASLAuthenticateResponse); ok {
			err = kerr.ErrorForCode(outcome.ErrorCode)
		}
		if err != nil {
			c.Close()
			return err
		}
	}
	return nil
}
