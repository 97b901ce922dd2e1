package doctor

import (
	"context"
	"fmt"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/coordinator/feature"
)

// checkFeatures finds brokers that are wrong about the features. That one is off is no fault, and gets a note.
func (e *evidence) checkFeatures(ctx context.Context) (found []Finding, _ error) {
	reports := e.disks.FeatureReports()
	for _, id := range reports.Brokers() {
		if problem := reports[id].Problem; problem != "" {
			found = append(found, Finding{
				Kind: "features-not-recorded", subject: fmt.Sprint(id), since: longAgo,
				Problem: fmt.Sprintf("broker %d cannot record which features are on, so none can come on, and clients may not hear that one has gone off", id),
				Cause:   fmt.Sprintf("ZooKeeper refuses it (%s).", problem),
				Cure:    "Let the brokers read and write /klamm/features.",
			})
		}
	}
	for _, id := range reports.Before(reports.Newest().Epoch) {
		if reports[id].Problem == "" {
			found = append(found, Finding{
				Kind: "stale-features", subject: fmt.Sprint(id),
				Problem: fmt.Sprintf("broker %d has not heard of the last change of the features", id),
				Cause:   "It does not follow /klamm/features, most likely because it cannot reach ZooKeeper.",
				Cure:    "Its log says why. Restore its link to ZooKeeper, or restart it.",
			})
		}
	}
	features := reports.Features()
	e.advice = append(e.advice, cluster.DescribeOff(features)...)
	for _, state := range features {
		if state.On {
			continue
		}
		f, _ := feature.Named(state.Name)
		users, err := cluster.ReadFeatureUsers(ctx, e.Client, reports.Brokers(), f)
		if err != nil {
			return found, err
		}
		if users.Count() > 0 { // no finding, because they may have stopped
			e.advice = append(e.advice, fmt.Sprintf("%s is off, and %s may still be using it. 'klamm features' names them, with the cure", f.Name, show.Count(users.Count(), "application")))
		}
	}
	return found, nil
}
