package harness

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/feature"
)

// Features is what the broker's ApiVersions says is on.
func (b *Broker) Features() (feature.State, error) {
	ctx, cancel := context.WithTimeout(b.t.Context(), 10*time.Second)
	defer cancel()
	response, err := b.Request(ctx, &kmsg.ApiVersionsRequest{ClientSoftwareName: "harness", ClientSoftwareVersion: "1"})
	if err != nil {
		return feature.State{}, fmt.Errorf("ApiVersions from broker %d: %w", b.ID, err)
	}
	versions := response.(*kmsg.ApiVersionsResponse)
	state := feature.State{Epoch: versions.FinalizedFeaturesEpoch, Finalized: feature.Levels{}}
	for _, f := range versions.FinalizedFeatures {
		state.Finalized[f.Name] = f.MaxVersionLevel
	}
	return state, nil
}

// WaitFeatures waits until every running broker has all of Kafka 4's features on, or all off.
func (c *Cluster) WaitFeatures(on bool) {
	c.t.Helper()
	for _, b := range c.Running() {
		Eventually(c.t, fmt.Sprintf("%s has the features on: %t", b, on), func() error {
			b.live()
			state, err := b.Features()
			for _, f := range feature.All {
				if err == nil && state.Finalized.Has(f) != on {
					return fmt.Errorf("it has %v", state.Finalized)
				}
			}
			return err
		})
	}
}
