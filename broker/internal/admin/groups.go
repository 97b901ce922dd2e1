package admin

import (
	"context"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/settings"
)

var errNoDefaultGroup = errcode.New(kerr.InvalidRequest, "there is no default group: set the brokers' group.consumer.* instead")

// refreshGroups makes a change through another broker show. Without ZooKeeper, what we have will do.
func (c *Configs) refreshGroups(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	_ = c.Groups.CatchUp(ctx)
}

// ConfiguredGroups lists the groups that have a config.
func (c *Configs) ConfiguredGroups(ctx context.Context) []string {
	c.refreshGroups(ctx)
	return c.Groups.Names()
}

func (c *Configs) describeGroup(ctx context.Context, group string) ([]settings.Entry, error) {
	if group == "" {
		return nil, errNoDefaultGroup
	}
	c.refreshGroups(ctx)
	return c.Store.Broker().DescribeGroup(c.Groups.Overrides(group)), nil
}

// alterGroup changes a group's config (KIP-848). The group need not exist.
func (c *Configs) alterGroup(ctx context.Context, r Resource, changes []Change, replace, validateOnly bool) error {
	if r.Name == "" {
		return errNoDefaultGroup
	}
	for _, change := range changes {
		if change.Op == kmsg.IncrementalAlterConfigOpAppend || change.Op == kmsg.IncrementalAlterConfigOpSubtract {
			return errcode.New(kerr.InvalidConfig, "no setting of a group is a list, so nothing can be appended or subtracted")
		}
	}
	edit := func(current map[string]string) (map[string]string, error) {
		next := map[string]string{}
		if !replace {
			maps.Copy(next, current)
		}
		if err := c.applyAll(r, next, changes); err != nil {
			return nil, err
		}
		if err := c.Store.Broker().ValidateGroup(next); err != nil {
			return nil, errcode.New(kerr.InvalidConfig, "%v", err)
		}
		return next, nil
	}
	if validateOnly {
		c.refreshGroups(ctx)
		_, err := edit(c.Groups.Overrides(r.Name))
		return err
	}
	edited := audit.Watch(edit)
	err := c.ZooKeeper.UpdateGroupConfig(ctx, r.Name, edited.Edit)
	edited.Record(ctx, "settings.alter", "groups/"+r.Name, audit.AsItIs, err)
	if err != nil {
		return err
	}
	c.refreshGroups(ctx)
	return nil
}
