package show

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Percent is a share out of 100.
type Percent int

func (p Percent) String() string { return strconv.Itoa(int(p)) + "%" }

// Rate is an amount by the second. One above zero never shows as 0.
type Rate float64

func (r Rate) String() string {
	if r == 0 || r >= 99.95 {
		return fmt.Sprintf("%.0f", float64(r))
	}
	return fmt.Sprintf("%.1f", max(float64(r), 0.1))
}

// Size is a number of bytes, as a table cell or a flag. A negative one is unknown.
type Size int64

func (s Size) String() string {
	if s < 0 {
		return "-"
	}
	if s < 1000 {
		return fmt.Sprintf("%d B", s)
	}
	value, unit := float64(s)/1000, 0
	for ; value >= 999.95; unit++ {
		value /= 1000
	}
	return fmt.Sprintf("%.1f %cB", value, "kMGTPE"[unit])
}

var sizeUnits = map[string]float64{
	"": 1, "b": 1, "k": 1e3, "kb": 1e3, "m": 1e6, "mb": 1e6, "g": 1e9, "gb": 1e9,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30,
}

// Set reads "512", "1.5MB" or "16KiB".
func (s *Size) Set(text string) error {
	lower := strings.ToLower(text)
	digits := strings.TrimRight(lower, "kmgib")
	unit, known := sizeUnits[lower[len(digits):]]
	number, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	bytes := number * unit
	if valid := known && err == nil && (bytes == 0 || bytes >= 1) && bytes < math.MaxInt64; !valid {
		return errors.New("want a size such as 512, 64kB, 16KiB or 1.5MB")
	}
	*s = Size(bytes)
	return nil
}

// Type names the flag's value in help.
func (*Size) Type() string { return "size" }

// ParseTime reads a date, a date and time with or without a zone, "@" and
// milliseconds since 1970, or a duration such as "90m" before now.
func ParseTime(text string, now time.Time) (time.Time, bool) {
	if digits, found := strings.CutPrefix(text, "@"); found {
		millis, err := strconv.ParseInt(digits, 10, 64)
		return time.UnixMilli(millis), err == nil && millis >= 0
	}
	if days, found := strings.CutSuffix(text, "d"); found {
		n, err := strconv.ParseUint(strings.TrimPrefix(days, "-"), 10, 16)
		return now.AddDate(0, 0, -int(n)), err == nil
	}
	if ago, err := time.ParseDuration(text); err == nil && !strings.HasPrefix(text, "+") {
		return now.Add(-ago.Abs()), true
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}
