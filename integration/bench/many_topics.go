package main

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const (
	largestBroker      = "MiB of the largest broker, idle"
	idleShare          = "% of a core for the busiest broker, idle"
	controllerFailover = "s until all have leaders after the controller is killed"
	cleanStop          = "s for a broker to stop at SIGTERM"

	checkpointInterval         = 5 * time.Second
	restBeforeIdle, idleSample = 2 * checkpointInterval, 3 * checkpointInterval
)

func topicName(i int) string { return fmt.Sprint("topic-", i) }

// growTopics gives every topic one partition and one setting, with the leaders in rotation.
func growTopics(s *side, topics int) func() {
	controller := wire.New(s.Controller().Addr(), harness.Patience)
	batch := shape{100, 1, nil}.encode()
	return func() {
		defer controller.Close()
		for i := range topics {
			topic := kmsg.CreateTopicsRequestTopic{Topic: topicName(i), NumPartitions: -1, ReplicationFactor: -1}
			topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: new("86400000")}}
			topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{s.leader(i).ID, s.leader(i + 1).ID, s.leader(i + 2).ID}}}
			response, err := controller.Do(&kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: int32(harness.Patience.Milliseconds()), Topics: []kmsg.CreateTopicsRequestTopic{topic}})
			harness.Check(s.t, err)
			harness.Check(s.t, kerr.ErrorForCode(response.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode))
		}
		s.WaitHealthy()
		var leaders []*wire.Conn
		for _, b := range s.Brokers {
			leaders = append(leaders, wire.New(b.Addr(), harness.Patience))
			defer leaders[len(leaders)-1].Close()
		}
		for i := range topics {
			response, err := leaders[i%len(leaders)].Do(wire.Produce(topicName(i), 0, -1, harness.Patience, batch))
			harness.Check(s.t, err)
			harness.Check(s.t, kerr.ErrorForCode(wire.Produced(response).ErrorCode))
		}
		// What the brokers put off until their next checkpoint is part of the work.
		time.Sleep(checkpointInterval)
		awaitQuiet(harness.Patience, s)
	}
}

func measureManyTopics(s *side, topics int) []figure {
	time.Sleep(restBeforeIdle)
	cpuOfEach := func() (times []time.Duration) {
		for _, b := range s.Brokers {
			used, err := cpuTime(b.Pid())
			harness.Check(s.t, err)
			times = append(times, used)
		}
		return times
	}
	before, busiest := cpuOfEach(), time.Duration(0)
	time.Sleep(idleSample)
	for i, now := range cpuOfEach() {
		busiest = max(busiest, now-before[i])
	}
	figures := []figure{{largestBroker, s.resident()}, {idleShare, 100 * busiest.Seconds() / idleSample.Seconds()}}

	controller := s.Controller()
	led := topics - 1
	for s.leader(led) != controller {
		led--
	}
	start := time.Now()
	controller.Kill()
	s.WaitHealthy(topicName(led)) // Asking about all topics over and over would take a core from the failover.
	s.WaitHealthy()
	figures = append(figures, figure{controllerFailover, time.Since(start).Seconds()})
	controller.Start()
	s.WaitHealthy()

	awaitQuiet(harness.Patience, s)
	leaving := s.Others(controller, s.Controller())[0]
	start = time.Now()
	leaving.Stop()
	return append(figures, figure{cleanStop, time.Since(start).Seconds()})
}
