package main

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// A Java leader has two faults of its own after which it proposes no ISR change until its next leader epoch.

// rejoinTime is how long a Java leader gets to take back a follower that has caught up.
const rejoinTime = 15 * time.Second

// waitHealthy waits for leaders and full ISRs, and restarts a Java broker that has blocked itself.
func (s *stage) waitHealthy() {
	for {
		var blocked *harness.Broker
		began := time.Now()
		harness.Eventually(s.t, "every partition has a leader and a full ISR", func() error {
			err := s.Health()
			for _, b := range s.Running() {
				if err != nil && b.IsJava() && time.Since(began) > rejoinTime && (refusedItself(b) || s.lostAProposal(b)) {
					blocked, err = b, nil
				}
			}
			return err
		})
		if blocked == nil {
			return
		}
		s.logf("restarting %s, which has stopped changing an ISR", blocked)
		blocked.Restart()
	}
}

// refusedItself: a Java controller that loses ZooKeeper's reply to an ISR change reports a conflict.
func refusedItself(b *harness.Broker) bool {
	return regexp.MustCompile(fmt.Sprintf(`Failed to update ISR to LeaderAndIsr\(leader=%d,.*bad ZK version`, b.ID)).MatchString(b.Log())
}

// lostAProposal: before 3.0 a leader loses one if a LeaderAndIsr overtakes the reply to the one before
// (KAFKA-12686). It logs nothing, so the sign is that every missing replica follows it and has caught up.
func (s *stage) lostAProposal(leader *harness.Broker) bool {
	metadata, err := leader.Metadata()
	if err != nil || s.JavaRelease.Protocol(s.t) >= interbroker.Kafka30 {
		return false
	}
	missing := 0
	for _, t := range metadata.Topics {
		for _, p := range t.Partitions {
			for _, id := range p.Replicas {
				if slices.Contains(p.ISR, id) {
					continue
				}
				if end := s.logEnd(leader, *t.Topic, p); p.Leader != leader.ID || end < 0 || s.logEnd(s.Broker(id), *t.Topic, p) < end {
					return false
				}
				missing++
			}
		}
	}
	return missing > 0
}

// logEnd returns -1 unless the broker has a replica in the partition's leader epoch.
func (s *stage) logEnd(b *harness.Broker, topic string, p kmsg.MetadataResponseTopicPartition) int64 {
	request := wire.LatestOffset(topic, p.Partition, p.LeaderEpoch)
	request.ReplicaID = -2 // followers answer this id too
	response, err := b.Request(harness.Context(s.t), request)
	if err != nil || wire.Listed(response).ErrorCode != 0 {
		return -1
	}
	return wire.Listed(response).Offset
}
