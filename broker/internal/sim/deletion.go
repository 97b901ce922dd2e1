package sim

import (
	"fmt"
	"time"

	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/coordinatortest"
	"github.com/klamm/klamm/log"
)

// scratchTopic is created and deleted over and over beside the topic that the producers write to.
// Each time it has a new id, and each of its records names the id that it was written under.
const scratchTopic = "scratch"

var scratchPartition = log.TopicPartition{Topic: scratchTopic}

// deleteOrCreate deletes the scratch topic and creates it again as soon as it has gone, or creates it the first time.
func (w *world) deleteOrCreate(*machine) bool {
	if w.hasScratchTopic() {
		w.zooKeeper.DeleteTopic(scratchTopic)
	}
	w.recreate()
	return true
}

func (w *world) hasScratchTopic() bool {
	_, partitions := w.znodes().Topic(scratchTopic)
	return partitions != nil
}

func (w *world) recreate() {
	switch {
	case w.now >= faultyPeriod:
	case w.hasScratchTopic():
		w.after(w.between(0, 200*time.Millisecond), w.recreate)
	default:
		w.scratchTopics++
		w.zooKeeper.CreateTopic(scratchTopic, [16]byte{2, w.scratchTopics}, []coordinatortest.Assignment{{Replicas: w.drawReplicas()}})
	}
}

// useScratchTopic checks this broker's replica, and writes to it if it leads.
func (p *process) useScratchTopic() {
	r, _ := p.replicas.Get(scratchPartition)
	if r == nil {
		return
	}
	r.MaybeShrinkISR()
	id := r.Log().TopicID()
	// An error means that the disk is stalled.
	_ = r.Log().Scan(0, func(record log.Record) error {
		if written := decode(record).sequence; written != int32(id[1]) {
			p.w.violate(DeletedIsGone, "broker %d has a record of topic %d in topic %d", p.id, written, id[1])
		}
		return nil
	})
	if current, _ := p.w.znodes().Topic(scratchTopic); r.Leading() && current == id {
		// It may have stopped leading, or its disk may be stalled.
		_, _ = r.Append(partition.AppendRequest{Records: encode(value{-1, int32(id[1])}, p.w.clock()), Version: 11, LeaderSinceEpoch: partition.NoEpoch})
	}
}

// undeleted deletes the scratch topic for good, and says what is left of it.
func (w *world) undeleted() string {
	if w.hasScratchTopic() {
		w.zooKeeper.DeleteTopic(scratchTopic)
		return "the scratch topic is not deleted"
	}
	for _, m := range w.machines {
		// An old copy of a disk or of ZooKeeper rightly leaves logs behind that no deletion knew of.
		if m.process != nil && m.process.logs.Get(scratchPartition) != nil && w.report["rewinds"]+w.report["older copies put back"] == 0 {
			return fmt.Sprintf("broker %d keeps a log of the deleted topic", m.id)
		}
	}
	return ""
}
