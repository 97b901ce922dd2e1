package settings

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// kind is a setting's type, numbered as on the wire.
type kind kmsg.ConfigType

const (
	boolean  = kind(kmsg.ConfigTypeBoolean)
	text     = kind(kmsg.ConfigTypeString)
	short    = kind(kmsg.ConfigTypeShort)
	integer  = kind(kmsg.ConfigTypeInt)
	long     = kind(kmsg.ConfigTypeLong)
	double   = kind(kmsg.ConfigTypeDouble)
	list     = kind(kmsg.ConfigTypeList)
	class    = kind(kmsg.ConfigTypeClass)
	password = kind(kmsg.ConfigTypePassword)
)

// value is a parsed setting.
type value struct {
	text   string // as Kafka prints it
	number int64
	real   float64
	null   bool
}

func numberValue(n int64) value { return value{text: strconv.FormatInt(n, 10), number: n} }

func (v value) isTrue() bool { return v.text == "true" }

func (v value) items() []string { return splitList(v.text) }

// splitList splits at commas and trims each item. Empty text has no items.
func splitList(s string) []string {
	if s == "" {
		return nil
	}
	items := strings.Split(s, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return items
}

// bits is the width of a whole-number kind, and 0 for any other.
func (k kind) bits() int {
	switch k {
	case short:
		return 16
	case integer:
		return 32
	case long:
		return 64
	default:
		return 0
	}
}

func (k kind) parse(raw string) (v value, ok bool) {
	raw = strings.TrimSpace(raw)
	switch k {
	case boolean:
		raw = strings.ToLower(raw)
		return value{text: raw}, raw == "true" || raw == "false"
	case short, integer, long:
		n, err := strconv.ParseInt(raw, 10, k.bits())
		return numberValue(n), err == nil
	case double:
		f, err := strconv.ParseFloat(raw, 64)
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return value{}, false
		}
		return value{text: FormatDouble(f), real: f}, true
	case list:
		return value{text: strings.Join(splitList(raw), ",")}, true
	default:
		return value{text: raw}, true
	}
}

// FormatDouble prints as Java does, because tools compare described values as text.
func FormatDouble(f float64) string {
	format := byte('E')
	if size := math.Abs(f); size == 0 || size >= 1e-3 && size < 1e7 {
		format = 'f'
	}
	digits, exponent, scientific := strings.Cut(strconv.FormatFloat(f, format, -1, 64), "E")
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	if !scientific {
		return digits
	}
	power, _ := strconv.Atoi(exponent)
	return digits + "E" + strconv.Itoa(power)
}

// rule narrows the values of a kind.
type rule struct {
	words  string           // what is allowed, to follow "it must be"
	accept func(value) bool // nil accepts all
	floor  *int64           // for a whole number whose ceiling is its kind's
}

var (
	anything = rule{}
	fraction = rule{words: "a number from 0 to 1", accept: func(v value) bool { return v.real >= 0 && v.real <= 1 }}
	positive = rule{words: "a number above 0", accept: func(v value) bool { return v.real > 0 }}
)

func atLeast(low int64) rule {
	return rule{floor: &low, accept: func(v value) bool { return v.number >= low }}
}

func between(low, high int64) rule {
	return rule{
		words:  fmt.Sprintf("a whole number from %d to %d", low, high),
		accept: func(v value) bool { return v.number >= low && v.number <= high },
	}
}

func oneOf(choices ...string) rule {
	return rule{
		words:  "one of " + strings.Join(choices, ", "),
		accept: func(v value) bool { return slices.Contains(choices, v.text) },
	}
}

func someOf(choices ...string) rule {
	return rule{
		words: "a comma-separated list drawn from " + strings.Join(choices, ", "),
		accept: func(v value) bool {
			return !slices.ContainsFunc(v.items(), func(item string) bool { return !slices.Contains(choices, item) })
		},
	}
}

// allows says in words which values the row takes.
func (r row) allows() string {
	switch bits := r.kind.bits(); {
	case r.allowed.words != "":
		return r.allowed.words
	case bits > 0:
		high := int64(math.MaxInt64) >> (64 - bits)
		low := -high - 1
		if r.allowed.floor != nil {
			low = *r.allowed.floor
		}
		return between(low, high).words
	case r.kind == boolean:
		return "true or false"
	case r.kind == double:
		return "a number"
	default:
		return "text"
	}
}

// read parses and checks one value. Its error is a sentence that starts with the
// setting's name and holds no secret.
func (d *setting) read(raw string) (value, error) {
	v, parsed := d.kind.parse(raw)
	if d.support == refused {
		if parsed && d.harmless(v) {
			return v, nil
		}
		remedy := "Remove the setting"
		if d.allowed.words != "" {
			remedy += " or make it " + d.allowed.words
		} else if d.defaultValue.text != "" {
			remedy += " or make it " + d.defaultValue.text
		}
		return value{}, fmt.Errorf("%s is %s, which klamm refuses to ignore. %s %s", d.name, d.quote(raw), d.help, remedy)
	}
	if !parsed || d.allowed.accept != nil && !d.allowed.accept(v) {
		return value{}, fmt.Errorf("%s is %s; it must be %s%s", d.name, d.quote(raw), d.allows(), syntaxHint(raw))
	}
	return v, nil
}

// harmless reports whether a refused setting with this value asks for nothing.
func (d *setting) harmless(v value) bool {
	if d.allowed.accept != nil {
		return d.allowed.accept(v)
	}
	return v.text == d.defaultValue.text || v.text == ""
}

// quote prepares a value for a message.
func (d *setting) quote(raw string) string {
	const limit = 120
	// A stray backslash or quote can draw the next line's secret into this value.
	lower := strings.ToLower(raw)
	if d.kind == password || d.concealed || slices.ContainsFunc([]string{"password", "secret", "jaas", ".key"}, func(s string) bool { return strings.Contains(lower, s) }) {
		return "[hidden]"
	}
	raw = strings.TrimSpace(raw)
	if raw == "" {
		return "empty"
	}
	if len(raw) > limit {
		raw = strings.ToValidUTF8(raw[:limit], "") + "..."
	}
	return strconv.Quote(raw)
}

// syntaxHint names a piece of another file format's syntax that appears in raw, or returns "".
func syntaxHint(raw string) string {
	raw = strings.TrimSpace(raw)
	switch {
	case strings.Contains(raw, " #") || strings.Contains(raw, "\t#"):
		return " (a comment needs a line of its own; here it is part of the value)"
	case len(raw) > 1 && strings.ContainsAny(raw[:1], `"'`) && raw[0] == raw[len(raw)-1]:
		return " (the quotes are part of the value)"
	default:
		return ""
	}
}
