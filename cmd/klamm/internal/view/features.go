package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/coordinator/tagged"
)

// Features is the state of the cluster's features, with what uses each.
type Features struct {
	Epoch int64 `json:"epoch"`
	// Features is empty if no running broker has any.
	Features []FeatureUse `json:"features"`
	// Problems are the ways in which the rest may be incomplete or out of date.
	Problems []string `json:"problems"`

	brokers []int32 // those that have features
}

// FeatureUse is a feature and its users.
type FeatureUse struct {
	cluster.Feature
	Users cluster.FeatureUsers `json:"used_by"`
}

// featureWords say what uses each feature, and how to end that once it is off.
var featureWords = map[string]struct{ user, cure string }{
	feature.Group.Name: {"group", "Restart their consumers with group.protocol=classic."},
	feature.Transaction.Name: {"transactional id", "A busy Java producer stops using it by itself. Restart any other that still runs, " +
		"or it fails at the first Java broker. The id of a producer that has stopped for good is listed until it expires."},
}

// ReadFeatures asks every running broker. It waits up to patience for those that disagree or are loading.
func ReadFeatures(ctx context.Context, client *kgo.Client, patience time.Duration) (Features, error) {
	return awaitFeatures(ctx, client, patience, 0, func(Features) bool { return true })
}

// awaitFeatures reads until every broker has heard of an epoch and the result is done, or patience ends.
func awaitFeatures(ctx context.Context, client *kgo.Client, patience time.Duration, epoch int64, done func(Features) bool) (f Features, err error) {
	_ = cluster.Await(ctx, patience, func() error { // the result says what is still missing
		if f, err = readFeatures(ctx, client, epoch); err == nil && (len(f.Problems) > 0 || !done(f)) {
			return errors.New("not yet")
		}
		return nil
	})
	return f, cmp.Or(err, ctx.Err())
}

func readFeatures(ctx context.Context, client *kgo.Client, epoch int64) (Features, error) {
	snapshot, err := cluster.Read(ctx, client)
	if err != nil {
		return Features{}, err
	}
	reports, failures := cluster.ReadFeatures(ctx, client, snapshot.BrokerIDs())
	f := Features{Epoch: reports.Newest().Epoch, Features: []FeatureUse{}, Problems: []string{}, brokers: reports.Brokers()}
	for _, id := range slices.Sorted(maps.Keys(failures)) {
		if errors.Is(failures[id], kerr.ClusterAuthorizationFailed) {
			return f, failures[id]
		}
		f.Problems = append(f.Problems, fmt.Sprintf("broker %d does not answer: %v", id, failures[id]))
	}
	if len(snapshot.Brokers) == 0 {
		f.Problems = append(f.Problems, "the broker that was asked knows of no running broker")
	}
	for _, id := range reports.Before(max(epoch, f.Epoch)) {
		f.Problems = append(f.Problems, fmt.Sprintf("broker %d has not yet heard of the last change", id))
	}
	for _, id := range f.brokers {
		if problem := reports[id].Problem; problem != "" {
			f.Problems = append(f.Problems, fmt.Sprintf("broker %d cannot record the features: %s", id, problem))
		}
	}
	for _, p := range snapshot.Partitions() {
		if (p.Topic == cluster.OffsetsTopic || p.Topic == cluster.TransactionsTopic) && p.Leader < 0 && len(reports) > 0 {
			f.Problems = append(f.Problems, fmt.Sprintf("%s has no leader, so some users are unknown", p.ID))
			break
		}
	}
	for _, state := range reports.Features() {
		which, _ := feature.Named(state.Name)
		users, err := cluster.ReadFeatureUsers(ctx, client, f.brokers, which)
		if err != nil {
			f.Problems = append(f.Problems, err.Error())
		}
		f.Features = append(f.Features, FeatureUse{state, users})
	}
	return f, nil
}

// FeatureSwitch is an order for features, by name.
type FeatureSwitch struct {
	Names []string
	// Off switches them off. Otherwise they come on as soon as every broker has them.
	Off bool
	// Force switches the group protocol off although consumers use it.
	Force bool
	// DryRun stops after the checks.
	DryRun bool
}

// SwitchFeatures returns when every running broker has heard of the switch and nothing uses what is
// off, or when patience ends.
func SwitchFeatures(ctx context.Context, client *kgo.Client, patience time.Duration, order FeatureSwitch) (Features, error) {
	before, err := ReadFeatures(ctx, client, min(patience, 3*time.Second))
	if err != nil {
		return before, err
	}
	if len(before.brokers) == 0 {
		return before, cmp.Or(before.Err(), errors.New("nothing was changed, because no running broker is a klamm that has features"))
	}
	if err := order.checkHarmless(before); err != nil {
		return before, fmt.Errorf("nothing was changed, because %w; --force goes ahead all the same", err)
	}
	if order.DryRun {
		return before, nil
	}
	epoch, err := order.send(ctx, client, before.brokers, patience)
	if err != nil {
		return before, err
	}
	return awaitFeatures(ctx, client, patience, epoch, func(f Features) bool { return !order.Off || !f.UsedWhileOff() })
}

