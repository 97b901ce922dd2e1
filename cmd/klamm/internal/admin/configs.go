package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
)

// Values are new values by key. Nil removes a key.
type Values map[string]*string

// ParseValues reads assignments of the form key=value, and keys to remove.
func ParseValues(set, unset []string) (Values, error) {
	values := Values{}
	for i, text := range slices.Concat(set, unset) {
		key, value, assigns := strings.Cut(text, "=")
		key = strings.TrimSpace(key)
		switch _, twice := values[key]; {
		case key == "":
			return nil, errors.New("a setting's name is empty")
		case twice:
			return nil, fmt.Errorf("%q is given twice", key)
		case i < len(set) && !assigns:
			return nil, fmt.Errorf("%q is not key=value", key)
		case i < len(set):
			values[key] = new(strings.TrimSpace(value))
		case assigns:
			return nil, fmt.Errorf("to remove %q, give only its name", key)
		default:
			values[key] = nil
		}
	}
	return values, nil
}

// resource is something that has configs.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
	// title names it for people, and own is the source of the values that are set on it.
	title string
	own   kmsg.ConfigSource
}

func topicResource(name string) resource {
	return resource{kmsg.ConfigResourceTypeTopic, name, "topic " + name, kmsg.ConfigSourceDynamicTopicConfig}
}

func brokerResource(id int32) resource {
	return resource{kmsg.ConfigResourceTypeBroker, fmt.Sprint(id), fmt.Sprint("broker ", id), kmsg.ConfigSourceDynamicBrokerConfig}
}

var allBrokers = resource{kmsg.ConfigResourceTypeBroker, "", "all brokers", kmsg.ConfigSourceDynamicDefaultBrokerConfig}

type config = kmsg.DescribeConfigsResponseResourceConfig

func describe(ctx context.Context, from kmsg.Requestor, r resource) (map[string]config, error) {
	request := &kmsg.DescribeConfigsRequest{IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: r.kind, ResourceName: r.name}}}
	response, err := request.RequestWith(ctx, from)
	if err != nil {
		return nil, err
	}
	configs := map[string]config{}
	for _, described := range response.Resources {
		if err := refusal(described.ErrorCode, described.ErrorMessage); err != nil {
			return nil, err
		}
		for _, c := range described.Configs {
			configs[c.Name] = c
		}
	}
	return configs, nil
}

// planConfigs adds to edits what it takes to give a resource those values (KIP-339).
func (a Admin) planConfigs(ctx context.Context, edits *Edits, r resource, values Values) error {
	current, err := describe(ctx, a.Client, r)
	if err != nil {
		return fmt.Errorf("%s: %w", r.title, err)
	}
	changes := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		old, known := current[key]
		change, now := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: values[key]}, values[key]
		switch {
		case now == nil && !known && r.kind == kmsg.ConfigResourceTypeTopic:
			return fmt.Errorf("a topic has no setting %q", key)
		case now == nil && old.Source != r.own:
			edits.Notes = append(edits.Notes, fmt.Sprintf("%s is not set for %s.", key, r.title))
			continue
		case now == nil:
			change.Op, now = kmsg.IncrementalAlterConfigOpDelete, inherited(old)
		}
		// A value that stays the same is sent too, since that makes a broker load a key store again.
		changes.Configs = append(changes.Configs, change)
		edit := Edit{r.title, key, shownValue(old), now}
		if now != nil && (old.IsSensitive || show.IsSecret(key)) {
			edit.Now = new(show.Hidden)
		} else if now != nil {
			edit.Now = new(show.WithoutSecrets(*now))
		}
		edits.Edits = append(edits.Edits, edit)
		if deletesRecords(key, old.Value, now) {
			edits.question = "This can lose records for good. Go ahead?"
		}
	}
	if len(changes.Configs) == 0 {
		return nil
	}
	if err := a.alterConfigs(ctx, changes, true); err != nil {
		return fmt.Errorf("%s: %w", r.title, err)
	}
	edits.add("the settings of "+r.title, func(ctx context.Context) error { return a.alterConfigs(ctx, changes, false) })
	return nil
}

func (a Admin) alterConfigs(ctx context.Context, changes kmsg.IncrementalAlterConfigsRequestResource, validateOnly bool) error {
	request := &kmsg.IncrementalAlterConfigsRequest{ValidateOnly: validateOnly, Resources: []kmsg.IncrementalAlterConfigsRequestResource{changes}}
	response, err := request.RequestWith(ctx, a.Client)
	if err != nil {
		return err
	}
	for _, result := range response.Resources {
		err = errors.Join(err, refusal(result.ErrorCode, result.ErrorMessage))
	}
	return err
}

// shownValue marks a secret that is set, which brokers give as null. They do give the login in a URL.
func shownValue(c config) *string {
	if c.IsSensitive && c.Source != kmsg.ConfigSourceDefaultConfig {
		return new(show.Hidden)
	}
	if c.Value == nil {
		return nil
	}
	return new(show.WithoutSecrets(*c.Value))
}

// inherited returns the value that holds once a config is removed, or nil if that is unknown.
func inherited(c config) *string {
	if len(c.ConfigSynonyms) < 2 {
		return nil
	}
	next := c.ConfigSynonyms[1]
	for suffix, millis := range map[string]int64{".hours": 3_600_000, ".minutes": 60_000} {
		if n, err := strconv.ParseInt(cluster.Text(next.Value), 10, 32); err == nil && strings.HasSuffix(next.Name, suffix) {
			return new(fmt.Sprint(max(-1, n*millis)))
		}
	}
	return next.Value
}

// deletesRecords reports whether a change can make brokers delete records that they would have kept. A
// nil value is unknown, and the worst is assumed of it.
func deletesRecords(key string, was, now *string) bool {
	switch strings.TrimPrefix(key, "log.") {
	case "retention.ms", "retention.bytes":
		return limit(now, 0) < limit(was, math.MaxInt64)
	case "unclean.leader.election.enable":
		return !strings.EqualFold(cluster.Text(now), "false") && !strings.EqualFold(cluster.Text(was), "true")
	case "cleanup.policy":
		return now == nil || slices.ContainsFunc(strings.Split(*now, ","), func(policy string) bool {
			return !strings.Contains(cluster.Text(was), strings.TrimSpace(policy))
		})
	}
	return false
}

func limit(value *string, ifUnknown int64) int64 {
	n, err := strconv.ParseInt(cluster.Text(value), 10, 64)
	if err != nil {
		return ifUnknown
	}
	if n < 0 {
		return math.MaxInt64
	}
	return n
}
