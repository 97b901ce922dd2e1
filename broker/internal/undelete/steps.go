package undelete

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/consumergroup"
	"github.com/klamm/klamm/coordinator/deleted"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

const (
	// surveyTimeout bounds the step that reads no log, and stepTimeout the others.
	surveyTimeout = 10 * time.Second
	stepTimeout   = 10 * time.Minute
	// stepVersion is a CreateTopics with tagged fields.
	stepVersion = 7
)

type stepKind string

const (
	// survey lists the kept replicas of From, or with zero of every topic.
	survey            stepKind = "survey"
	restoreReplicas   stepKind = "restore"
	abortTransactions stepKind = "abort_transactions"
	restoreOffsets    stepKind = "offsets"
)

// Step is what the controller's broker asks of a broker. Each may be repeated.
type Step struct {
	Kind stepKind   `json:"kind"`
	From deleted.ID `json:"from,omitzero"`
	// Topic and ID are the new topic's.
	Topic string     `json:"topic,omitempty"`
	ID    deleted.ID `json:"id,omitzero"`
	// Partitions are those whose transactions are to be aborted in Epoch, by broker.
	Partitions map[int32][]int32        `json:"partitions,omitempty"`
	Epoch      int32                    `json:"epoch,omitempty"`
	Offsets    consumergroup.NoteAction `json:"offsets,omitempty"`
}

// Report answers a Step.
type Report struct {
	Error  string        `json:"error,omitempty"`
	Copies []replicaCopy `json:"copies,omitempty"`
	// Partial says that the broker may have more copies, in a log dir that has failed or that it could not restore from.
	Partial bool `json:"partial,omitempty"`
	// Deleting says that the broker has yet to apply the topic's deletion.
	Deleting bool `json:"deleting,omitempty"`
	// Journals are the partitions of __consumer_offsets that were searched, and Groups those found.
	Journals []int32 `json:"journals,omitempty"`
	Groups   int     `json:"groups,omitempty"`

	// keepsNothing stands for the answer of a Java broker, or of klamm's first release.
	keepsNothing bool
}

// replicaCopy is one broker's replica of a deleted topic.
type replicaCopy struct {
	From             deleted.ID `json:"from"`
	Partition        int32      `json:"partition"`
	Start            int64      `json:"start"`
	HighWatermark    int64      `json:"high_watermark"`
	End              int64      `json:"end"`
	LastEpoch        int32      `json:"last_epoch"`
	Bytes            int64      `json:"bytes"`
	OpenTransactions int        `json:"open_transactions,omitempty"`
	MayLackWrites    bool       `json:"may_lack_writes,omitempty"`
}

// copyOf describes a replica from how it was kept, and how it is now.
func copyOf(kept, now log.Kept) replicaCopy {
	return replicaCopy{
		From: kept.TopicID, Partition: kept.Partition, Start: now.Start, HighWatermark: kept.HighWatermark, End: now.End, LastEpoch: now.LastEpoch,
		Bytes: now.Bytes, OpenTransactions: now.OpenTransactions, MayLackWrites: kept.MayLackWrites || now.End < kept.End,
	}
}

// onePerPartition takes replicas, oldest first. A topic whose deletion ZooKeeper has forgotten comes back empty under
// its id, and can be deleted again. The later replica then counts, unless nothing was ever written to it.
func onePerPartition(all []log.Kept) []log.Kept {
	chosen := map[copyKey]log.Kept{}
	for _, kept := range all {
		key := copyKey{topic: kept.TopicID, partition: kept.Partition}
		if _, found := chosen[key]; !found || kept.End > 0 {
			chosen[key] = kept
		}
	}
	return slices.Collect(maps.Values(chosen))
}

// Take carries out a step on this broker.
func (s *Service) Take(ctx context.Context, step Step) (report Report) {
	var err error
	switch step.Kind {
	case survey:
		report, err = s.survey(ctx, step.From)
	case restoreReplicas:
		report, err = s.restoreReplicas(ctx, step)
	case abortTransactions:
		err = s.abortTransactions(step)
	case restoreOffsets:
		// The deletion of a topic that had the name must not take these offsets with it.
		s.Replicas.AwaitRequest()
		if step.Offsets == consumergroup.RestoreNoted && s.Link.Metadata.Image().Topic(step.Topic) != nil {
			return report
		}
		report.Journals, report.Groups = s.Groups.UseNotedOffsets(ctx, step.From, step.Topic, step.Offsets)
	default:
		err = fmt.Errorf("unknown step %.40q", step.Kind)
	}
	if err != nil {
		report.Error = err.Error()
	}
	return report
}

