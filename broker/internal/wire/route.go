package wire

import (
	"sync"
	"time"
)

// Route keeps a negotiating Client to a peer whose address can change. It is safe for concurrent use.
type Route struct {
	ClientID    string
	Timeout     time.Duration
	Credentials Credentials

	mu     sync.Mutex
	client *Client
}

// To returns the client for the peer's current address, and closes one for an earlier address.
func (r *Route) To(address string) *Client {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.client == nil || r.client.address != address {
		if r.client != nil {
			r.client.Close()
		}
		r.client = NewClient(address, r.ClientID, r.Timeout).With(r.Credentials).Negotiating()
	}
	return r.client
}

// CancelInFlight calls the current client's CancelInFlight.
func (r *Route) CancelInFlight() { r.withClient((*Client).CancelInFlight) }

// Receiving reports whether a reply has begun to arrive, and is not dealt with yet.
func (r *Route) Receiving() (receiving bool) {
	r.withClient(func(c *Client) { receiving = c.receiving.Load() })
	return receiving
}

// Close closes the current client.
func (r *Route) Close() { r.withClient((*Client).Close) }

func (r *Route) withClient(do func(*Client)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.client != nil {
		do(r.client)
	}
}
