package ledger

import (
	"maps"
	"slices"
	"testing"
)

// soundHistory has one write of each outcome. Of the two unknown ones, one is stored.
func soundHistory() History {
	final := []Record{{0, Value{1, 0}, 0}, {1, Value{2, 0}, 0}, {2, Value{1, 1}, 0}, {3, Value{1, 2}, 1}}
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
		Latest:   []Answer{{Offset: 1}, {Offset: 1}, {Offset: 3}},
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
		{Duplicated, func(h *History) { h.Final = append(h.Final, Record{4, Value{1, 2}, 1}) }},
		{Reordered, func(h *History) {
			h.Final[2].Value, h.Final[3].Value = h.Final[3].Value, h.Final[2].Value
			h.Writes[2].Offset, h.Writes[3].Offset = 3, 2
		}},
		{Resurrected, func(h *History) { h.Final = append(h.Final, Record{4, Value{2, 2}, 1}) }},
		{Invented, func(h *History) { h.Final = append(h.Final, Record{4, Value{7, 7}, 1}) }},
		{Gap, func(h *History) { h.Final = append(h.Final, Record{5, Value{2, 1}, 1}) }},
		{Rewritten, func(h *History) { h.Consumed[1].Value = Value{2, 1} }},
		{Skipped, func(h *History) { h.Consumed = append(h.Consumed, h.Final[3]) }},
		{Skipped, func(h *History) { h.Consumed = append(h.Consumed, h.Final[1]) }},
		{OffsetFell, func(h *History) { h.Latest = append(h.Latest, Answer{Offset: 2}) }},
		{OffsetFell, func(h *History) { h.Latest = append(h.Latest, Answer{Offset: 5}) }},
		{ReplyWasWrong, func(h *History) { h.BadReplies = []string{"an error with offset 0"} }},
	} {
		h := soundHistory()
		test.damage(&h)
		if found := Check(h); !slices.Equal(slices.Collect(maps.Keys(found)), []Anomaly{test.want}) {
			t.Errorf("want only %q, found %v", test.want, found)
		}
	}
}

// In the sound history the latest offset has reached 3, where epoch 1 starts.
func TestOnlyKafkasFirstAnswerMayPrecedeItsEpoch(t *testing.T) {
	kafka := func(offset int64, epoch int32) Answer { return Answer{Offset: offset, Epoch: epoch, Java: true} }
	for name, test := range map[string]struct {
		answers []Answer
		falls   int
	}{
		"Kafka's first answer":                  {[]Answer{kafka(2, 1), kafka(3, 1)}, 0},
		"klamm's first answer":                  {[]Answer{{Offset: 2, Epoch: 1}}, 1},
		"Kafka's second answer":                 {[]Answer{kafka(2, 1), kafka(2, 1)}, 1},
		"Kafka gives no offset":                 {[]Answer{kafka(-1, 1)}, 1},
		"Kafka within an epoch":                 {[]Answer{kafka(2, 0)}, 1},
		"a predecessor that had shown too much": {[]Answer{{Offset: 4}, kafka(2, 1), kafka(3, 1)}, 1},
		"the same, and the log grows back":      {[]Answer{{Offset: 4}, kafka(2, 1), kafka(4, 1)}, 1},
		"the same, and Kafka starts rightly":    {[]Answer{{Offset: 4}, kafka(3, 1)}, 1},
	} {
		h := soundHistory()
		h.Latest = append(h.Latest, test.answers...)
		if found := Check(h)[OffsetFell]; len(found) != test.falls {
			t.Errorf("%s: found %q, want %d falls", name, found, test.falls)
		}
	}
}
