package clients

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// The bounds of a request log, on each broker.
const (
	MaxLogDuration       = time.Hour
	MaxLogLines          = 10_000
	MaxLogLinesPerSecond = 200
	maxFilterBytes       = 1024
)

// Filter selects the clients that match all of its fields that are set. An id may be set and empty.
type Filter struct {
	Principal *string `json:"principal,omitempty"`
	ClientID  *string `json:"client_id,omitempty"`
	Address   *string `json:"address,omitempty"`
}

// Selects reports whether the client matches.
func (f Filter) Selects(id Identity) bool {
	is := func(wanted *string, value string) bool { return wanted == nil || *wanted == value }
	return is(f.Principal, id.Principal) && is(f.Address, id.Address) && is(f.ClientID, id.ClientID)
}

func (f Filter) String() string {
	var parts []string
	for i, value := range []*string{f.Principal, f.ClientID, f.Address} {
		if value != nil {
			parts = append(parts, fmt.Sprintf("%s %q", [...]string{"principal", "client id", "address"}[i], *value))
		}
	}
	return strings.Join(parts, ", ")
}

// LogOrder switches a broker's request log on, in place of any other, or with Stop off.
type LogOrder struct {
	Filter
	Duration time.Duration `json:"nanoseconds"`
	Stop     bool          `json:"stop"`
}

// Check returns why the order cannot be carried out.
func (o LogOrder) Check() error {
	switch {
	case o.Stop:
		return nil
	case o.Filter == Filter{}:
		return errors.New("a request log needs a principal, a client id or an address")
	case len(o.String()) > maxFilterBytes:
		return fmt.Errorf("the principal, client id and address are over %d bytes", maxFilterBytes)
	case o.Duration < time.Second || o.Duration > MaxLogDuration:
		return fmt.Errorf("a request log lasts from 1s to %s, not %s", MaxLogDuration, o.Duration)
	}
	return nil
}

// LogOutcome is the answer to a LogOrder.
type LogOutcome struct {
	Error string `json:"error,omitempty"`
}

// RequestLog is a request log that is on.
type RequestLog struct {
	Filter
	Until time.Time `json:"until"`
	Lines int       `json:"lines"`
}
