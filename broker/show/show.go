// Package show writes what commands print: aligned tables, JSON, sizes and
// times. Text from the cluster reaches a terminal only through Text, so a group
// id cannot move the cursor or break a table. Its functions are safe for
// concurrent use; a Table is for one goroutine. It is not a public API.
package show

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// JSON writes value as one indented document.
func JSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// JSONLine writes value on one line, for streams.
func JSONLine(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Text escapes what a terminal would act on or could not print.
func Text(s string) string {
	var safe strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			safe.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			safe.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return safe.String()
}

// Word quotes s for a shell if it needs it, for commands that the reader may paste.
func Word(s string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./@+-:,="
	if s != "" && strings.Trim(s, plain) == "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// Count is "1 broker" or "2 brokers".
func Count[N int | int32 | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	if strings.HasSuffix(noun, "ch") {
		noun += "e"
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// IDs is "1,2,3", in the order given.
func IDs(ids []int32) string {
	words := make([]string, len(ids))
	for i, id := range ids {
		words[i] = strconv.Itoa(int(id))
	}
	return strings.Join(words, ",")
}

// Some lists the first few names and counts the rest.
func Some(names []string) string {
	const few = 5
	if len(names) <= few {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
}

// Time is a moment in the local zone, in a form that ParseTime reads.
func Time(t time.Time) string { return t.Local().Format("2006-01-02T15:04:05.000Z07:00") }

// Age is a duration, no finer than a reader cares about.
func Age(d time.Duration) string {
	if d < time.Second {
		return max(d, 0).Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
