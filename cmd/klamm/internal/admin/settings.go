package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
)

// Settings are the values in force on some brokers.
type Settings struct {
	Settings []Setting `json:"settings"`
	// Problems name the brokers that are left out.
	Problems []string `json:"problems"`
}

// Setting is one value that some brokers share. Value is nil if there is none.
type Setting struct {
	Name  string  `json:"name"`
	Value *string `json:"value"`
	// Source is "broker" or "cluster" for a dynamic value, or else "file" or "default".
	Source  string  `json:"source"`
	Brokers []int32 `json:"brokers"`
}

var sourceNames = map[kmsg.ConfigSource]string{
	kmsg.ConfigSourceDynamicBrokerConfig: "broker", kmsg.ConfigSourceDynamicDefaultBrokerConfig: "cluster",
	kmsg.ConfigSourceStaticBrokerConfig: "file", kmsg.ConfigSourceDefaultConfig: "default",
}

// liveOf returns ids, which must all be live, or else every live broker.
func (a Admin) liveOf(ctx context.Context, ids []int32) ([]int32, error) {
	live, err := cluster.LiveBrokers(ctx, a.Client)
	if err != nil || len(ids) == 0 {
		return live, err
	}
	if down := cluster.Without(ids, live); len(down) > 0 {
		return nil, fmt.Errorf("broker %d is not running; those that are: %s", down[0], show.IDs(live))
	}
	return slices.Compact(slices.Sorted(slices.Values(ids))), nil
}

// ListSettings asks those brokers, or all, for the named settings. Without names it lists those that are
// not at their default, or with all every one.
func (a Admin) ListSettings(ctx context.Context, brokers []int32, names []string, all bool) (Settings, error) {
	brokers, err := a.liveOf(ctx, brokers)
	if err != nil {
		return Settings{}, err
	}
	described, failures := cluster.AskEach(a.Client, brokers, func(id int32, broker kmsg.Requestor) (map[string]config, error) {
		return describe(ctx, broker, brokerResource(id))
	})
	type identity struct {
		name, value string
		source      kmsg.ConfigSource
	}
	list, places := Settings{[]Setting{}, []string{}}, map[identity]int{}
	for _, id := range brokers {
		if failures[id] != nil {
			list.Problems = append(list.Problems, fmt.Sprintf("broker %d does not give its settings: %v", id, failures[id]))
		}
		for name, c := range described[id] {
			if !slices.Contains(names, name) && (len(names) > 0 || !all && c.Source == kmsg.ConfigSourceDefaultConfig) {
				continue
			}
			key := identity{name, valueCell(c.Value), c.Source}
			if _, listed := places[key]; !listed {
				places[key] = len(list.Settings)
				list.Settings = append(list.Settings, Setting{name, shownValue(c), cmp.Or(sourceNames[c.Source], "unknown"), nil})
			}
			row := &list.Settings[places[key]]
			row.Brokers = append(row.Brokers, id)
		}
	}
	slices.SortStableFunc(list.Settings, func(a, b Setting) int { return cmp.Compare(a.Name, b.Name) })
	for _, name := range names {
		if len(described) > 0 && !slices.ContainsFunc(list.Settings, func(s Setting) bool { return s.Name == name }) {
			return list, fmt.Errorf("the brokers have no setting %q", name)
		}
	}
	return list, nil
}

// Print writes the table.
func (s Settings) Print(out io.Writer) {
	table := show.NewTable("SETTING", "BROKERS", "SOURCE", "VALUE")
	for _, row := range s.Settings {
		table.Row(row.Name, row.Brokers, row.Source, valueCell(row.Value))
	}
	table.Write(out)
}

// Err is not nil if there are Problems.
func (s Settings) Err() error {
	if len(s.Problems) == 0 {
		return nil
	}
	return errors.New(show.Text(show.Some(s.Problems)))
}

// AlterSettings plans dynamic settings (KIP-226) for those brokers, or else for the whole cluster.
func (a Admin) AlterSettings(ctx context.Context, brokers []int32, values Values) (Change, error) {
	live, err := a.liveOf(ctx, brokers)
	if err != nil {
		return nil, err
	}
	edits := newEdits()
	if len(brokers) > 0 {
		for _, id := range live {
			if err := a.planConfigs(ctx, edits, brokerResource(id), values); err != nil {
				return nil, err
			}
		}
		return edits, nil
	}
	if err := a.planConfigs(ctx, edits, allBrokers, values); err != nil {
		return nil, err
	}
	inForce, err := a.ListSettings(ctx, nil, nil, true)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		for _, s := range inForce.Settings {
			if s.Name == key && s.Source == sourceNames[kmsg.ConfigSourceDynamicBrokerConfig] {
				edits.Notes = append(edits.Notes, fmt.Sprintf("A value of %s for single brokers still wins. To remove it: klamm settings unset %s --broker %s", key, show.Word(key), show.IDs(s.Brokers)))
			}
		}
	}
	return edits, err
}

// SetLogLevel plans the level of the log of those brokers, or of all that run (KIP-412).
func (a Admin) SetLogLevel(ctx context.Context, brokers []int32, level string) (Change, error) {
	brokers, err := a.liveOf(ctx, brokers)
	if err != nil {
		return nil, err
	}
	edits := newEdits()
	for _, id := range brokers {
		loggers := resource{kmsg.ConfigResourceTypeBrokerLogger, fmt.Sprint(id), fmt.Sprint("the log of broker ", id), kmsg.ConfigSourceDynamicBrokerLoggerConfig}
		if err := a.planConfigs(ctx, edits, loggers, Values{"root": &level}); err != nil {
			return nil, err
		}
	}
	return edits, nil
}
