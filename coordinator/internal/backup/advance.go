package backup

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// Counters leap by a margin that grows with the backup's age, faster than any
// cluster counts. A fixed margin would hand out the same epochs again if one
// file were restored twice.
const (
	epochMargin     = 10_000
	epochsPerSecond = 10
	// producerIDsPerEpoch makes that margin a billion ids, and a million a second.
	producerIDsPerEpoch = 100_000
	// maxEpoch leaves the cluster room to go on counting.
	maxEpoch = math.MaxInt32 - 100_000_000

	brokerIDMargin = 1000
	// maxBrokerSequence bounds the writes that it takes to give a znode its version.
	maxBrokerSequence = 1_000_000
)

// Nothing below these survives a restore: they are notices and requests, or
// statements about brokers and logs that time has overtaken.
var transient = []string{
	znode.ConfigChangesPath, znode.ISRChangesPath, znode.LogDirEventsPath, "/kafka-acl-changes", "/kafka-acl-extended-changes",
	"/delegation_token/token_changes", znode.BrokersPath, znode.DeletionsPath, znode.ReassignmentPath, znode.PreferredElectionPath,
	znode.LossesPath, znode.WitnessesPath, znode.IncarnationsPath, znode.RestoredPath, znode.RestoringPath, znode.ControllerPath,
}

// Plan is the tree that a restore will write.
type Plan struct {
	Summary
	protected      bool
	nodes          map[string][]byte
	brokerSequence int32
	// leap is what every epoch rises by.
	leap            int64
	controllerEpoch int32
}

// Advance makes a backup fit for brokers that have lived on until now.
func Advance(b *Backup, inventories []Inventory, now time.Time) (*Plan, error) {
	if b.Taken.After(now.Add(time.Minute)) {
		return nil, fmt.Errorf("the backup was taken at %s, which is ahead of this machine's clock", b.Taken.Format(time.RFC3339))
	}
	if b.BrokerSequence < 0 || b.BrokerSequence > maxBrokerSequence {
		return nil, fmt.Errorf("the backup claims %d generated broker ids", b.BrokerSequence)
	}
	p := &Plan{
		Summary: b.Summary(), protected: b.Protected, nodes: map[string][]byte{}, brokerSequence: b.BrokerSequence + brokerIDMargin,
		leap: epochMargin + int64(max(0, now.Sub(b.Taken).Seconds())*epochsPerSecond),
	}
	for _, n := range b.Nodes {
		p.keep(n)
	}
	disks, err := gather(inventories, p.ClusterID)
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
	p.put(znode.RestoredPath, znode.EncodeRestored(b.Taken, now))
	return p, nil
}

func (p *Plan) keep(n Node) {
	switch {
	case path.Dir(n.Path) == znode.DeletionsPath:
		p.note("%s was being deleted. The order is dropped, since it could strike a newer topic of that name; delete it again.", path.Base(n.Path))
	case n.Path == znode.ReassignmentPath, n.Path == znode.PreferredElectionPath:
		p.note("The request in %s is dropped.", n.Path)
	case n.Path == znode.ControllerPath, n.Path == znode.RestoringPath:
	case !slices.ContainsFunc(transient, func(ancestor string) bool { return below(n.Path, ancestor) }):
		p.nodes[n.Path] = n.data()
	}
}

func (p *Plan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// put sets a znode, and adds the parents that it lacks.
func (p *Plan) put(at string, data []byte) {
	for p.nodes[at] = data; path.Dir(at) != "/"; {
		at = path.Dir(at)
		if _, exists := p.nodes[at]; !exists {
			p.nodes[at] = nil
		}
	}
}

func (p *Plan) paths() []string { return slices.Sorted(maps.Keys(p.nodes)) }

func (p *Plan) advanced(epoch int32) (int32, error) {
	next := int64(max(epoch, 0)) + p.leap
	if next > maxEpoch {
		return 0, fmt.Errorf("epoch %d has no room to rise by %d, the margin for a backup of this age", epoch, p.leap)
	}
	return int32(next), nil
}

func (p *Plan) advanceController() (err error) {
	var epoch int32
	if data, exists := p.nodes[znode.ControllerEpochPath]; exists {
		epoch, err = znode.DecodeControllerEpoch(data)
	}
	if err == nil {
		p.controllerEpoch, err = p.advanced(epoch)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", znode.ControllerEpochPath, err)
	}
	p.put(znode.ControllerEpochPath, znode.EncodeControllerEpoch(p.controllerEpoch))
	return nil
}

func (p *Plan) advanceProducerIDs() error {
	next, _, err := znode.NextProducerIDBlock(p.nodes[znode.ProducerIDBlockPath], 0)
	var block []byte
	if err == nil { // a sum that overflows is negative, and refused
		skipped, _ := json.Marshal(map[string]string{"block_end": fmt.Sprint(next + p.leap*producerIDsPerEpoch)})
		_, block, err = znode.NextProducerIDBlock(skipped, 0)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", znode.ProducerIDBlockPath, err)
	}
	p.put(znode.ProducerIDBlockPath, block)
	return nil
}
