// Package clients defines what brokers report of their clients, and how the reports of several are merged.
// The command and the console each ask in their own way, and both take their figures from here.
//
// A broker that gives no report is named, and never counts as one without clients. The package does no I/O
// and keeps no state. It is not a public API.
package clients

import (
	"cmp"
	"slices"
	"time"
)

// MaxTopics bounds the topics that are listed for a client. The busiest are kept.
const MaxTopics = 16

// Identity tells one client from another. Its strings are valid UTF-8.
type Identity struct {
	// Principal is empty for connections that never logged in.
	Principal string `json:"principal"`
	ClientID  string `json:"client_id"`
	// Address is an IP address, without a port.
	Address string `json:"address"`
	// Other marks a sum of clients for which there was no room: more ids of that principal and address, or
	// without an address everyone else.
	Other bool `json:"other,omitempty"`
}

// Compare orders by principal, address and id.
func (id Identity) Compare(other Identity) int {
	return cmp.Or(cmp.Compare(id.Principal, other.Principal), cmp.Compare(id.Address, other.Address), cmp.Compare(id.ClientID, other.ClientID))
}

// Usage is what a client has done, in all or in each second.
type Usage struct {
	Requests float64 `json:"requests"`
	// Errors counts the responses that held an error.
	Errors float64 `json:"errors"`
	// BytesIn and BytesOut count whole requests and responses, as the broker sees them.
	BytesIn  float64 `json:"bytes_in"`
	BytesOut float64 `json:"bytes_out"`
	// Produced and Fetched are the parts of those in Produce requests and Fetch responses.
	Produced float64 `json:"produced"`
	Fetched  float64 `json:"fetched"`
	// Throttled is the seconds that quotas made its connections wait.
	Throttled float64 `json:"throttled_seconds"`
	// Connects counts new connections.
	Connects float64 `json:"connects"`
}

// Add adds other, multiplied by a factor.
func (u *Usage) Add(other Usage, factor float64) {
	u.Requests += factor * other.Requests
	u.Errors += factor * other.Errors
	u.BytesIn += factor * other.BytesIn
	u.BytesOut += factor * other.BytesOut
	u.Produced += factor * other.Produced
	u.Fetched += factor * other.Fetched
	u.Throttled += factor * other.Throttled
	u.Connects += factor * other.Connects
}

// Load puts requests and bytes on one scale. A request costs a broker about as much as 4 KiB of records.
func (u Usage) Load() float64 { return u.Requests + (u.BytesIn+u.BytesOut)/4096 }

// Topic is the bytes of records that a client writes to and reads from a topic, in each second.
type Topic struct {
	Name     string  `json:"topic"`
	Produced float64 `json:"produced"`
	Fetched  float64 `json:"fetched"`
}

// Client is one client on one or more brokers.
type Client struct {
	Identity
	// Software is the name and version that it last gave (KIP-511), if any.
	Software    string  `json:"software"`
	Brokers     []int32 `json:"brokers"`
	Connections int     `json:"connections"`
	// Rate is by the second, over the last 10 to 20 seconds. Total is since FirstSeen.
	Rate      Usage     `json:"per_second"`
	Total     Usage     `json:"total"`
	FirstSeen time.Time `json:"first_seen"`
	LastSeen  time.Time `json:"last_seen"`
	// LastError is a request and a code, such as "Produce: NOT_ENOUGH_REPLICAS".
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	// Topics has the busiest first.
	Topics []Topic `json:"topics"`
}

func (c *Client) add(other Client) {
	if other.Software != "" && (c.Software == "" || other.LastSeen.After(c.LastSeen)) {
		c.Software = other.Software
	}
	if c.FirstSeen.IsZero() || other.FirstSeen.Before(c.FirstSeen) {
		c.FirstSeen = other.FirstSeen
	}
	if other.LastSeen.After(c.LastSeen) {
		c.LastSeen = other.LastSeen
	}
	if other.LastErrorAt.After(c.LastErrorAt) {
		c.LastError, c.LastErrorAt = other.LastError, other.LastErrorAt
	}
	c.Connections += other.Connections
	c.Rate.Add(other.Rate, 1)
	c.Total.Add(other.Total, 1)
	c.Brokers, c.Topics = append(c.Brokers, other.Brokers...), append(c.Topics, other.Topics...)
}

// Sum adds up the clients to which identify gives the same identity. The result has the greatest load first.
func Sum(all []Client, identify func(Client) Identity) []Client {
	sums, places := []Client{}, map[Identity]int{}
	for _, c := range all {
		id := identify(c)
		i, found := places[id]
		if !found {
			i, places[id] = len(sums), len(sums)
			sums = append(sums, Client{Identity: id})
		}
		sums[i].add(c)
	}
	for i := range sums {
		slices.Sort(sums[i].Brokers)
		sums[i].Brokers, sums[i].Topics = slices.Compact(sums[i].Brokers), busiest(sums[i].Topics)
	}
	slices.SortFunc(sums, func(a, b Client) int {
		return cmp.Or(cmp.Compare(b.Rate.Load(), a.Rate.Load()), cmp.Compare(b.Total.Load(), a.Total.Load()), a.Compare(b.Identity))
	})
	return sums
}

func busiest(topics []Topic) []Topic {
	slices.SortFunc(topics, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
	sums := []Topic{}
	for _, t := range topics {
		if len(sums) == 0 || sums[len(sums)-1].Name != t.Name {
			sums = append(sums, Topic{Name: t.Name})
		}
		sums[len(sums)-1].Produced += t.Produced
		sums[len(sums)-1].Fetched += t.Fetched
	}
	slices.SortStableFunc(sums, func(a, b Topic) int { return cmp.Compare(b.Produced+b.Fetched, a.Produced+a.Fetched) })
	return sums[:min(len(sums), MaxTopics)]
}
