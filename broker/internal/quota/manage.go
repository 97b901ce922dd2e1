package quota

import (
	"context"
	"iter"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/settings"
)

// Described is an entity with its quotas.
type Described struct {
	Entity []Part
	// Values must not be changed.
	Values map[string]float64
}

// Describe returns the entities that have every component and, if strict, no other part.
func (q *Quotas) Describe(ctx context.Context, components []kmsg.DescribeClientQuotasRequestComponent, strict bool) (found []Described, err error) {
	if err := checkFilter(components); err != nil {
		return nil, err
	}
	if err := q.catchUp(ctx); err != nil {
		return nil, err
	}
	for e, values := range q.table.Load().values {
		parts := e.parts()
		missed := func(c kmsg.DescribeClientQuotasRequestComponent) bool { return !e.part(c.EntityType).matches(c) }
		if !slices.ContainsFunc(components, missed) && (!strict || len(parts) == len(components)) {
			found = append(found, Described{parts, values})
		}
	}
	return found, nil
}

// InForce yields the quotas that cover a client, by their names and in their units.
func (q *Quotas) InForce(principal, clientID string) iter.Seq2[string, float64] {
	return func(yield func(string, float64) bool) {
		for key, s := range clientSettings {
			if m := q.Meter(s.kind, principal, clientID); m.Limited() && !yield(key, m.rate/s.unit) {
				return
			}
		}
	}
}

func checkFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	seen := map[string]bool{}
	for _, c := range components {
		switch kind := c.EntityType; {
		case kind == "" || seen[kind]:
			return errcode.New(kerr.InvalidRequest, "the filter's entity type %q is empty or repeated", kind)
		case new(entity).part(kind) == nil:
			return errcode.New(kerr.UnsupportedVersion, "there is no entity type %q", kind)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny || c.MatchType == kmsg.QuotasMatchTypeExact && c.Match == nil:
			return errcode.New(kerr.InvalidRequest, "the filter for %s must match a name, the default or any", kind)
		}
		seen[c.EntityType] = true
	}
	if seen[ipType] && len(seen) > 1 {
		return errcode.New(kerr.InvalidRequest, "a filter for ip cannot name a user or a client too")
	}
	return nil
}

func (p part) matches(c kmsg.DescribeClientQuotasRequestComponent) bool {
	switch c.MatchType {
	case kmsg.QuotasMatchTypeExact:
		return p == part{named, *c.Match}
	case kmsg.QuotasMatchTypeDefault:
		return p.form == byDefault
	}
	return p.form != absent
}

// Alter sets and removes an entity's quotas, all or none. Other keys of its znode, such as credentials, stay.
func (q *Quotas) Alter(ctx context.Context, parts []Part, ops []kmsg.AlterClientQuotasRequestEntryOp, validateOnly bool) error {
	e, err := newEntity(parts)
	if err != nil {
		return err
	}
	changes := map[string]string{} // empty to remove
	for _, op := range ops {
		if _, known := e.settings()[op.Key]; op.Remove && known {
			changes[op.Key] = ""
		} else if !op.Remove {
			if changes[op.Key], err = e.format(op.Key, op.Value); err != nil {
				return err
			}
		}
	}
	if validateOnly {
		return nil
	}
	kind, name := e.znode()
	edited := audit.Watch(func(config map[string]string) (map[string]string, error) {
		for key, text := range changes {
			config[key] = text
			if text == "" {
				delete(config, key)
			}
		}
		return config, nil
	})
	err = q.options.ZooKeeper.UpdateConfig(ctx, kind, name, edited.Edit)
	edited.Record(ctx, "quota.alter", kind+"/"+name, audit.AsItIs, err)
	if err != nil {
		return err
	}
	return q.catchUp(ctx)
}

// format checks a quota and spells it as Kafka does.
func (e entity) format(key string, value float64) (string, error) {
	s, known := e.settings()[key]
	if !known {
		return "", errcode.New(kerr.InvalidRequest, "%q is not among this entity's quotas, which are %v", key, slices.Sorted(maps.Keys(e.settings())))
	}
	if _, err := netip.ParseAddr(e.ip.name); e.ip.form == named && err != nil {
		return "", errcode.New(kerr.InvalidRequest, "%q is not an IP address", e.ip.name)
	}
	whole := math.Round(value)
	switch {
	case !isRate(value):
		return "", errcode.New(kerr.InvalidRequest, "%s must be a number of 0 or more, not %v", key, value)
	case s.most == 0:
		return settings.FormatDouble(value), nil
	case math.Abs(whole-value) > 1e-6 || whole > s.most:
		return "", errcode.New(kerr.InvalidRequest, "%s must be a whole number up to %.0f, not %v", key, s.most, value)
	case whole == math.MaxInt64: // which as a float is one too many
		return strconv.FormatInt(math.MaxInt64, 10), nil
	}
	return strconv.FormatInt(int64(whole), 10), nil
}