func (s *Service) survey(ctx context.Context, from deleted.ID) (report Report, _ error) {
	s.replicasMu.Lock()
	defer s.replicasMu.Unlock()
	wanted := func(id deleted.ID) bool { return from == deleted.ID{} || id == from }
	// The live logs are listed first, since one that is being deleted is kept before it leaves that list.
	live := s.logsByTopic(func(l *log.Log) bool { return wanted(l.TopicID()) })
	lists, err := s.reviewLocked(ctx)
	if errors.Is(err, errUntrusted) {
		return report, err
	}
	for id := range live {
		report.Deleting = report.Deleting || from != deleted.ID{} || lists.Deleted[id] && s.Link.Metadata.Image().TopicByID(id) == nil
	}
	for _, kept := range onePerPartition(s.Logs.Kept()) {
		if wanted(kept.TopicID) {
			report.Copies = append(report.Copies, copyOf(kept, kept))
		}
	}
	for _, l := range s.Logs.Logs() {
		if kept := l.RestoredFrom(); kept != nil && wanted(kept.TopicID) {
			report.Copies = append(report.Copies, copyOf(*kept, l.Describe()))
		}
	}
	report.Partial = s.Logs.HasOfflineDir()
	return report, nil
}

// restoreReplicas leaves out a replica that cannot be restored, and the report is then Partial.
func (s *Service) restoreReplicas(ctx context.Context, step Step) (report Report, _ error) {
	s.replicasMu.Lock()
	defer s.replicasMu.Unlock()
	_, err := s.reviewLocked(ctx)
	if a := (*s.attempts.Load())[step.ID]; a.From != step.From || a.Topic != step.Topic || a.Topic == "" {
		return report, errors.Join(errors.New("ZooKeeper has no such attempt to undelete"), err)
	}
	for _, kept := range onePerPartition(s.Logs.Kept()) {
		if kept.TopicID != step.From || ctx.Err() != nil {
			continue
		}
		if _, err := s.Logs.Restore(kept, step.Topic, step.ID); err != nil {
			s.Logger.Error().Err(err).Stringer("partition", kept.TopicPartition()).Msg("cannot restore a replica of a deleted topic")
			report.Partial = true
		}
	}
	for _, l := range s.Logs.Logs() {
		kept := l.RestoredFrom()
		switch {
		case kept == nil || l.TopicID() != step.ID:
		case l.Flush() != nil: // The flush leaves nothing that a power loss could take before the replica leads.
			report.Partial = true
		default:
			report.Copies = append(report.Copies, copyOf(*kept, l.Describe()))
		}
	}
	report.Partial = report.Partial || s.Logs.HasOfflineDir()
	return report, ctx.Err()
}

func (s *Service) abortTransactions(step Step) error {
	s.replicasMu.Lock()
	defer s.replicasMu.Unlock()
	for _, index := range step.Partitions[s.Link.BrokerID] {
		l := s.Logs.Get(log.TopicPartition{Topic: step.Topic, Partition: index})
		if l == nil || l.TopicID() != step.ID || l.RestoredFrom() == nil {
			return fmt.Errorf("partition %d is no longer restored", index)
		}
		if err := l.AbortTransactions(step.Epoch); err != nil {
			return err
		}
	}
	return nil
}

// askAll has every live broker take a step, and returns the reports of those that succeeded.
func (s *Service) askAll(ctx context.Context, step Step) map[int32]Report {
	reports := map[int32]Report{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, b := range s.Link.Metadata.Image().Brokers {
		asking.Go(func() {
			report, err := s.ask(ctx, b.ID, step)
			if err != nil {
				s.Logger.Warn().Err(err).Int32("peer", b.ID).Str("step", string(step.Kind)).Msg("a broker has failed a step of undelete")
				return
			}
			mu.Lock()
			defer mu.Unlock()
			reports[b.ID] = report
		})
	}
	asking.Wait()
	return reports
}

func (s *Service) ask(ctx context.Context, broker int32, step Step) (Report, error) {
	timeout := stepTimeout
	if step.Kind == survey {
		timeout = surveyTimeout
	}
	endpoint, live := s.Link.Metadata.Image().Endpoint(broker, s.Link.Listener)
	if !live {
		return Report{}, errors.New("it is down")
	}
	ctx, cancel := s.Link.Metadata.Until(ctx, func(image *metadata.Image) bool { return image.Broker(broker) == nil })
	defer cancel()
	client := wire.NewClient(endpoint.Address(), fmt.Sprintf("broker-%d-undelete", s.Link.BrokerID), timeout).With(s.Link.Credentials).Negotiating()
	defer client.Close()
	request := &kmsg.CreateTopicsRequest{Version: stepVersion}
	tagged.UndeleteStep.SetJSON(&request.UnknownTags, step)
	response, err := client.Request(ctx, request)
	if err != nil {
		return Report{}, err
	}
	report := tagged.JSON[Report](tagged.UndeleteStep, &response.(*kmsg.CreateTopicsResponse).UnknownTags)
	switch {
	case report == nil:
		return Report{keepsNothing: true}, nil
	case report.Error != "":
		return Report{}, errors.New(report.Error)
	}
	return *report, nil
}