// checkHarmless guards the consumers of the new protocol, which cannot go on without it.
func (s FeatureSwitch) checkHarmless(before Features) error {
	for _, f := range before.Features {
		switch {
		case !s.Off || s.Force || !f.On || f.Name != feature.Group.Name || !slices.Contains(s.Names, f.Name):
		case f.Users.Count() > 0:
			return fmt.Errorf("the consumers of %s would fail without %s: restart them with group.protocol=classic first", show.Text(f.describeUsers()), f.Name)
		case len(before.Problems) > 0:
			return fmt.Errorf("consumers may be using %s: %w", f.Name, before.Err())
		}
	}
	return nil
}

// send tries each broker in turn, since one may be cut off from ZooKeeper. It returns the new epoch.
func (s FeatureSwitch) send(ctx context.Context, client *kgo.Client, brokers []int32, patience time.Duration) (_ int64, err error) {
	const safeDowngrade = 2 // which also allows an upgrade
	request := &kmsg.UpdateFeaturesRequest{TimeoutMillis: int32(min(patience/3, time.Minute).Milliseconds())}
	tagged.FeatureSwitch.Set(&request.UnknownTags)
	for _, name := range s.Names {
		update := kmsg.UpdateFeaturesRequestFeatureUpdate{Feature: name, UpgradeType: safeDowngrade}
		if f, _ := feature.Named(name); !s.Off {
			update.MaxVersionLevel = f.Level
		}
		request.FeatureUpdates = append(request.FeatureUpdates, update)
	}
	for _, id := range brokers[:min(len(brokers), 3)] {
		var response *kmsg.UpdateFeaturesResponse
		if response, err = request.RequestWith(ctx, client.Broker(int(id))); err != nil {
			continue
		}
		err = cluster.WithMessage(kerr.ErrorForCode(response.ErrorCode), cluster.Text(response.ErrorMessage))
		for _, result := range response.Results {
			err = cmp.Or(err, cluster.WithMessage(kerr.ErrorForCode(result.ErrorCode), cluster.Text(result.ErrorMessage)))
		}
		if response.ErrorCode != kerr.RequestTimedOut.Code {
			epoch, _ := tagged.FeatureSwitch.Int64(&response.UnknownTags)
			return epoch, err
		}
	}
	return 0, fmt.Errorf("the switch may or may not have been recorded: %w", err)
}

// UsedWhileOff reports whether a feature is off and still has users.
func (f Features) UsedWhileOff() bool {
	return slices.ContainsFunc(f.Features, func(use FeatureUse) bool { return !use.On && use.Users.Count() > 0 })
}

// Err is not nil if there are Problems.
func (f Features) Err() error {
	if len(f.Problems) == 0 {
		return nil
	}
	return errors.New(show.Text(show.Some(f.Problems)))
}

func (f FeatureUse) describeUsers() string {
	text := show.Count(f.Users.Count(), featureWords[f.Name].user)
	var details []string
	if len(f.Users.Names) > 0 {
		details = append(details, show.Some(f.Users.Names))
	}
	if f.Users.Hidden > 0 {
		details = append(details, fmt.Sprint(f.Users.Hidden, " hidden by ACLs"))
	}
	if len(details) > 0 {
		text += " (" + strings.Join(details, "; ") + ")"
	}
	return text
}

// Print writes a row for each feature, and then why any is off.
func (f Features) Print(out io.Writer) {
	if len(f.Features) == 0 {
		if len(f.Problems) == 0 {
			fmt.Fprintln(out, "Every feature is off: no running broker is a klamm that has them.")
		}
		return
	}
	table := show.NewTable("FEATURE", "STATE", "LEVEL", "USED BY")
	var states []cluster.Feature
	for _, use := range f.Features {
		state, users := "off", use.describeUsers()
		if use.On {
			state = "on"
		}
		if len(f.Problems) > 0 {
			users = "at least " + users
		}
		table.Row(use.Name, state, use.Level, users)
		states = append(states, use.Feature)
	}
	table.Write(out)
	for _, sentence := range cluster.DescribeOff(states) {
		fmt.Fprintf(out, "\n%s.\n", show.Text(sentence))
	}
	for _, use := range f.Features {
		if !use.On && use.Users.Count() > 0 {
			fmt.Fprintf(out, "\n%s is still in use. %s\n", use.Name, featureWords[use.Name].cure)
		}
	}
}
