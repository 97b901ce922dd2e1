package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/coordinator/consumers"
	"github.com/klamm/klamm/coordinator/ensemble"
	"github.com/klamm/klamm/coordinator/rewind"
)

func (e *evidence) checkZooKeeper(ctx context.Context) (found []Finding, _ error) {
	for _, path := range slices.Sorted(maps.Keys(e.Malformed)) {
		found = append(found, Finding{
			Kind: "malformed-znode", subject: path, since: longAgo,
			Problem: path + " cannot be read",
			Cause:   fmt.Sprintf("Its data is not in Kafka's format (%v). It was probably edited by hand.", e.Malformed[path]),
			Cure:    "See it with 'klamm zk --raw " + show.Word(path) + "', and set it back from a backup.",
		})
	}
	if e.Controller < 0 {
		f := Finding{
			Kind: "no-controller", Problem: "no broker is controller, so no leader is elected and no topic changed",
			Cause: "Brokers are registered, but none has won the election.", Cure: "Their logs say why. Check that they may write /controller and /controller_epoch.",
		}
		if len(e.Brokers) == 0 {
			f.Cause, f.Cure = "No broker is registered in ZooKeeper.", "Start the brokers."
		}
		found = append(found, f)
	}
	if e.topologyErr != nil {
		return found, e.topologyErr
	}
	record, err := e.ZooKeeper.LastRewind(ctx)
	if err != nil {
		return found, err
	}
	e.lastRewind = record
	if record.NeedsAttention() {
		found = append(found, Finding{
			Kind: "zookeeper-rewound", since: longAgo, Cause: record.Describe(), Cure: rewind.Advice + ".",
			Problem: "ZooKeeper went back in time, as after a restored data folder or a forgotten commit",
		})
	}
	oversized, err := consumers.FindOversized(ctx, e.ZooKeeper)
	for _, s := range oversized {
		found = append(found, Finding{
			Kind: "oversized-session", subject: fmt.Sprint(s.Broker), since: longAgo,
			Problem: fmt.Sprintf("ZooKeeper may lose its quorum, and fail to restart, when broker %d stops", s.Broker),
			Cause:   fmt.Sprintf("That broker runs klamm's first release, and keeps %d ids and owners in one session (ZOOKEEPER-4306).", s.Znodes),
			Cure:    "Upgrade it, and run 'klamm zk trim' just before you stop it.",
		})
	}
	return found, err
}

// checkServers looks at the ensemble itself.
func (e *evidence) checkServers(ctx context.Context) (found []Finding, _ error) {
	if e.topologyErr != nil {
		return nil, nil // checkZooKeeper has said so
	}
	faults, toCheck := ensemble.Assess(e.ZooKeeper.Servers(ctx))
	for _, f := range faults {
		found = append(found, Finding{Kind: f.Kind, subject: f.Server, since: longAgo, Problem: f.Problem, Cause: f.Cause, Cure: f.Cure})
	}
	nearlyFull, err := e.ZooKeeper.NearlyFullLists(ctx)
	e.advice = slices.Concat(e.advice, toCheck, nearlyFull)
	return found, err
}
