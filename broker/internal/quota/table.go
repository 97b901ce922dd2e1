package quota

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator"
)

// setting describes one key of a quota znode.
type setting struct {
	kind Kind
	// unit turns its value into that of the kind's meters.
	unit float64
	// most is the greatest value of a whole number, and 0 for a fraction.
	most float64
}

var (
	clientSettings = map[string]setting{
		"producer_byte_rate":       {Produce, 1, math.MaxInt64},
		"consumer_byte_rate":       {Fetch, 1, math.MaxInt64},
		"request_percentage":       {Time, 0.01, 0},
		"controller_mutation_rate": {Mutations, 1, 0},
	}
	// The listeners enforce this one.
	addressSettings = map[string]setting{"connection_creation_rate": {most: math.MaxInt32}}
)

func (e entity) settings() map[string]setting {
	if e.ip.form != absent {
		return addressSettings
	}
	return clientSettings
}

type shape struct{ user, client form }

// precedence is Kafka's order of quotas, the most specific first.
var precedence = []shape{
	{named, named}, {named, byDefault}, {named, absent},
	{byDefault, named}, {byDefault, byDefault}, {byDefault, absent},
	{absent, named}, {absent, byDefault},
}

// table is all quotas at one moment. It never changes.
type table struct {
	values map[entity]map[string]float64
	rates  [kinds]map[entity]float64
	// shapes holds those worth looking up, in order.
	shapes        [kinds][]shape
	limitsClients bool
}

func (t *table) with(changes []coordinator.EntityConfig, logger zerolog.Logger) *table {
	next := &table{values: map[entity]map[string]float64{}}
	maps.Copy(next.values, t.values)
	for _, change := range changes {
		e, values := entityAt(change.Kind, change.Name), map[string]float64{}
		for key := range e.settings() {
			text, set := change.Config[key]
			if value, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil && isRate(value) {
				values[key] = value
			} else if set {
				logger.Warn().Str("znode", "/config/"+change.Kind+"/"+change.Name).Msgf("ignoring %s=%q, which is not a rate", key, text)
			}
		}
		next.values[e] = values
		if len(values) == 0 {
			delete(next.values, e)
		}
	}
	next.index()
	return next
}

func isRate(value float64) bool { return value >= 0 && !math.IsInf(value, 1) }

func (t *table) index() {
	for key, s := range clientSettings {
		rates, used := map[entity]float64{}, map[shape]bool{}
		for e, values := range t.values {
			if value, set := values[key]; set {
				// Kafka's default is the greatest double, which would overflow as credit.
				rates[e], used[shape{e.user.form, e.client.form}], t.limitsClients = min(value*s.unit, math.MaxInt64), true, true
			}
		}
		t.rates[s.kind] = rates
		t.shapes[s.kind] = slices.DeleteFunc(slices.Clone(precedence), func(s shape) bool { return !used[s] })
	}
}
