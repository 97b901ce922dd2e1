package admin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/isr"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/interbroker"
)

// refreshTimeout is how long a description waits for ZooKeeper before it makes do with what it has.
const refreshTimeout = 2 * time.Second

// Configs describes and alters the settings of topics, brokers and groups.
type Configs struct {
	BrokerID  int32
	ZooKeeper *coordinator.Client
	Metadata  *metadata.Cache
	Store     *liveconfig.Store
	Groups    *liveconfig.Groups
	LogLevel  *LogLevel
	// Unusable lists why this broker cannot apply some settings, such as an unreadable key store.
	Unusable func(*settings.Settings) []string
}

// Resource is a topic, a group, this broker, its loggers, or with an empty name the default of all brokers.
type Resource struct {
	Type kmsg.ConfigResourceType
	Name string
}

// Change is one step of an alteration.
type Change struct {
	Name  string
	Op    kmsg.IncrementalAlterConfigOp
	Value *string
}

// entity returns where under /config a resource is kept.
func (c *Configs) entity(ctx context.Context, r Resource) (kind, name string, err error) {
	switch r.Type {
	case kmsg.ConfigResourceTypeTopic:
		if err := metadata.CheckTopicName(r.Name); err != nil {
			return "", "", err
		}
		if c.Metadata.Image().Topic(r.Name) == nil {
			// A topic made a moment ago may not have reached this broker.
			if topic, err := c.ZooKeeper.Topic(ctx, r.Name); err != nil || topic.Deleting {
				return "", "", noTopic(r.Name)
			}
		}
		return liveconfig.Topics, r.Name, nil
	case kmsg.ConfigResourceTypeBroker:
		if r.Name == "" {
			return liveconfig.Brokers, liveconfig.DefaultEntity, nil
		}
		return liveconfig.Brokers, strconv.Itoa(int(c.BrokerID)), c.checkSelf(r.Name)
	default:
		return "", "", errcode.New(kerr.InvalidRequest, "there are no configs of resource type %s that this request can reach", r.Type)
	}
}

func (c *Configs) checkSelf(broker string) error {
	if id, err := strconv.Atoi(broker); err != nil || id != int(c.BrokerID) {
		return errcode.New(kerr.InvalidRequest, "this is broker %d, so it cannot answer for broker %q", c.BrokerID, broker)
	}
	return nil
}

// Describe returns every setting of a resource.
func (c *Configs) Describe(ctx context.Context, r Resource) ([]settings.Entry, error) {
	if r.Type == kmsg.ConfigResourceTypeGroupConfig {
		return c.describeGroup(ctx, r.Name)
	}
	if r.Type == kmsg.ConfigResourceTypeBrokerLogger {
		if err := c.checkSelf(r.Name); err != nil {
			return nil, err
		}
		return c.LogLevel.describe(), nil
	}
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	kind, name, err := c.entity(ctx, r)
	if err != nil {
		return nil, err
	}
	// A change made through another broker a moment ago should show; without ZooKeeper, what we have will do.
	_ = c.Store.Refresh(ctx, kind, name)
	image, broker := c.Metadata.Image(), c.Store.Broker()
	switch {
	case kind == liveconfig.Topics:
		entries := broker.DescribeTopic(c.Store.Overrides(name))
		if t := image.Topic(name); t != nil {
			entries = withDefault(entries, "min.insync.replicas", isr.DefaultMinimum.For(fewestReplicas(t), 0))
		}
		return entries, nil
	case name == liveconfig.DefaultEntity:
		return broker.DescribeClusterDefaults(), nil
	}
	entries := withDefault(broker.DescribeBroker(), "default.replication.factor", defaultReplicationFactor(image, broker))
	return withProtocol(entries, c.ZooKeeper.Protocol()), nil
}

// withProtocol shows the cluster's inter-broker protocol, which is in force whatever the setting says.
func withProtocol(entries []settings.Entry, inForce interbroker.Protocol) []settings.Entry {
	for i, e := range entries {
		if e.Name != "inter.broker.protocol.version" {
			continue
		}
		if set, _ := interbroker.Parse(*e.Value); set != inForce {
			entries[i].Value = new(inForce.FullName())
		}
	}
	return entries
}

func fewestReplicas(t *metadata.Topic) int {
	return len(slices.MinFunc(t.Partitions, func(a, b metadata.Partition) int { return len(a.Replicas) - len(b.Replicas) }).Replicas)
}

// withDefault shows what a default comes to in this cluster, if the setting is left to it.
func withDefault(entries []settings.Entry, name string, value int) []settings.Entry {
	for i, e := range entries {
		if e.Name == name && e.Source == kmsg.ConfigSourceDefaultConfig {
			entries[i].Value = new(strconv.Itoa(value))
			for j := range e.Synonyms {
				e.Synonyms[j].Value = entries[i].Value
			}
		}
	}
	return entries
}

