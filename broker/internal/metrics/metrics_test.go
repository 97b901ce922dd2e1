package metrics

import (
	"bufio"
	"strings"
	"testing"

	"github.com/klamm/klamm/broker/status"
)

func written(t *testing.T, write func(*page)) string {
	var text strings.Builder
	p := &page{out: bufio.NewWriter(&text)}
	write(p)
	if err := p.out.Flush(); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestAnUnknownLagIsLeftOutWithItsSum(t *testing.T) {
	text := written(t, func(p *page) {
		writeGroups(p, []status.Group{{Name: "g", Partitions: []status.Progress{
			{ID: status.ID{Topic: "a", Index: 0}, Lag: 3}, {ID: status.ID{Topic: "a", Index: 1}, Lag: status.Unknown}, {ID: status.ID{Topic: "b", Index: 0}, Lag: 4},
		}}})
	})
	var got []string
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, "kafka_consumergroup_lag"); ok {
			got = append(got, rest)
		}
	}
	want := `{consumergroup="g",topic="a",partition="0"} 3
{consumergroup="g",topic="b",partition="0"} 4
_sum{consumergroup="g",topic="b"} 4
`
	if strings.Join(got, "") != want {
		t.Errorf("got:\n%s", text)
	}
}
