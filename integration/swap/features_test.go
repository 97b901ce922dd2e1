package swap

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// featureUsers returns what klamm features lists for the group protocol, and for the transaction protocol.
func (o *operator) featureUsers() (groups, producers []string, _ error) {
	output, status := o.Klamm("features", "--json", "--command-config", o.ClientFile(harness.Admin))
	var listing struct {
		Features []struct {
			Users struct{ Names []string } `json:"used_by"`
		}
	}
	if status != 0 || json.Unmarshal([]byte(output), &listing) != nil || len(listing.Features) != 2 {
		return nil, nil, fmt.Errorf("klamm features ends with %d:\n%s", status, output)
	}
	return listing.Features[0].Users.Names, listing.Features[1].Users.Names, nil
}

func (o *operator) awaitFeatureUsers(wantGroups, wantProducers []string) {
	o.t.Helper()
	harness.Eventually(o.t, fmt.Sprintf("%q and %q use the features", wantGroups, wantProducers), func() error {
		groups, producers, err := o.featureUsers()
		if err == nil && (!slices.Equal(groups, wantGroups) || !slices.Equal(producers, wantProducers)) {
			return fmt.Errorf("%q and %q do", groups, producers)
		}
		return err
	})
}

var (
	allGroups    = []string{"copiers", "readers-0", "readers-1", "readers-2"}
	allProducers = []string{"copier-0", "copier-1", "copier-2"}
)

// useFeatures has Java 4's clients take up both. The producers do that by themselves.
func (o *operator) useFeatures(apps *applications, stay int64) {
	o.t.Helper()
	o.WaitFeatures(true)
	apps.switchProtocol("consumer")
	o.awaitFeatureUsers(allGroups, allProducers)
	apps.waitForProgress(stay)
}

// leaveFeatures is the part of the way back that comes before the features are switched off.
func (o *operator) leaveFeatures(apps *applications) {
	o.t.Helper()
	refused := harness.Spawn(o.t, o.command(featuresOff, o.Broker(1)))
	if refused.Exit() == nil {
		o.t.Fatalf("the features went off under their consumers:\n%s", refused.Stdout())
	}
	wantText(o.t, refused.Stderr(), "group.protocol=classic")
	apps.switchProtocol("classic")
	o.awaitFeatureUsers(nil, allProducers)
}

// Nobody switches the features off. The applications abort what they must, and fall back on the classic protocol.
func TestAJavaBrokerJoinsWhileTheFeaturesAreInUse(t *testing.T) {
	t.Parallel()
	const stay = 50
	c := startSecured(t, harness.Options{Brokers: harness.Brokers(width, harness.Klamm)}, swapSettings)
	o, apps, idle := newOperator(t, c), startClients(t, c, harness.Kafka4, "unplanned"), newIdleGroups(t, c)
	o.useFeatures(apps, stay)
	idle.commit()

	// The broker that it replaces coordinates a group and a transactional id, and leads a partition of each topic.
	java := c.Broker(width)
	o.swap(java, harness.Java, false)
	c.WaitFeatures(false)
	wantText(t, o.do(awaitHealth, java), "group.version and transaction.version are off: broker 3 is Java.")
	idle.check()
	apps.waitForProgress(stay)
	o.awaitFeatureUsers(nil, nil)
	held := currentRoles(t, c)
	for _, role := range []string{"leader", "group coordinator", "transaction coordinator"} {
		if !held[tenure{role, harness.Java}] {
			t.Errorf("the Java broker is no %s", role)
		}
	}
	apps.verify()
}
