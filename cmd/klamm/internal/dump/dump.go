// Package dump prints a broker's files for klamm dump. It needs no broker and
// changes nothing. One goroutine uses a Printer.
package dump

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/cmd/klamm/internal/decode"
	"github.com/klamm/klamm/log/inspect"
)

// Printer prints files and folders, and remembers whether any was damaged.
type Printer struct {
	Out           io.Writer
	Records, JSON bool
	Damaged       bool
}

// Print prints a log dir, a partition's folder or one file.
func (p *Printer) Print(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	_, kind, _ := inspect.Kind(path)
	switch {
	case info.IsDir():
		err = p.folder(path)
	case kind == ".log" || filepath.Ext(path) == ".log":
		err = p.batches(path)
	default:
		err = p.entries(path)
	}
	if errors.Is(err, inspect.ErrDamaged) {
		p.Damaged = true
		if p.JSON {
			return show.JSONLine(p.Out, map[string]string{"path": path, "damage": err.Error()})
		}
		_, err = fmt.Fprintf(p.Out, "%s is %v\n", show.Text(path), err)
	}
	return err
}

// segmentsIn finds the segments in a folder, and with depth 1 in its folders too.
func segmentsIn(dir string, depth int) (paths []string, _ error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if _, _, named := inspect.Kind(path); named && filepath.Ext(path) == ".log" {
			paths = append(paths, path)
		} else if entry.IsDir() && depth > 0 && strings.Contains(entry.Name(), "-") { // which lost+found does not
			below, belowErr := segmentsIn(path, depth-1)
			paths, err = append(paths, below...), cmp.Or(err, belowErr)
		}
	}
	return paths, err
}

func (p *Printer) folder(dir string) error {
	paths, err := segmentsIn(dir, 1)
	if err != nil {
		return err
	}
	if len(paths) == 0 {
		return fmt.Errorf("%s holds no segment; name a log dir, a partition's folder or one of its files", dir)
	}
	if p.Records {
		for _, path := range paths {
			p.Heading(path)
			if err := p.Print(path); err != nil {
				return err
			}
		}
		return nil
	}
	table := show.NewTable("SEGMENT", "FIRST", "LAST", "BATCHES", "RECORDS", "SIZE", "NEWEST", "STATE")
	var problems []string
	for _, path := range paths {
		s, err := inspect.Check(path)
		if errors.Is(err, os.ErrNotExist) { // a running broker has just removed it
			continue
		} else if err != nil {
			return err
		}
		name, _ := filepath.Rel(dir, path)
		state := "ok"
		for _, problem := range s.Problems {
			p.Damaged, state, problems = true, "DAMAGED", append(problems, show.Text(name+": "+problem))
		}
		if p.JSON {
			if err := show.JSONLine(p.Out, s); err != nil {
				return err
			}
		}
		table.Row(name, show.Known(s.FirstOffset), show.Known(s.LastOffset), s.Batches, s.Records, show.Size(s.Bytes), stamp(s.MaxTimestamp), state)
	}
	if !p.JSON {
		table.Write(p.Out)
		if len(problems) > 0 {
			fmt.Fprintf(p.Out, "\n%s\n", strings.Join(problems, "\n"))
		}
	}
	return nil
}

// Heading names a path above its content, unless that is JSON.
func (p *Printer) Heading(path string) {
	if !p.JSON {
		fmt.Fprintf(p.Out, "== %s\n", show.Text(path))
	}
}

func stamp(millis int64) string {
	if t := show.Stamp(millis); !t.IsZero() {
		return show.Time(t)
	}
	return "-"
}

func (p *Printer) entries(path string) error {
	e, err := inspect.ReadEntries(path)
	if e.Columns == nil {
		return err
	}
	var headings []string
	for _, column := range e.Columns {
		headings = append(headings, strings.ToUpper(strings.ReplaceAll(column, "_", " ")))
	}
	table := show.NewTable(headings...)
	for _, row := range e.Rows {
		cells, object := make([]any, len(row)), map[string]int64{}
		for i, column := range e.Columns {
			cells[i], object[column] = show.Known(row[i]), row[i]
			if column == "timestamp" {
				cells[i] = stamp(row[i])
			}
		}
		if !p.JSON {
			table.Row(cells...)
		} else if err := show.JSONLine(p.Out, object); err != nil {
			return err
		}
	}
	if !p.JSON {
		table.Write(p.Out)
	}
	return err
}

// batches has columns of fixed width, because a segment can hold millions.
func (p *Printer) batches(path string) error {
	layout := fmt.Sprintf("%%-21v  %%7v  %%10v  %%8v  %%5v  %%-6v  %%-%dv  %%v\n", len(stamp(0)))
	if !p.JSON {
		fmt.Fprintf(p.Out, layout, "OFFSETS", "RECORDS", "POSITION", "BYTES", "EPOCH", "CODEC", "NEWEST", "NOTES")
	}
	folder, _ := filepath.Abs(filepath.Dir(path))
	topic, _, _ := strings.Cut(filepath.Base(folder), "-") // no internal topic has a dash in its name
	return inspect.Batches(path, func(b *inspect.Batch) error {
		p.Damaged = p.Damaged || b.Damage != ""
		var records []show.Record
		if p.Records {
			b.Records(func(r inspect.Record) { records = append(records, recordOf(r)) })
		}
		for i, r := range records {
			if b.Control == "" {
				records[i].Decoded = (&decode.Decoder{}).Record(topic, r.Key, r.Value)
			}
		}
		if p.JSON {
			return show.JSONLine(p.Out, struct {
				*inspect.Batch
				Records []show.Record `json:"records,omitempty"`
			}{b, records})
		}
		_, err := fmt.Fprintf(p.Out, layout, fmt.Sprint(b.FirstOffset, "-", b.LastOffset), b.Count, b.Position, b.Bytes, b.LeaderEpoch, b.Compression, stamp(b.MaxTimestamp), notes(b))
		for _, r := range records {
			line := fmt.Sprintf("  %d  key %s  value %s", r.Offset, quoted(r.Key), quoted(r.Value))
			if r.Decoded != nil {
				line = fmt.Sprintf("  %d  %s", r.Offset, r.Decoded)
			}
			for _, h := range r.Headers {
				line += fmt.Sprintf("  %s=%s", show.Text(h.Key), quoted(h.Value))
			}
			fmt.Fprintln(p.Out, line)
		}
		return err
	})
}

// recordOf copies, since a compressed record is gone once its batch has been visited.
func recordOf(r inspect.Record) show.Record {
	record := show.Record{Offset: r.Offset, Time: show.Stamp(r.Timestamp), Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, show.Header{Key: string(h.Key), Value: bytes.Clone(h.Value)})
	}
	return record
}

func quoted(b []byte) string {
	if b == nil {
		return "null"
	}
	return strconv.Quote(string(b))
}

func notes(b *inspect.Batch) string {
	var words []string
	if b.Damage != "" {
		words = append(words, "DAMAGED: "+b.Damage)
	}
	if b.Control != "" {
		words = append(words, strings.ToUpper(b.Control))
	} else if b.Transactional {
		words = append(words, "transactional")
	}
	if b.ProducerID >= 0 {
		words = append(words, fmt.Sprintf("producer %d epoch %d", b.ProducerID, b.ProducerEpoch))
	}
	if b.Sequence >= 0 {
		words = append(words, fmt.Sprint("sequence ", b.Sequence))
	}
	if b.Format < 2 {
		words = append(words, fmt.Sprint("format ", b.Format))
	}
	return cmp.Or(strings.Join(words, ", "), "-")
}
