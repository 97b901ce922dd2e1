package heal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/incident"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/leaderchange"
	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/log"
)

// resolveRefusedTruncations asks the controller to replace the leaders that followers have refused to
// truncate for. Where that is denied or cannot help, it sets the records aside and truncates. It needs
// no retries of its own, because each fetch wakes it again while a refusal lasts.
func (h *Healer) resolveRefusedTruncations(ctx context.Context) time.Duration {
	var requests []leaderchange.Request
	var requesters, truncating []*partition.Partition
	refusedBy := map[*partition.Partition]*partition.RefusedTruncation{}
	for _, p := range h.Replicas.All() {
		refused := p.RefusedTruncation()
		if refused == nil {
			continue
		}
		refusedBy[p] = refused
		if refused.LeaderHasOtherCommittedRecords {
			truncating = append(truncating, p)
		} else {
			requests, requesters = append(requests, LeaderChangeFor(p, refused)), append(requesters, p)
		}
	}
	results, _ := h.leaderChanges.Send(ctx, requests)
	for i, result := range results {
		switch p := requesters[i]; result {
		case leaderchange.Granted:
			h.logger.Warn().Stringer("partition", p.ID()).Int64("from", refusedBy[p].From).Msg("kept committed records that the leader lacked; it has stepped down")
		case leaderchange.Denied:
			truncating = append(truncating, p)
		case leaderchange.Outdated:
		}
	}
	for _, p := range truncating {
		if err := SetAsideAndTruncate(h.Logs, h.Incidents, p, refusedBy[p]); err != nil && ctx.Err() == nil {
			h.logger.Error().Err(err).Stringer("partition", p.ID()).Msg("cannot set aside the records that the leader lacks, so this replica does not follow it")
			sched.Sleep(ctx, maxProbeBackoff)
		}
	}
	return idle
}

// LeaderChangeFor builds the request to the controller for a refused truncation.
func LeaderChangeFor(p *partition.Partition, refused *partition.RefusedTruncation) leaderchange.Request {
	return leaderchange.Request{Topic: p.ID().Topic, TopicID: p.Log().TopicID(), Partition: p.ID().Partition, LeaderEpoch: refused.Position.LeaderEpoch, RecordEpoch: refused.RecordEpoch}
}

// SetAsideAndTruncate copies aside the records that a follower has refused to drop, and lets it follow.
func SetAsideAndTruncate(logs *log.Manager, incidents *incident.Store, p *partition.Partition, refused *partition.RefusedTruncation) error {
	if now := p.RefusedTruncation(); now == nil || now.Position != refused.Position {
		return nil
	}
	leader, _ := p.Leader()
	folder, err := logs.CopyTail(p.ID(), refused.From)
	if err != nil {
		return err
	}
	incidents.SetAside(p.Log(), refused.From, folder, fmt.Sprintf("broker %d leads without them", leader))
	if err := p.ForceTruncation(refused); !errors.Is(err, kerr.FencedLeaderEpoch) {
		return err
	}
	return nil
}
