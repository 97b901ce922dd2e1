package pipe

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/cmd/klamm/internal/decode"
)

// Printer is a Sink that writes text.
type Printer struct {
	*bufio.Writer
	// Decoder, if set, shows what the records of internal topics mean: beside their bytes in JSON, and
	// otherwise in place of the layout.
	Decoder   *decode.Decoder
	formatter *kgo.RecordFormatter // nil for JSON
	terminal  bool
	line      []byte
}

// NewJSONPrinter prints one object for each record.
func NewJSONPrinter(out io.Writer) *Printer {
	return &Printer{Writer: bufio.NewWriterSize(out, 64<<10)}
}

// NewPrinter prints in a layout such as `%k %v\n`. For a terminal it escapes what records hold.
func NewPrinter(out io.Writer, layout string, terminal bool) (*Printer, error) {
	formatter, err := kgo.NewRecordFormatter(withDefaults(layout))
	if err != nil {
		return nil, fmt.Errorf("--format: %w", err)
	}
	p := NewJSONPrinter(out)
	p.formatter, p.terminal = formatter, terminal
	return p, nil
}

// withDefaults lets %h and %d stand alone, which the library does not.
func withDefaults(layout string) string {
	return strings.NewReplacer("%%", "%%", "%h{", "%h{", "%d{", "%d{",
		"%h", "%h{%k=%v }", "%d", "%d{go[2006-01-02T15:04:05.000Z07:00]}").Replace(layout)
}

func (p *Printer) Write(r *kgo.Record) error {
	var decoded json.RawMessage
	if p.Decoder != nil {
		decoded = p.Decoder.Record(r.Topic, r.Key, r.Value)
	}
	if p.formatter == nil {
		record := show.Record{Decoded: decoded, Topic: r.Topic, Partition: &r.Partition, Offset: r.Offset, Time: show.Stamp(r.Timestamp.UnixMilli()), Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, show.Header{Key: h.Key, Value: h.Value})
		}
		return show.JSONLine(p.Writer, record)
	}
	if decoded != nil {
		_, err := fmt.Fprintf(p.Writer, "%s\n", decoded)
		return err
	}
	if p.terminal {
		r = escaped(*r)
	}
	p.line = p.formatter.AppendRecord(p.line[:0], r)
	_, err := p.Writer.Write(p.line)
	return err
}

func escaped(r kgo.Record) *kgo.Record {
	text := func(b []byte) []byte { return []byte(show.Text(string(b))) }
	r.Key, r.Value, r.Headers = text(r.Key), text(r.Value), slices.Clone(r.Headers)
	for i, h := range r.Headers {
		r.Headers[i] = kgo.RecordHeader{Key: show.Text(h.Key), Value: text(h.Value)}
	}
	return &r
}
