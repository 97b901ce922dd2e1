package backup

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
)

// maxBrokerSequence bounds the writes that it takes to give a znode its version.
const maxBrokerSequence = 1_000_000

// Nothing below these paths is restored: they hold notifications, requests, or facts about brokers and
// logs that are out of date by then.
var transient = []string{
	znode.ConfigChangesPath, znode.ISRChangesPath, znode.LogDirEventsPath, "/kafka-acl-changes", "/kafka-acl-extended-changes",
	znode.TokenChangesPath, znode.BrokersPath, znode.DeletionsPath, znode.ReassignmentPath, znode.PreferredElectionPath,
	znode.LossesPath, znode.LastISRRoot, znode.IncarnationsPath, znode.RestoredPath, znode.RestoringPath, znode.ControllerPath,
	znode.HistoryPath, znode.RunsPath,
	znode.DroppedRoot, // those replicas may have been given back since
}

// restorePlan is the tree that a restore will write.
type restorePlan struct {
	Summary
	protected      bool
	nodes          map[string][]byte
	brokerSequence int32
	// clock is the present time and age the backup's age, both in rewind.Ticks.
	clock, age      int64
	controllerEpoch int32
}

// newPlan adjusts a backup for brokers that kept running after it was taken.
func newPlan(b *snapshot, inventories []Inventory, now time.Time) (*restorePlan, error) {
	if rewind.Ticks(now) < 0 {
		return nil, fmt.Errorf("this machine's clock says %s, and a restore needs the right time", now.Format(time.RFC3339))
	}
	if b.Taken.After(now.Add(time.Minute)) {
		return nil, fmt.Errorf("the backup was taken at %s, which is ahead of this machine's clock", b.Taken.Format(time.RFC3339))
	}
	if b.BrokerSequence < 0 || b.BrokerSequence > maxBrokerSequence {
		return nil, fmt.Errorf("the backup claims %d generated broker ids", b.BrokerSequence)
	}
	p := &restorePlan{
		Summary: b.Summary(), protected: b.Protected, nodes: map[string][]byte{}, brokerSequence: b.BrokerSequence + rewind.BrokerIDMargin,
		clock: rewind.Ticks(now), age: 1 + max(0, rewind.Ticks(now)-rewind.Ticks(b.Taken)),
	}
	for _, n := range b.Nodes {
		p.keep(n)
	}
	p.noteTokens(b, now)
	disks, err := indexInventories(inventories, p.ClusterID)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(p.advanceController(), p.advanceProducerIDs()); err != nil {
		return nil, err
	}
	if err := p.advanceTopics(disks); err != nil {
		return nil, err
	}
	for _, base := range znode.BasePaths() {
		p.put(base, p.nodes[base])
	}
	// In a backup of Kafka that znode would pass for a sign of klamm's first release, and end the migration.
	if !slices.ContainsFunc(b.Nodes, func(n savedNode) bool { return n.Path == znode.IncarnationsPath }) {
		delete(p.nodes, znode.IncarnationsPath)
	}
	delete(p.nodes, znode.RunsPath) // whose absence marks a backup of that release
	if features, err := znode.DecodeFeatureRecord(p.nodes[znode.FeatureRecordPath]); err == nil {
		features.OtherRegistrations = 0 // the new tree counts from there, so the features stay as they were
		p.put(znode.FeatureRecordPath, znode.EncodeFeatureRecord(features))
	}
	record := rewind.Record{}.Next(p.controllerEpoch, now, "ZooKeeper was restored from a backup of "+b.Taken.UTC().Format(time.RFC3339))
	record.Dismissed = true // the operator knows of this rewind; the controller reopens it if it finds losses
	p.put(znode.RewindPath, znode.EncodeRewind(record))
	p.put(znode.RestoredPath, znode.EncodeRestored(b.Taken, now))
	return p, nil
}

func (p *restorePlan) keep(n savedNode) {
	switch {
	case path.Dir(n.Path) == znode.DeletionsPath:
		p.note("%s was being deleted. The order is dropped, since it could strike a newer topic of that name; delete it again.", path.Base(n.Path))
	case n.Path == znode.ReassignmentPath, n.Path == znode.PreferredElectionPath:
		p.note("The request in %s is dropped.", n.Path)
	case n.Path == znode.ControllerPath, n.Path == znode.RestoringPath, n.Path == znode.HistoryPath, n.Path == znode.RewindPath:
	case !slices.ContainsFunc(transient, func(ancestor string) bool { return below(n.Path, ancestor) }):
		p.nodes[n.Path] = n.data()
	}
}

// noteTokens warns of the delegation tokens that would log in. Only a broker that has kept running knows which were revoked.
func (p *restorePlan) noteTokens(b *snapshot, now time.Time) {
	valid := 0
	for _, n := range b.Nodes {
		if path.Dir(n.Path) != znode.TokensPath {
			continue
		}
		if t, err := znode.DecodeToken(n.data()); err == nil && t.ValidUntil() >= now.UnixMilli() {
			valid++
		}
	}
	if valid > 0 {
		p.note("Delegation tokens that are still valid (%d) come back, even if they were revoked since. Look them over with kafka-delegation-tokens --describe.", valid)
	}
}

func (p *restorePlan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// put sets a znode, and adds the parents that it lacks.
func (p *restorePlan) put(at string, data []byte) {
	for p.nodes[at] = data; path.Dir(at) != "/"; {
		at = path.Dir(at)
		if _, exists := p.nodes[at]; !exists {
			p.nodes[at] = nil
		}
	}
}

func (p *restorePlan) paths() []string { return slices.Sorted(maps.Keys(p.nodes)) }

// nextEpoch returns an epoch above any used so far: the clock in ticks, unless the saved or the
// on-disk epoch requires more.
func (p *restorePlan) nextEpoch(saved, onDisk int32) (int32, error) {
	next := max(p.clock, int64(saved)+p.age, int64(onDisk)+1)
	if next > rewind.MaxEpoch {
		return 0, fmt.Errorf("epoch %d has no room to rise to %d", max(saved, onDisk), next)
	}
	return int32(next), nil
}

func (p *restorePlan) advanceController() (err error) {
	var epoch int32
	if data, exists := p.nodes[znode.ControllerEpochPath]; exists {
		epoch, err = znode.DecodeControllerEpoch(data)
	}
	if err == nil {
		p.controllerEpoch, err = p.nextEpoch(epoch, 0)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", znode.ControllerEpochPath, err)
	}
	p.put(znode.ControllerEpochPath, znode.EncodeControllerEpoch(p.controllerEpoch))
	return nil
}

func (p *restorePlan) advanceProducerIDs() error {
	next, _, err := znode.NextProducerIDBlock(p.nodes[znode.ProducerIDBlockPath], 0, 0)
	skip := p.age * rewind.ProducerIDsPerTick
	if err == nil && next > math.MaxInt64-2*znode.ProducerIDBlockSize-skip {
		err = fmt.Errorf("producer id %d has no room to rise", next)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", znode.ProducerIDBlockPath, err)
	}
	_, block, err := znode.NextProducerIDBlock(nil, 0, max(p.clock*rewind.ProducerIDsPerTick, next+skip)+1)
	p.put(znode.ProducerIDBlockPath, block)
	return err
}
