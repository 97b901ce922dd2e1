package move

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
)

// A throttle is a rate on each broker, and on each topic the replicas that it applies to.
const (
	leaderRate       = "leader.replication.throttled.rate"
	followerRate     = "follower.replication.throttled.rate"
	leaderReplicas   = "leader.replication.throttled.replicas"
	followerReplicas = "follower.replication.throttled.replicas"
	// dirRate limits the moves between a broker's log dirs.
	dirRate = "replica.alter.log.dirs.io.max.bytes.per.second"
)

type setting struct {
	kind      kmsg.ConfigResourceType
	name, key string
}

// throttle holds the dynamic configs of a replication throttle. A topic's "*" and a cluster-wide
// default rate are an operator's permanent settings, and are never changed.
type throttle map[setting]string

func (t throttle) exists() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(t)), func(value string) bool { return value != "*" })
}

func readThrottle(ctx context.Context, client *kgo.Client, snapshot cluster.Snapshot) (throttle, error) {
	var topics []string
	for _, t := range snapshot.Topics {
		topics = append(topics, t.Name)
	}
	admin, found := kadm.NewClient(client), throttle{}
	ofTopics, err := admin.DescribeTopicConfigs(ctx, topics...)
	if err != nil {
		return nil, fmt.Errorf("reading the topics' throttles: %w", err)
	}
	ofBrokers, err := admin.DescribeBrokerConfigs(ctx, snapshot.BrokerIDs()...)
	if err != nil {
		return nil, fmt.Errorf("reading the brokers' throttles: %w", err)
	}
	for _, resource := range append(ofTopics, ofBrokers...) {
		for _, c := range resource.Configs {
			switch {
			case (c.Key == leaderRate || c.Key == followerRate || c.Key == dirRate) && c.Source == kmsg.ConfigSourceDynamicBrokerConfig:
				found[setting{kmsg.ConfigResourceTypeBroker, resource.Name, c.Key}] = c.MaybeValue()
			case (c.Key == leaderReplicas || c.Key == followerReplicas) && c.MaybeValue() != "":
				found[setting{kmsg.ConfigResourceTypeTopic, resource.Name, c.Key}] = c.MaybeValue()
			}
		}
	}
	return found, nil
}

// throttle returns the configs that throttle the plan's copies. Every old replica is throttled as a
// leader, since any of them may become one.
func (p *Plan) throttle() throttle {
	t := throttle{}
	if p.Throttle == 0 {
		return t
	}
	for _, step := range p.DirMoves {
		t[setting{kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(step.Broker)), dirRate}] = strconv.FormatInt(int64(p.Throttle), 10)
	}
	lists := map[setting][]string{}
	for _, step := range p.Moves {
		added := cluster.Without(step.To, step.From)
		if len(added) == 0 {
			continue
		}
		for key, brokers := range map[string][]int32{leaderReplicas: step.From, followerReplicas: added} {
			list := setting{kmsg.ConfigResourceTypeTopic, step.Topic, key}
			for _, id := range brokers {
				lists[list] = append(lists[list], fmt.Sprintf("%d:%d", step.Index, id))
			}
		}
	}
	for list, replicas := range lists {
		t[list] = strings.Join(replicas, ",")
	}
	for _, id := range p.basis.BrokerIDs() {
		for _, key := range []string{leaderRate, followerRate} {
			if len(lists) > 0 {
				t[setting{kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(id)), key}] = strconv.FormatInt(int64(p.Throttle), 10)
			}
		}
	}
	return t
}

// setThrottle replaces the cluster's throttle, and returns once the brokers show the new one.
func (r Runner) setThrottle(ctx context.Context, wanted throttle) error {
	return cluster.Await(ctx, r.Timeout, func() error {
		snapshot, err := cluster.Read(ctx, r.Client)
		if err != nil {
			return err
		}
		current, err := readThrottle(ctx, r.Client, snapshot)
		if err != nil {
			return err
		}
		request := changeThrottle(current, wanted)
		if len(request.Resources) == 0 {
			return nil
		}
		response, err := request.RequestWith(ctx, r.Client)
		if err != nil {
			return fmt.Errorf("changing the throttle: %w", err)
		}
		for _, resource := range response.Resources {
			if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
				return fmt.Errorf("changing the throttle of %s: %w", resource.ResourceName, cluster.WithMessage(err, cluster.Text(resource.ErrorMessage)))
			}
		}
		return fmt.Errorf("the throttle of %s was changed, but the change does not show", request.Resources[0].ResourceName)
	})
}

func changeThrottle(current, wanted throttle) *kmsg.IncrementalAlterConfigsRequest {
	changes := map[setting][]kmsg.IncrementalAlterConfigsRequestResourceConfig{}
	all := maps.Clone(current)
	maps.Copy(all, wanted)
	for s := range all {
		value, set := wanted[s]
		change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: s.key, Op: kmsg.IncrementalAlterConfigOpDelete}
		if set {
			change.Op, change.Value = kmsg.IncrementalAlterConfigOpSet, &value
		}
		old, exists := current[s]
		if old != "*" && (set != exists || old != value) {
			resource := setting{s.kind, s.name, ""}
			changes[resource] = append(changes[resource], change)
		}
	}
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	for resource, configs := range changes {
		request.Resources = append(request.Resources, kmsg.IncrementalAlterConfigsRequestResource{ResourceType: resource.kind, ResourceName: resource.name, Configs: configs})
	}
	return request
}
