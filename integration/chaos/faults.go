package main

import (
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/logfile"
	"github.com/klamm/klamm/integration/internal/netfault"
)

const rewindZooKeeper = "rewind-zookeeper"

type fault struct {
	name      string
	losesData bool
	ensemble  bool // it strikes ZooKeeper, not a broker
	// outlasted says that writes must resume while it lasts, if it is a round's only fault.
	outlasted bool
	inject    func(s *stage, victim *harness.Broker, choice int)
}

func faultNames() (names []string) {
	for _, f := range faults {
		names = append(names, f.name)
	}
	return names
}

var faults = []*fault{
	{name: "kill", outlasted: true, inject: func(_ *stage, b *harness.Broker, _ int) { b.Kill() }},
	{name: "terminate", inject: func(s *stage, b *harness.Broker, _ int) {
		b.Signal(syscall.SIGTERM)
		s.stopping = append(s.stopping, b)
	}},
	{name: "bounce", inject: func(s *stage, b *harness.Broker, _ int) {
		if b.Kill(); b.Kind == harness.Klamm { // Apache Kafka must wait for the healing
			s.launch(b)
		}
	}},
	{name: "freeze", outlasted: true, inject: func(s *stage, b *harness.Broker, _ int) {
		b.Freeze()
		s.undo = append(s.undo, b.Thaw)
	}},
	{name: "stall-disk", outlasted: true, inject: func(s *stage, b *harness.Broker, _ int) {
		if b.Kind != harness.Java {
			s.undo = append(s.undo, b.StallDisk())
		}
	}},
	{name: "lose-power", losesData: true, inject: func(_ *stage, b *harness.Broker, choice int) {
		b.Kill()
		b.LosePower(ledgerTopic, float64(choice%100)/100)
	}},
	{name: "lose-disk", losesData: true, inject: func(_ *stage, b *harness.Broker, _ int) {
		b.Kill()
		b.LoseDisk()
	}},
	{name: "damage-segment", losesData: true, inject: func(s *stage, b *harness.Broker, choice int) {
		if choice%2 == 0 {
			b.Kill()
		} else {
			b.Stop()
		}
		damageSegment(s, b.PartitionDir(ledgerTopic, int32(choice/2%ledgerPartitions)), choice/16)
	}},
	{name: "older-copy", losesData: true, inject: func(s *stage, b *harness.Broker, _ int) {
		older := b.CopyDisk()
		s.later = append(s.later, func() {
			b.Stop()
			b.RestoreDisk(older)
			harness.Check(s.t, os.RemoveAll(older))
		})
	}},

	// Clients still reach an isolated broker, which is the dangerous case.
	{name: "isolate", outlasted: true, inject: func(s *stage, b *harness.Broker, _ int) {
		s.Network.Cut(b.ID, append(s.peers(b), netfault.ZooKeeper)...)
	}},
	{name: "cut-peers", outlasted: true, inject: func(s *stage, b *harness.Broker, _ int) { s.Network.Cut(b.ID, s.peers(b)...) }},
	{name: "cut-link", outlasted: true, inject: func(s *stage, b *harness.Broker, choice int) {
		s.Network.Cut(b.ID, s.peers(b)[choice%len(s.peers(b))])
	}},
	{name: "cut-one-way", inject: func(s *stage, b *harness.Broker, choice int) {
		others := append(s.peers(b), netfault.ZooKeeper)
		if other := others[choice/2%len(others)]; choice%2 == 0 {
			s.Network.CutOneWay(b.ID, other)
		} else {
			s.Network.CutOneWay(other, b.ID)
		}
	}},
	{name: "cut-zookeeper", inject: func(s *stage, b *harness.Broker, _ int) { s.Network.Cut(b.ID, netfault.ZooKeeper) }},
	{name: "drop-replies", inject: func(s *stage, b *harness.Broker, _ int) {
		s.Network.CutOneWay(b.ID, netfault.Clients)
		s.Network.CutOneWay(netfault.ZooKeeper, b.ID)
		s.undo = append(s.undo, func() { s.Network.Reset(b.ID, netfault.Clients, netfault.ZooKeeper) })
	}},
	{name: "delay", inject: func(s *stage, b *harness.Broker, choice int) {
		s.Network.Delay(time.Duration(10+choice%200)*time.Millisecond, b.ID, append(s.peers(b), netfault.ZooKeeper)...)
	}},
	// A live broker that refuses connections looks dead to fast failover.
	{name: "refuse", inject: func(s *stage, b *harness.Broker, _ int) {
		b.Proxy().Refuse()
		s.undo = append(s.undo, func() { harness.Check(s.t, b.Proxy().Listen()) })
	}},
	{name: "expire-session", inject: func(s *stage, b *harness.Broker, _ int) {
		if err := s.Network.ExpireSession(b.ID); err != nil {
			// Its server is down or voting. Silence ends a session too.
			s.t.Logf("        cutting it off instead: %v", err)
			s.Network.Cut(b.ID, netfault.ZooKeeper)
		}
	}},

	{name: "kill-zookeeper-leader", ensemble: true, inject: func(s *stage, _ *harness.Broker, _ int) { s.ZooKeeper.Kill(s.ensembleLeader) }},
	{name: "freeze-zookeeper-leader", ensemble: true, inject: func(s *stage, _ *harness.Broker, _ int) {
		if s.ZooKeeper.Server(s.ensembleLeader) != nil {
			s.ZooKeeper.Signal(s.ensembleLeader, syscall.SIGSTOP)
			s.undo = append(s.undo, func() { s.ZooKeeper.Signal(s.ensembleLeader, syscall.SIGCONT) })
		}
	}},
	{name: "kill-zookeeper-quorum", ensemble: true, inject: func(s *stage, _ *harness.Broker, choice int) {
		s.ZooKeeper.Kill(choice % 3)
		s.ZooKeeper.Kill((choice + 1) % 3)
	}},
	{name: rewindZooKeeper, ensemble: true, losesData: true, inject: func(s *stage, _ *harness.Broker, choice int) {
		if s.last && choice%2 == 0 {
			s.logf("        with every broker killed that no fault has struck")
			for _, b := range s.Running() {
				if !slices.Contains(s.struck, b) {
					b.Kill()
				}
			}
		}
		s.ZooKeeper.Rewind(s.copies[choice/2%len(s.copies)])
	}},
}

// damageSegment flips a bit in the older half of a replica's first segment, cuts it there, or removes it.
func damageSegment(s *stage, dir string, choice int) {
	segments, err := logfile.Files(dir, ".log")
	harness.Check(s.t, err)
	content, err := os.ReadFile(segments[0])
	harness.Check(s.t, err)
	batches := logfile.Split(content)
	if len(batches) < 2 {
		return
	}
	position := -1
	for _, batch := range batches[:1+choice/4%(len(batches)/2)] {
		position += len(batch)
	}
	switch choice % 4 {
	case 0:
		harness.Check(s.t, os.Remove(segments[0]))
	case 1:
		harness.Check(s.t, os.Truncate(segments[0], int64(position)))
	default:
		harness.FlipBit(s.t, segments[0], position)
	}
	s.damaged = true
}
