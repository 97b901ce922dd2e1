package ledger

import (
	"maps"
	"slices"
	"testing"
)

// soundHistory has one write of each outcome. Of the two unknown ones, one is stored.
func soundHistory() History {
	final := []Record{{0, Value{1, 0}}, {1, Value{2, 0}}, {2, Value{1, 1}}, {3, Value{1, 2}}}
	return History{
		Writes: []Write{
			{Value{1, 0}, Acknowledged, 0, true},
			{Value{1, 1}, Unknown, -1, true},
			{Value{1, 1}, Acknowledged, 2, true},
			{Value{1, 2}, Acknowledged, 3, true},
			{Value{2, 0}, Unknown, -1, false},
			{Value{2, 1}, Unknown, -1, false},
			{Value{2, 2}, Rejected, -1, false},
		},
		Consumed: slices.Clone(final[:2]),
		Latest:   []int64{1, 1, 3},
		Final:    final,
	}
}

func TestCheckFindsEachAnomalyAndNoOther(t *testing.T) {
	if found := Check(soundHistory()); len(found) > 0 {
		t.Fatalf("a sound history has findings: %v", found)
	}
	for _, test := range []struct {
		want   Anomaly
		damage func(*History)
	}{
		{Lost, func(h *History) { h.Final = h.Final[:3] }},
		{Moved, func(h *History) { h.Writes = append(h.Writes, Write{Value{1, 2}, Acknowledged, 9, true}) }},
		{Duplicated, func(h *History) { h.Final = append(h.Final, Record{4, Value{1, 2}}) }},
		{Reordered, func(h *History) {
			h.Final[2].Value, h.Final[3].Value = h.Final[3].Value, h.Final[2].Value
			h.Writes[2].Offset, h.Writes[3].Offset = 3, 2
		}},
		{Resurrected, func(h *History) { h.Final = append(h.Final, Record{4, Value{2, 2}}) }},
		{Invented, func(h *History) { h.Final = append(h.Final, Record{4, Value{7, 7}}) }},
		{Gap, func(h *History) { h.Final = append(h.Final, Record{5, Value{2, 1}}) }},
		{Rewritten, func(h *History) { h.Consumed[1].Value = Value{2, 1} }},
		{Skipped, func(h *History) { h.Consumed = append(h.Consumed, h.Final[3]) }},
		{Skipped, func(h *History) { h.Consumed = append(h.Consumed, h.Final[1]) }},
		{OffsetFell, func(h *History) { h.Latest = append(h.Latest, 2) }},
		{OffsetFell, func(h *History) { h.Latest = append(h.Latest, 5) }},
		{ReplyWasWrong, func(h *History) { h.BadReplies = []string{"an error with offset 0"} }},
	} {
		h := soundHistory()
		test.damage(&h)
		if found := Check(h); !slices.Equal(slices.Collect(maps.Keys(found)), []Anomaly{test.want}) {
			t.Errorf("want only %q, found %v", test.want, found)
		}
	}
}
