package doctor

import (
	"context"
	"fmt"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/show"
)

const acknowledge = "klamm damage acknowledge"

// checkRecords leaves out records that a replica is fetching again, since that replica shows as out of sync.
func (e *evidence) checkRecords(context.Context) (found []Finding, _ error) {
	all := e.disks.Damage()
	for _, kind := range damage.Kinds {
		incidents := all.Of(kind)
		if len(incidents) == 0 {
			continue
		}
		first := incidents[0]
		f := Finding{Kind: "records-" + string(kind), since: longAgo, Cause: fmt.Sprintf("On broker %d, %s.", first.Broker, first.Detail)}
		f.Problem = fmt.Sprintf("records %s in %s: %s", kind.Phrase(), show.Count(all.Counts[kind], "place"), places(incidents))
		switch kind {
		case damage.Lost:
			f.Cure = "Produce them again if their source has them, and check the offsets of the groups that read there. Then: " + acknowledge
		case damage.NoCopy:
			f.Cure = fmt.Sprintf("Put the file back from a backup while its broker is stopped. Or give the records up, so that consumers and replicas go on: klamm damage skip %s %d", first.Topic, first.Partition)
		case damage.SetAside:
			f.Cure = "Read them with 'klamm dump', produce again what is needed, and remove the folder. Then: " + acknowledge
		case damage.Damaged:
			f.since, f.Cure = first.At, "Start the brokers that hold the other replicas, and make room for one segment. The repair then goes on by itself."
		case damage.Repaired:
			e.advice = append(e.advice, f.Problem+". Check those disks, and then run '"+acknowledge+"'")
			continue
		case damage.Missing:
			continue
		}
		found = append(found, f)
	}
	return found, nil
}

func places(incidents []cluster.Incident) string {
	names := make([]string, len(incidents))
	for n, i := range incidents {
		names[n] = i.String()
	}
	return show.Some(names)
}
