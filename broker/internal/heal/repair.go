package heal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/log"
)

const (
	// A repair that has failed is tried again after a pause that doubles between these two.
	minRetryBackoff, maxRetryBackoff = 100 * time.Millisecond, time.Minute
	// maxProbeBackoff caps the pause of a repair that waits for a copy, since a probe is cheap.
	maxProbeBackoff = 2 * time.Second
)

type segmentID struct {
	log.TopicPartition
	base int64
}

func idOf(d log.Damage) segmentID { return segmentID{d.TopicPartition, d.From} }

type failure struct {
	err error
	// first is when the damage was first seen, and last when its repair last failed.
	first, last time.Time
	pause       time.Duration
}

// noCopy returns the offsets that the repair waits for, if that is why it failed.
func (f failure) noCopy() *log.NoCopyError {
	missing, _ := errors.AsType[*log.NoCopyError](f.err)
	return missing
}

// unrepairable reports whether every other replica has said that it lacks them too.
func (f failure) unrepairable() bool { return f.noCopy() != nil && f.noCopy().Unasked == nil }

// repairAll takes one segment at a time, so that repairs need room for one.
func (h *Healer) repairAll(ctx context.Context) time.Duration {
	found := h.Logs.Damaged()
	for _, d := range found {
		if before := h.failureOf(d); ctx.Err() == nil && time.Since(before.last) >= before.pause {
			h.noteAttempt(d, before, h.retry(ctx, d, before))
		}
	}
	h.forgetAllBut(found)
	if len(found) == 0 {
		return idle
	}
	return minRetryBackoff
}

// retry attempts a repair. If the last attempt found no copy of some offsets, it probes for those first.
func (h *Healer) retry(ctx context.Context, d log.Damage, before failure) error {
	peers, err := h.peersOf(d.TopicPartition)
	if err != nil {
		return err
	}
	defer peers.close()
	if missing, l := before.noCopy(), h.Logs.Get(d.TopicPartition); missing != nil && l != nil && l.StartOffset() <= missing.From {
		if err := peers.probe(ctx, missing.Extent); err != nil {
			return err
		}
	}
	_, err = h.repair(ctx, d, peers, false)
	return err
}

func (h *Healer) repair(ctx context.Context, d log.Damage, peers peers, acceptLoss bool) (lost []log.Extent, _ error) {
	done, err := h.Logs.Repair(ctx, d, peers.readers(), acceptLoss)
	if err != nil || !done.Replaced {
		return nil, err
	}
	defer h.Incidents.Sync()
	for _, offsets := range done.Lost {
		h.Incidents.Add(damage.Lost, d.TopicPartition, offsets, "no replica had them, and an operator had them skipped")
	}
	if done.Fetched != (log.Extent{}) {
		h.Incidents.AddFetched(damage.Repaired, d.TopicPartition, done.Fetched, done.FetchedBytes, d.File+" was mended from other replicas")
	} else if len(done.Lost) == 0 {
		h.Incidents.Add(damage.Repaired, d.TopicPartition, d.Extent, d.File+" and its indexes were rebuilt from its own records")
	}
	return done.Lost, nil
}

func (h *Healer) failureOf(d log.Damage) failure {
	h.mu.Lock()
	defer h.mu.Unlock()
	f, known := h.failures[idOf(d)]
	if !known {
		f = failure{first: time.Now()}
		h.failures[idOf(d)] = f
	}
	return f
}

func (h *Healer) noteAttempt(d log.Damage, before failure, err error) {
	next := failure{err: err, first: before.first, last: time.Now(), pause: min(max(2*before.pause, minRetryBackoff), maxRetryBackoff)}
	if next.noCopy() != nil || errors.Is(err, errNotAssigned) {
		next.pause = min(next.pause, maxProbeBackoff)
	}
	if err != nil && !errors.Is(err, errNotAssigned) && !errors.Is(err, context.Canceled) && (before.err == nil || next.unrepairable() != before.unrepairable()) {
		h.logger.Error().Err(err).Stringer("partition", d.TopicPartition).Str("file", d.File).Msg("cannot repair a segment yet; 'klamm damage' shows it")
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failures[idOf(d)] = next
	if err == nil {
		delete(h.failures, idOf(d))
	}
	h.updateUnrepairable(d.TopicPartition)
}

// updateUnrepairable tells the partition whether its readers should retry on damage. The caller holds mu.
func (h *Healer) updateUnrepairable(id log.TopicPartition) {
	if p, err := h.Replicas.Get(id); err == nil {
		unrepairable := false
		for segment, f := range h.failures {
			unrepairable = unrepairable || segment.TopicPartition == id && f.unrepairable()
		}
		p.SetUnrepairable(unrepairable)
	}
}

// forgetAllBut drops the failures of segments that have since gone by retention, truncation or deletion.
func (h *Healer) forgetAllBut(damaged []log.Damage) {
	h.mu.Lock()
	defer h.mu.Unlock()
	gone := maps.Clone(h.failures)
	for _, d := range damaged {
		delete(gone, idOf(d))
	}
	for id := range gone {
		delete(h.failures, id)
		h.updateUnrepairable(id.TopicPartition)
	}
}

// Report returns the incidents of the past, and the damage of the present.
func (h *Healer) Report() damage.Report {
	report := h.Incidents.Report()
	report.StalledDirs = h.Logs.StalledDirs()
	for n, d := range h.Logs.Damaged() {
		f := h.failureOf(d)
		i := damage.Incident{
			Kind: damage.Damaged, Topic: d.Topic, Partition: d.Partition, From: d.From, To: d.To,
			At: f.first.UTC().Truncate(time.Second), Detail: d.File + " is being repaired",
		}
		if f.err != nil {
			i.Detail = fmt.Sprintf("%s: %v", d.File, f.err)
		}
		if missing := f.noCopy(); missing != nil {
			i.From, i.To = missing.From, missing.To
		}
		if f.unrepairable() {
			i.Kind = damage.NoCopy
		}
		if n < damage.MaxIncidents {
			report.Incidents = append(report.Incidents, i)
			continue
		}
		if report.Omitted == nil {
			report.Omitted = map[damage.Kind]int{}
		}
		report.Omitted[i.Kind]++
	}
	return report
}

// skip repairs what it can of a replica now, and drops the records that no replica has.
func (h *Healer) skip(ctx context.Context, id log.TopicPartition) (skipped damage.Report, _ error) {
	defer h.Wakeups.Damage()
	for _, d := range slices.DeleteFunc(h.Logs.Damaged(), func(d log.Damage) bool { return d.TopicPartition != id }) {
		peers, err := h.peersOf(id)
		if err != nil {
			return skipped, err
		}
		lost, err := h.repair(ctx, d, peers, true)
		peers.close()
		if err != nil {
			return skipped, err
		}
		for _, offsets := range lost {
			skipped.Incidents = append(skipped.Incidents, damage.Incident{
				Kind: damage.Lost, Topic: id.Topic, Partition: id.Partition, From: offsets.From, To: offsets.To,
				At: time.Now().UTC().Truncate(time.Second), Detail: "what is left of " + d.File + " is kept beside it, as a .damaged file",
			})
		}
	}
	return skipped, nil
}
