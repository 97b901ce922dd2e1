package show

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// Table aligns rows under a heading. A column of numbers or sizes is set to the right.
type Table struct {
	rows [][]string
	text map[int]bool // columns that hold more than numbers
}

// NewTable starts a table. With no headings it is a list of labelled values.
func NewTable(headings ...string) *Table {
	t := &Table{text: map[int]bool{}}
	if len(headings) > 0 {
		t.rows = append(t.rows, headings)
	} else {
		t.text[1] = true
	}
	return t
}

// Row adds a row. A nil or empty cell shows as "-", so every line has as many fields.
func (t *Table) Row(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		switch value := cell.(type) {
		case nil:
		case int, int16, int32, int64, Size, Percent, Rate, AtLeast:
			row[i] = fmt.Sprint(value)
		case []int32:
			row[i], t.text[i] = IDs(value), true
		default:
			row[i], t.text[i] = Text(fmt.Sprint(value)), true
		}
		row[i] = cmp.Or(row[i], "-")
	}
	t.rows = append(t.rows, row)
}

// Known returns n as a table cell, or an empty cell if n is negative.
func Known[N int | int32 | int64](n N) any {
	if n < 0 {
		return nil
	}
	return n
}

// AtLeast is a sum that lacks some of its parts.
type AtLeast int64

func (n AtLeast) String() string { return fmt.Sprintf("%d+", int64(n)) }

// Write prints the table.
func (t *Table) Write(out io.Writer) {
	widths := map[int]int{}
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range t.rows {
		var line strings.Builder
		for i, cell := range row {
			if t.text[i] || i == 0 {
				fmt.Fprintf(&line, "%-*s  ", widths[i], cell)
			} else {
				fmt.Fprintf(&line, "%*s  ", widths[i], cell)
			}
		}
		fmt.Fprintln(out, strings.TrimRight(line.String(), " "))
	}
}
