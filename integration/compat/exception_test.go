package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// A difference is one field in which the two brokers' replies to a request disagree.
type difference struct {
	api, label, field string
	version           int16
	kafka, klamm      string
}

// A departure is one reason for differences, which docs/compatibility.md lists.
type departure struct {
	// documented is the start of its row, or some other words of that page.
	documented string
	exceptions []*exception
}

func because(documented string, exceptions ...*exception) departure {
	return departure{documented, exceptions}
}

// An exception allows a difference in one field of one API. Its methods narrow it further.
//
// In the field, a label or a value, # stands for one digit and * for one word. A word has no
// space, bracket or slash, so it cannot reach into another field or znode.
type exception struct {
	api, field   string
	versions     []int16
	labels       []string
	kafka, klamm string
	// optional marks one that a run need not show. Any other fails the suite if it never applies.
	optional bool
}

func differs(api, field string) *exception { return &exception{api: api, field: field} }

// in limits it to some versions of the API.
func (e *exception) in(versions ...int16) *exception {
	e.versions = versions
	return e
}

// when limits it to the requests with these labels.
func (e *exception) when(labels ...string) *exception {
	e.labels = labels
	return e
}

// values limits it to these values. An empty one is any.
func (e *exception) values(kafka, klamm string) *exception {
	e.kafka, e.klamm = kafka, klamm
	return e
}

func (e *exception) onlyKafka() *exception { return e.values("present", absent) }
func (e *exception) onlyKlamm() *exception { return e.values(absent, "present") }

// sometimes marks a difference that depends on timing.
func (e *exception) sometimes() *exception {
	e.optional = true
	return e
}

func (e *exception) String() string {
	return fmt.Sprintf("%s %s (versions %v, labels %q)", e.api, e.field, e.versions, e.labels)
}

func (e *exception) allows(d difference) bool {
	return e.api == d.api && matches(e.field, d.field) &&
		(e.versions == nil || slices.Contains(e.versions, d.version)) &&
		(e.labels == nil || slices.ContainsFunc(e.labels, func(label string) bool { return matches(label, d.label) })) &&
		(e.kafka == "" || matches(e.kafka, d.kafka)) && (e.klamm == "" || matches(e.klamm, d.klamm))
}

var wildcards = strings.NewReplacer(`\*`, `[^ /\[\]]*`, "#", `\d`)

func matches(pattern, text string) bool {
	if !strings.ContainsAny(pattern, "*#") {
		return pattern == text
	}
	return regexp.MustCompile("^" + wildcards.Replace(regexp.QuoteMeta(pattern)) + "$").MatchString(text)
}

// allowance says which differences are allowed, and remembers the exceptions that applied.
type allowance struct {
	exceptions []*exception
	applied    map[*exception]bool
}

func newAllowance(departures ...departure) allowance {
	a := allowance{applied: map[*exception]bool{}}
	for _, d := range departures {
		a.exceptions = append(a.exceptions, d.exceptions...)
	}
	return a
}

func (a allowance) allows(d difference) bool {
	i := slices.IndexFunc(a.exceptions, func(e *exception) bool { return e.allows(d) })
	if i >= 0 {
		a.applied[a.exceptions[i]] = true
	}
	return i >= 0
}

// unused returns the exceptions of these departures that should have applied, and have not.
func (a allowance) unused(departures []departure) []*exception {
	return slices.DeleteFunc(newAllowance(departures...).exceptions, func(e *exception) bool { return e.optional || a.applied[e] })
}

func TestEveryDeliberateDifferenceIsDocumented(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "compatibility.md"))
	harness.Check(t, err)
	for _, d := range slices.Concat(deliberate, deliberateUnderACLs, deliberateFromKafka4) {
		if !strings.Contains(string(page), d.documented) {
			t.Errorf("docs/compatibility.md does not say %q", d.documented)
		}
	}
}

func TestAnExceptionAllowsOnlyWhatItNames(t *testing.T) {
	departures := []departure{because("", differs("Fetch", ".Topics[*].ErrorCode").in(4).when("step #").values("1", "2"))}
	named := difference{api: "Fetch", version: 4, label: "step 7", field: ".Topics[t].ErrorCode", kafka: "1", klamm: "2"}
	a := newAllowance(departures...)
	for other, change := range (table[func(*difference)]{
		"API":          func(d *difference) { d.api = "Produce" },
		"version":      func(d *difference) { d.version = 5 },
		"label":        func(d *difference) { d.label = "another step 7" },
		"number":       func(d *difference) { d.label = "step 77" },
		"item":         func(d *difference) { d.field = ".Topics[t again].ErrorCode" },
		"field":        func(d *difference) { d.field += "s" },
		"nested field": func(d *difference) { d.field = ".Topics[t].Partitions[0].ErrorCode" },
		"Kafka value":  func(d *difference) { d.kafka = "10" },
		"klamm value":  func(d *difference) { d.klamm = "20" },
	}).all {
		if a.allows(*changed(new(named), change)) {
			t.Errorf("it allows another %s", other)
		}
	}
	if len(a.unused(departures)) != 1 {
		t.Error("it counts as used before it has applied")
	}
	if !a.allows(named) || len(a.unused(departures)) != 0 {
		t.Error("it does not apply to what it names")
	}
}
