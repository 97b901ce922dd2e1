package metrics

import (
	"bufio"
	"strconv"
	"strings"
)

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// labels are a series' labels as they stand between the braces.
type labels string

func label(name, value string) labels {
	return labels(name + `="` + labelEscaper.Replace(strings.ToValidUTF8(value, "\ufffd")) + `"`)
}

func (l labels) and(name, value string) labels { return l + "," + label(name, value) }

func partitionLabels(topic labels, index int32) labels {
	return topic + `,partition="` + labels(strconv.Itoa(int(index))) + `"`
}

// page writes Prometheus's text format, one family after the other. A family without
// samples is left out.
type page struct {
	out *bufio.Writer
	// name is the current family's, and heading what has yet to precede its first sample.
	name, heading string
}

func (p *page) family(kind, name, help string) *page {
	p.name, p.heading = name, "# HELP "+name+" "+help+"\n# TYPE "+name+" "+kind+"\n"
	return p
}

func (p *page) gauge(name, help string) *page   { return p.family("gauge", name, help) }
func (p *page) counter(name, help string) *page { return p.family("counter", name, help) }

// untyped is for a name taken from other exporters whose suffix Prometheus reserves for another type.
func (p *page) untyped(name, help string) *page { return p.family("untyped", name, help) }

func (p *page) int(l labels, value int64) { p.part("", l, value) }

func (p *page) part(suffix string, l labels, value int64) {
	p.finish(strconv.AppendInt(p.begin(suffix, l), value, 10))
}

func (p *page) real(suffix string, l labels, value float64) {
	p.finish(strconv.AppendFloat(p.begin(suffix, l), value, 'g', -1, 64))
}

func (p *page) begin(suffix string, l labels) []byte {
	line := append(append(append(p.out.AvailableBuffer(), p.heading...), p.name...), suffix...)
	p.heading = ""
	if l != "" {
		line = append(append(append(line, '{'), l...), '}')
	}
	return append(line, ' ')
}

func (p *page) finish(line []byte) {
	_, _ = p.out.Write(append(line, '\n')) // the writer keeps its error for Flush
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
