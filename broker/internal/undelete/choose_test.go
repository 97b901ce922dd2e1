package undelete

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/coordinator/deleted"
)

func TestTheChoiceOfLeader(t *testing.T) {
	whole := replicaCopy{End: 10, HighWatermark: 8, LastEpoch: 1}
	with := func(change func(*replicaCopy)) *replicaCopy {
		c := whole
		change(&c)
		return &c
	}
	longer := with(func(c *replicaCopy) { c.End = 12 })
	open := with(func(c *replicaCopy) { c.OpenTransactions = 1 })
	for name, test := range map[string]struct {
		// Brokers 1 and 2 were in sync, and 3 was not. One that is not listed is down, and nil has no copy.
		copies    map[int32]*replicaCopy
		want      string
		wantsLoss string
	}{
		"equal copies":         {map[int32]*replicaCopy{1: &whole, 2: &whole, 3: &whole}, "[1 2 3] [1 2]", ""},
		"the longer in sync":   {map[int32]*replicaCopy{1: &whole, 2: longer}, "[1 2 3] [2]", ""},
		"a longer stale one":   {map[int32]*replicaCopy{2: &whole, 3: longer}, "[1 2 3] [2]", ""},
		"an open transaction":  {map[int32]*replicaCopy{1: open, 2: open}, "[1 2 3] [1]", ""},
		"only a stale one":     {map[int32]*replicaCopy{1: nil, 3: &whole}, "[1 2 3] [3]", "on broker 2, which does not answer"},
		"lost writes":          {map[int32]*replicaCopy{1: with(func(c *replicaCopy) { c.MayLackWrites = true }), 2: nil}, "[1 2 3] [1]", "left whole"},
		"shorter than another": {map[int32]*replicaCopy{1: with(func(c *replicaCopy) { c.End, c.HighWatermark = 7, 7 }), 2: with(func(c *replicaCopy) { c.MayLackWrites = true })}, "[1 2 3] [2]", "left whole"},
		"no copy":              {map[int32]*replicaCopy{2: nil}, "[1 2 3] [2]", "come back empty"},
		"no replica runs":      {map[int32]*replicaCopy{4: &whole}, "[4 2 3] [4]", "come back empty"},
	} {
		var topic deleted.Topic
		topic.Replicas, topic.ISR = [][]int32{{1, 2, 3}}, [][]int32{{1, 2}}
		reports := map[int32]Report{}
		for broker, c := range test.copies {
			reports[broker] = Report{}
			if c != nil {
				reports[broker] = Report{Copies: []replicaCopy{*c}}
			}
		}
		c := holdingsOf(reports).choose(topic, 0)
		if got := fmt.Sprint(c.Replicas, c.ISR); got != test.want || !strings.Contains(c.loss, test.wantsLoss) || (c.loss != "") != (test.wantsLoss != "") || c.Unclean != (c.loss != "") {
			t.Errorf("%s: got %s, unclean %v, loss %q", name, got, c.Unclean, c.loss)
		}
	}
}

func TestAFailedDiskMayHoldTheWholeCopy(t *testing.T) {
	var topic deleted.Topic
	topic.Replicas, topic.ISR = [][]int32{{1, 2, 3}}, [][]int32{{1}}
	stale := []replicaCopy{{End: 5}}
	// Broker 2 has a failed disk too, but its copy is on another.
	held := holdingsOf(map[int32]Report{1: {Partial: true}, 2: {Partial: true, Copies: stale}, 3: {}, 4: {Partial: true}})
	if loss := held.choose(topic, 0).loss; !strings.Contains(loss, "may be on broker 1, which cannot read") {
		t.Errorf("the loss is %q", loss)
	}
	if got := fmt.Sprint(held.outOfReach(topic)); got != "[1]" {
		t.Errorf("out of reach: %s", got)
	}
	if c := holdingsOf(map[int32]Report{1: {Partial: true}, 2: {}}).choose(topic, 0); fmt.Sprint(c.ISR) != "[2]" {
		t.Errorf("an empty partition starts on %v", c.ISR)
	}
}

func TestTheOldestRecordsGoBeyondTheBounds(t *testing.T) {
	for _, test := range []struct{ count, bytes, left int }{{maxRecords + 5, 200, maxRecords}, {40, 1 << 20, 32}} {
		var all []deleted.Topic
		for i := range test.count + 1 {
			topic := deleted.Topic{Bytes: test.bytes}
			topic.DeletedAt, topic.KeptUntil = int64(i), 2000
			if i == test.count {
				topic.KeptUntil = 1000
			}
			all = append(all, topic)
		}
		left, over := sift(all, time.UnixMilli(1000))
		if len(left) != test.left || len(left)+len(over) != len(all) || left[0].DeletedAt != int64(test.count-1) {
			t.Errorf("%+v: %d are left, from %d, and %d go", test, len(left), left[0].DeletedAt, len(over))
		}
	}
}
