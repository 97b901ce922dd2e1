package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/show"
)

// QuotaEntityTypes are whom a quota can be for, in the order in which they are printed.
var QuotaEntityTypes = []string{"user", "client-id", "ip"}

// QuotaNames are the quotas that brokers have.
var QuotaNames = []string{"producer_byte_rate", "consumer_byte_rate", "request_percentage", "controller_mutation_rate", "connection_creation_rate"}

// QuotaEntity has a name for each of its types. Nil is that type's default.
type QuotaEntity map[string]*string

func (e QuotaEntity) String() string {
	var parts []string
	for _, kind := range QuotaEntityTypes {
		if name, has := e[kind]; name != nil {
			parts = append(parts, kind+" "+show.Word(*name))
		} else if has {
			parts = append(parts, "default "+kind)
		}
	}
	return strings.Join(parts, ", ")
}

func (e QuotaEntity) includes(other QuotaEntity) bool {
	for kind, wanted := range other {
		if name, has := e[kind]; !has || (name == nil) != (wanted == nil) || name != nil && *name != *wanted {
			return false
		}
	}
	return true
}

// Quota is the limits of one entity (KIP-546).
type Quota struct {
	Entity QuotaEntity        `json:"entity"`
	Values map[string]float64 `json:"values"`
}

// Quotas are sorted by entity.
type Quotas []Quota

// Print writes a row for each limit.
func (quotas Quotas) Print(out io.Writer) {
	table := show.NewTable("OF", "QUOTA", "VALUE")
	for _, q := range quotas {
		for _, name := range slices.Sorted(maps.Keys(q.Values)) {
			table.Row(q.Entity, name, formatQuota(q.Values[name]))
		}
	}
	table.Write(out)
}

func formatQuota(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }

// parseQuota takes a size such as 10MB for a rate of bytes.
func parseQuota(name, text string) (float64, error) {
	if strings.HasSuffix(name, "_byte_rate") {
		var size show.Size
		if err := size.Set(strings.TrimSuffix(text, "/s")); err != nil || size <= 0 {
			return 0, fmt.Errorf("%s is %q, and must be a size above 0, such as 1048576, 1MiB or 10MB", name, text)
		}
		return float64(size), nil
	}
	value, err := strconv.ParseFloat(text, 64)
	if valid := err == nil && value > 0 && !math.IsInf(value, 0); !valid {
		return 0, fmt.Errorf("%s is %q, and must be a number above 0", name, text)
	}
	return value, nil
}

// ListQuotas returns the quotas whose entity includes that one.
func (a Admin) ListQuotas(ctx context.Context, of QuotaEntity) (Quotas, error) {
	response, err := kmsg.NewPtrDescribeClientQuotasRequest().RequestWith(ctx, a.Client)
	if err != nil {
		return nil, err
	}
	quotas := Quotas{}
	for _, entry := range response.Entries {
		q := Quota{QuotaEntity{}, map[string]float64{}}
		for _, part := range entry.Entity {
			q.Entity[part.Type] = part.Name
		}
		for _, v := range entry.Values {
			q.Values[v.Key] = v.Value
		}
		if q.Entity.includes(of) {
			quotas = append(quotas, q)
		}
	}
	slices.SortFunc(quotas, func(a, b Quota) int { return cmp.Compare(a.Entity.String(), b.Entity.String()) })
	return quotas, refusal(response.ErrorCode, response.ErrorMessage)
}

// AlterQuotas plans new limits for an entity. Without values it removes all that the entity has.
func (a Admin) AlterQuotas(ctx context.Context, of QuotaEntity, values Values) (Change, error) {
	quotas, err := a.ListQuotas(ctx, of)
	if err != nil {
		return nil, err
	}
	var current map[string]float64
	if i := slices.IndexFunc(quotas, func(q Quota) bool { return len(q.Entity) == len(of) }); i >= 0 {
		current = quotas[i].Values
	}
	names := slices.Sorted(maps.Keys(values))
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(current))
	}
	edits, entry := newEdits(), kmsg.AlterClientQuotasRequestEntry{}
	for _, name := range names {
		edit, op := Edit{Of: of.String(), Name: name}, kmsg.AlterClientQuotasRequestEntryOp{Key: name, Remove: values[name] == nil}
		if old, set := current[name]; set {
			edit.Was = new(formatQuota(old))
		} else if !slices.Contains(QuotaNames, name) {
			return nil, fmt.Errorf("there is no quota %q, only %s", name, strings.Join(QuotaNames, ", "))
		} else if op.Remove {
			continue
		}
		if !op.Remove {
			if op.Value, err = parseQuota(name, *values[name]); err != nil {
				return nil, err
			}
			edit.Now = new(formatQuota(op.Value))
		}
		edits.Edits, entry.Ops = append(edits.Edits, edit), append(entry.Ops, op)
	}
	if len(entry.Ops) == 0 {
		return edits, nil
	}
	for kind, name := range of {
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: kind, Name: name})
	}
	edits.add("the quotas of "+of.String(), func(ctx context.Context) error { return a.alterQuotas(ctx, entry, false) })
	return edits, a.alterQuotas(ctx, entry, true)
}

func (a Admin) alterQuotas(ctx context.Context, entry kmsg.AlterClientQuotasRequestEntry, validateOnly bool) error {
	request := &kmsg.AlterClientQuotasRequest{ValidateOnly: validateOnly, Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
	response, err := request.RequestWith(ctx, a.Client)
	if err != nil {
		return err
	}
	for _, result := range response.Entries {
		err = errors.Join(err, refusal(result.ErrorCode, result.ErrorMessage))
	}
	return err
}
