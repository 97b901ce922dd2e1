package wire

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/interbroker"
)

// ErrNotServed means that the peer is a Kafka release without that request. Nothing was sent.
var ErrNotServed = errors.New("the broker is too old for this request")

// firstVerifyVersion is the first AddPartitionsToTxn that brokers send (KIP-890). The earlier ones add the partition.
const firstVerifyVersion = 4

// Negotiating makes a new client lower the version on each request to the newest that the peer serves, and
// returns it. The request must hold the fields of all those versions.
func (c *Client) Negotiating() *Client {
	c.negotiates = true
	return c
}

// MaxVersion returns the newest version of a request that the peer serves, or -1. The peer is asked once for each connection.
func (c *Client) MaxVersion(ctx context.Context, key kmsg.Key) (version int16, err error) {
	err = c.withConnection(ctx, kmsg.ApiVersions, func() (err error) {
		version, err = c.maxVersion(key)
		return err
	})
	return version, err
}

func (c *Client) maxVersion(key kmsg.Key) (int16, error) {
	if c.served == nil {
		request, response := &kmsg.ApiVersionsRequest{}, &kmsg.ApiVersionsResponse{}
		if err := c.exchange(request, func(frame []byte) error { return decodeResponse(slices.Clone(frame), request, response) }); err != nil {
			return -1, err
		}
		if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
			return -1, errors.New("ApiVersions: " + err.Error()) // not wrapped, since it is no answer to the caller's request
		}
		c.served = response
	}
	return interbroker.MaxVersion(c.served, key), nil
}

func (c *Client) lowerVersion(request kmsg.Request) error {
	key := kmsg.Key(request.Key())
	served, err := c.maxVersion(key)
	switch {
	case err != nil:
		return err
	case served < 0, key == kmsg.AddPartitionsToTxn && served < firstVerifyVersion:
		return ErrNotServed
	}
	request.SetVersion(min(request.GetVersion(), served))
	return nil
}
