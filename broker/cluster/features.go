package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/coordinator/tagged"
)

// FeatureReports are by broker. Java brokers, and klamm's first release, give none.
type FeatureReports map[int32]feature.Report

// ReadFeatures asks those brokers for their reports. It returns the error of each one that failed.
func ReadFeatures(ctx context.Context, client *kgo.Client, brokers []int32) (FeatureReports, map[int32]error) {
	disks, failures := AskEach(client, brokers, func(_ int32, broker kmsg.Requestor) (Disk, error) {
		request := &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}}
		tagged.FeatureReport.Set(&request.UnknownTags)
		response, err := request.RequestWith(ctx, broker)
		if err != nil {
			return Disk{}, err
		}
		return Disk{Features: tagged.JSON[feature.Report](tagged.FeatureReport, &response.UnknownTags)}, kerr.ErrorForCode(response.ErrorCode)
	})
	return Disks(disks).FeatureReports(), failures
}

// FeatureReports returns those of the brokers that sent one.
func (d Disks) FeatureReports() FeatureReports {
	reports := FeatureReports{}
	for broker, disk := range d {
		if disk.Features != nil {
			reports[broker] = *disk.Features
		}
	}
	return reports
}

// Brokers lists those that gave a report.
func (r FeatureReports) Brokers() []int32 { return slices.Sorted(maps.Keys(r)) }

// Newest is the report with the highest epoch, which is the one that clients believe.
func (r FeatureReports) Newest() (newest feature.Report) {
	for _, id := range slices.Backward(r.Brokers()) {
		if r[id].Epoch >= newest.Epoch {
			newest = r[id]
		}
	}
	return newest
}

// Before lists the brokers that have not yet heard of an epoch.
func (r FeatureReports) Before(epoch int64) []int32 {
	return slices.DeleteFunc(r.Brokers(), func(id int32) bool { return r[id].Epoch >= epoch })
}

// Feature is the state of one feature.
type Feature struct {
	Name  string `json:"name"`
	On    bool   `json:"on"`
	Level int16  `json:"level"`
	// Reason is Obstacles in words.
	Reason    string            `json:"reason,omitempty"`
	Obstacles feature.Obstacles `json:"obstacles"`
}

// Features goes by the newest report. It is empty if there is none.
func (r FeatureReports) Features() []Feature {
	features, newest := []Feature{}, r.Newest()
	if len(r) == 0 {
		return features
	}
	for _, f := range feature.All {
		state := Feature{Name: f.Name, On: newest.Finalized.Has(f), Level: newest.Finalized[f.Name], Obstacles: newest.Obstacles[f.Name]}
		if state.Reason = state.Obstacles.String(); !state.On && state.Reason == "" {
			state.Reason = "the brokers have not yet recorded that it may come on"
		}
		features = append(features, state)
	}
	return features
}

// DescribeOff says which features are off, in one sentence for each reason.
func DescribeOff(features []Feature) (sentences []string) {
	names := map[string][]string{}
	for _, f := range features {
		if !f.On {
			names[f.Reason] = append(names[f.Reason], f.Name)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(names)) {
		verb := "is"
		if len(names[reason]) > 1 {
			verb = "are"
		}
		sentences = append(sentences, fmt.Sprintf("%s %s off: %s", strings.Join(names[reason], " and "), verb, reason))
	}
	return sentences
}

// FeatureUsers are the groups or transactional ids that use a feature.
type FeatureUsers struct {
	Names []string `json:"names"`
	// Hidden counts those that ACLs keep out of Names.
	Hidden int `json:"hidden"`
}

// Count includes the hidden.
func (u FeatureUsers) Count() int { return len(u.Names) + u.Hidden }

// ReadFeatureUsers asks brokers that gave a report. With an error it still returns those it found.
func ReadFeatureUsers(ctx context.Context, client *kgo.Client, brokers []int32, f feature.Feature) (FeatureUsers, error) {
	list := map[feature.Feature]func(context.Context, kmsg.Requestor) (FeatureUsers, error){
		feature.Group: listConsumerProtocolGroups, feature.Transaction: listVersion2Producers,
	}[f]
	listed, failures := AskEach(client, brokers, func(_ int32, broker kmsg.Requestor) (FeatureUsers, error) { return list(ctx, broker) })
	all := FeatureUsers{Names: []string{}}
	var err error
	for _, id := range brokers {
		if failures[id] != nil {
			err = fmt.Errorf("broker %d does not say what uses %s: %w", id, f.Name, failures[id])
		}
		all.Names, all.Hidden = append(all.Names, listed[id].Names...), all.Hidden+listed[id].Hidden
	}
	slices.Sort(all.Names)
	all.Names = slices.Compact(all.Names)
	return all, err
}

// listConsumerProtocolGroups leaves out the empty ones, which have only offsets to keep.
func listConsumerProtocolGroups(ctx context.Context, broker kmsg.Requestor) (users FeatureUsers, _ error) {
	response, err := (&kmsg.ListGroupsRequest{TypesFilter: []string{"consumer"}}).RequestWith(ctx, broker)
	if err != nil {
		return users, err
	}
	for _, g := range response.Groups {
		if g.GroupState != "Empty" && g.GroupState != "Dead" {
			users.Names = append(users.Names, g.Group)
		}
	}
	return users, kerr.ErrorForCode(response.ErrorCode)
}

func listVersion2Producers(ctx context.Context, broker kmsg.Requestor) (users FeatureUsers, _ error) {
	request := kmsg.NewPtrListTransactionsRequest()
	tagged.FeatureUsers.Set(&request.UnknownTags)
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return users, err
	}
	for _, t := range response.TransactionStates {
		users.Names = append(users.Names, t.TransactionalID)
	}
	hidden, _ := tagged.FeatureUsers.Int64(&response.UnknownTags)
	users.Hidden = int(hidden)
	return users, kerr.ErrorForCode(response.ErrorCode)
}
