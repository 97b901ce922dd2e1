package clients

import (
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
)

// ErrNoReport is for a broker that answers, but knows nothing of its clients.
var ErrNoReport = errors.New("it keeps no account of clients: it is a Java broker or an older klamm")

// Report is what one broker knows.
type Report struct {
	Clients []Client `json:"clients"`
	// RequestLog is nil unless one is on.
	RequestLog *RequestLog `json:"request_log,omitempty"`
}

// NewRequest returns the request that asks a broker for its Report.
func NewRequest() *kmsg.DescribeLogDirsRequest {
	request := &kmsg.DescribeLogDirsRequest{Version: 4, Topics: []kmsg.DescribeLogDirsRequestTopic{}}
	tagged.ClientsReport.Set(&request.UnknownTags)
	return request
}

// ReportOf takes the outcome of that request.
func ReportOf(response *kmsg.DescribeLogDirsResponse, err error) (Report, error) {
	if err != nil {
		return Report{}, err
	}
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return Report{}, err
	}
	if report := tagged.JSON[Report](tagged.ClientsReport, &response.UnknownTags); report != nil {
		return *report, nil
	}
	return Report{}, ErrNoReport
}

// Missing is a broker whose clients are unknown.
type Missing struct {
	Broker int32  `json:"broker"`
	Reason string `json:"reason"`
}

// Listing is the clients of a cluster.
type Listing struct {
	// Clients has the greatest load first.
	Clients []Client `json:"clients"`
	// Brokers are those that reported. The figures leave out the Missing.
	Brokers []int32   `json:"brokers"`
	Missing []Missing `json:"missing"`
	// RequestLogs are by broker.
	RequestLogs map[int32]RequestLog `json:"request_logs"`
}

// Merge makes one listing of the brokers' reports, and of the reasons why others gave none.
func Merge(reports map[int32]Report, failures map[int32]error) Listing {
	l := Listing{Brokers: []int32{}, Missing: []Missing{}, RequestLogs: map[int32]RequestLog{}}
	var all []Client
	for _, broker := range slices.Sorted(maps.Keys(reports)) {
		l.Brokers = append(l.Brokers, broker)
		for _, c := range reports[broker].Clients {
			c.Brokers = []int32{broker}
			all = append(all, c)
		}
		if on := reports[broker].RequestLog; on != nil {
			l.RequestLogs[broker] = *on
		}
	}
	l.Clients = Sum(all, func(c Client) Identity { return c.Identity })
	for _, broker := range slices.Sorted(maps.Keys(failures)) {
		l.Missing = append(l.Missing, Missing{broker, failures[broker].Error()})
	}
	return l
}

// ErrDown is for a broker that holds replicas and is not registered.
var ErrDown = errors.New("it is down, or cut off from ZooKeeper")