// Alter applies changes to a resource's dynamic settings (KIP-226). With replace, the changes start
// from an empty config.
func (c *Configs) Alter(ctx context.Context, r Resource, changes []Change, replace, validateOnly bool) error {
	if err := checkChanges(changes); err != nil {
		return err
	}
	if r.Type == kmsg.ConfigResourceTypeGroupConfig {
		return c.alterGroup(ctx, r, changes, replace, validateOnly)
	}
	if r.Type == kmsg.ConfigResourceTypeBrokerLogger && !replace {
		return c.alterLoggers(ctx, r, changes, validateOnly)
	}
	kind, name, err := c.entity(ctx, r)
	switch {
	case r.Type == kmsg.ConfigResourceTypeTopic && r.Name == "":
		return errcode.New(kerr.InvalidRequest, "there is no default topic: alter the brokers' defaults instead")
	case errors.Is(err, kerr.InvalidTopicException):
		return noTopic(r.Name)
	case err != nil:
		return err
	}
	edit := func(current map[string]string) (map[string]string, error) {
		next := map[string]string{}
		if !replace {
			maps.Copy(next, current)
		}
		if err := c.applyAll(r, next, changes); err != nil {
			return nil, err
		}
		return next, c.validate(r, current, next, changes, replace)
	}
	if validateOnly {
		current, err := c.ZooKeeper.Config(ctx, kind, name)
		if err == nil {
			_, err = edit(current)
		}
		return err
	}
	show := audit.AsItIs
	if kind == liveconfig.Brokers {
		show = settings.ForLog
	}
	edited := audit.Watch(edit)
	err = c.ZooKeeper.UpdateConfig(ctx, kind, name, edited.Edit)
	edited.Record(ctx, "settings.alter", kind+"/"+name, show, err)
	if err != nil {
		return err
	}
	// The watch would bring it in a moment; this way the caller's next request sees it.
	_ = c.Store.Refresh(ctx, kind, name)
	return nil
}

func (c *Configs) validate(r Resource, current, next map[string]string, changes []Change, replace bool) error {
	if r.Type == kmsg.ConfigResourceTypeTopic {
		if err := c.Store.Broker().ValidateTopic(next); err != nil {
			return errcode.New(kerr.InvalidConfig, "%v", err)
		}
		if next[messageFormatKey] == current[messageFormatKey] {
			return nil
		}
		return checkMessageFormat(next, c.ZooKeeper)
	}
	change := settings.DynamicChange{PerBroker: r.Name != "", Before: current, After: next}
	if !replace {
		for _, named := range changes {
			change.Named = append(change.Named, named.Name)
		}
	}
	if err := c.Store.Broker().ValidateDynamic(change, c.Unusable); err != nil {
		return errcode.New(kerr.InvalidRequest, "%v", err)
	}
	return nil
}

const messageFormatKey = "message.format.version"

// checkMessageFormat refuses a version that the cluster's old Kafka release does not know, and would not start with.
func checkMessageFormat(config map[string]string, zooKeeper *coordinator.Client) error {
	format := strings.TrimSpace(config[messageFormatKey])
	if format == "" {
		return nil
	}
	// Every valid version from 1.0 on begins with its release, in three characters.
	if protocol := zooKeeper.Protocol(); protocol != interbroker.Latest && format[:min(3, len(format))] > protocol.String() {
		return errcode.New(kerr.InvalidConfig, "%s=%s is newer than Kafka %s: %v", messageFormatKey, format, protocol, coordinator.ErrNeedsNewerProtocol)
	}
	return nil
}

func checkChanges(changes []Change) error {
	seen := map[string]bool{}
	for _, change := range changes {
		if seen[change.Name] {
			return errcode.New(kerr.InvalidRequest, "%s is altered twice", change.Name)
		}
		seen[change.Name] = true
		if change.Value == nil && change.Op != kmsg.IncrementalAlterConfigOpDelete {
			return errcode.New(kerr.InvalidRequest, "%s has a null value", change.Name)
		}
	}
	return nil
}

func (c *Configs) applyAll(r Resource, config map[string]string, changes []Change) error {
	for _, change := range changes {
		switch change.Op {
		case kmsg.IncrementalAlterConfigOpSet:
			config[change.Name] = *change.Value
			if r.Type == kmsg.ConfigResourceTypeBroker {
				var err error
				if config[change.Name], err = c.Store.Broker().Seal(change.Name, *change.Value); err != nil {
					return errcode.New(kerr.InvalidRequest, "%v", err)
				}
			}
		case kmsg.IncrementalAlterConfigOpDelete:
			delete(config, change.Name)
		case kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract:
			if err := c.editList(r, config, change); err != nil {
				return err
			}
		default:
			return errcode.New(kerr.InvalidRequest, "%s has the unknown operation %d", change.Name, change.Op)
		}
	}
	return nil
}

// editList starts from the value in force when the resource has none of its own.
func (c *Configs) editList(r Resource, config map[string]string, change Change) error {
	entries := c.Store.Broker().DescribeTopic(nil)
	if r.Type != kmsg.ConfigResourceTypeTopic {
		entries = c.Store.Broker().DescribeBroker()
	}
	i := slices.IndexFunc(entries, func(e settings.Entry) bool { return e.Name == change.Name })
	if i < 0 || entries[i].Type != kmsg.ConfigTypeList {
		return errcode.New(kerr.InvalidConfig, "%s is not a list, so nothing can be appended to it or subtracted", change.Name)
	}
	value, ok := config[change.Name]
	if !ok && entries[i].Value != nil {
		value = *entries[i].Value
	}
	list := splitList(value)
	for _, item := range splitList(*change.Value) {
		switch {
		case change.Op == kmsg.IncrementalAlterConfigOpSubtract:
			list = slices.DeleteFunc(list, func(s string) bool { return s == item })
		case !slices.Contains(list, item):
			list = append(list, item)
		}
	}
	config[change.Name] = strings.Join(list, ",")
	return nil
}

func splitList(value string) (items []string) {
	for item := range strings.SplitSeq(value, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}
