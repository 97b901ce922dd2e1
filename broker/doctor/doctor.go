// Package doctor finds what is wrong with a cluster, and says why and what to do. It only reads.
//
// A scan gathers evidence from ZooKeeper and from every broker, and runs the checks on it. What the
// first scan finds is reported only if every later scan confirms it until it is older than the grace
// period. So faults that end by themselves, as in a rolling restart, are not reported. A Doctor is for
// one goroutine at a time. The command and the console both use it; it is not a public API.
package doctor

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/sched"
)

// unchecked is the kind of a check that could not be made.
const unchecked = "unchecked"

const stuckReassignment = "stuck-reassignment"

// The defaults of the command, which the console uses too.
const (
	DefaultGrace           = time.Minute
	DefaultDiskLimit       = 90
	DefaultCertificateDays = 14
)

// Finding is one fault.
type Finding struct {
	Kind    string `json:"kind"`
	Problem string `json:"problem"`
	Cause   string `json:"cause"`
	Cure    string `json:"cure,omitempty"`

	check   string
	subject string    // with Kind, it tells one fault from another
	since   time.Time // when it began, if the evidence says
	// backlog, if set, is the amount of work left. The finding is dropped if a later scan shows less.
	backlog int64
	// eventCount, if set, counts occurrences. The finding is confirmed only if a later scan shows
	// more.
	eventCount int64
}

// Report is the outcome of an examination.
type Report struct {
	Findings []Finding `json:"findings"`
	// Advice is what the operator should check, because the doctor cannot. It is no fault.
	Advice     []string `json:"advice"`
	Brokers    int      `json:"brokers"`
	Partitions int      `json:"partitions"`
	Groups     int      `json:"groups"`
}

// Doctor examines one cluster.
type Doctor struct {
	Client *kgo.Client
	// ZooKeeper is nil if it cannot be reached, and NoZooKeeper then says why.
	ZooKeeper   *coordinator.Client
	NoZooKeeper error
	// Bootstrap and Connect are the addresses to put in cures.
	Bootstrap, Connect string
	Grace, Timeout     time.Duration
	DiskLimit          int
	// CertificateDays is how long before its end a certificate is a finding.
	CertificateDays uint
	// Notes is told what the doctor is waiting for.
	Notes io.Writer

	rebalances history
}

// Examine scans the cluster until each finding is confirmed or gone. It returns at once if the first
// scan finds nothing.
func (d *Doctor) Examine(ctx context.Context) (Report, error) {
	e, found, err := d.scan(ctx)
	if err != nil {
		return Report{}, err
	}
	w := newWatch(found, time.Now(), d.Grace)
	for _, s := range w.suspects {
		if wait := time.Until(s.due); wait > 0 {
			fmt.Fprintf(d.Notes, "Watching for up to %s whether this passes: %s\n", show.Age(wait), show.Text(s.Problem))
		}
	}
	for done, delay := len(found) == 0, 200*time.Millisecond; !done; delay = min(delay*3/2, 2*time.Second) {
		if !sched.Sleep(ctx, delay) {
			return Report{}, ctx.Err()
		}
		began := time.Now()
		if e, found, err = d.scan(ctx); err != nil {
			return Report{}, err
		}
		done = w.update(found, began)
	}
	return Report{w.findings(), append([]string{}, e.advice...), len(e.Brokers), len(e.Partitions), len(e.groups)}, nil
}

// Faults reports whether anything was found, as opposed to left unchecked.
func (r Report) Faults() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Kind != unchecked })
}

// Print writes each finding with its cause and cure.
func (r Report) Print(out io.Writer) {
	for _, f := range r.Findings {
		fmt.Fprintf(out, "%s: %s\n  Cause: %s\n", f.Kind, show.Text(f.Problem), show.Text(f.Cause))
		if f.Cure != "" {
			fmt.Fprintf(out, "  Cure:  %s\n", show.Text(f.Cure))
		}
		fmt.Fprintln(out)
	}
	for _, advice := range r.Advice {
		fmt.Fprintf(out, "Note: %s.\n", show.Text(advice))
	}
	verdict := "Nothing wrong"
	if len(r.Findings) > 0 {
		verdict = show.Count(len(r.Findings), "finding")
	}
	fmt.Fprintf(out, "%s in %s, %s and %s.\n", verdict, show.Count(r.Brokers, "broker"), show.Count(r.Partitions, "partition"), show.Count(r.Groups, "group"))
}
