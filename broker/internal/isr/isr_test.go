package isr

import (
	"slices"
	"testing"
	"time"
)

const lag = 30 * time.Second

func everyone(int32) bool { return true }
func nobody(int32) bool   { return false }

// tracker has broker 1 lead replicas 1, 2 and 3 from offset 100.
func tracker(isr ...int32) *Tracker {
	return New(0, LeaderState{Leader: 1, LeaderEpoch: 4, PartitionEpoch: 7, Replicas: []int32{1, 2, 3}, ISR: isr, EpochStartOffset: 100}, lag)
}

func at(replica int32, offset int64) Fetch {
	return Fetch{Replica: replica, BrokerEpoch: int64(replica) * 10, EndOffset: offset}
}

func wantMark(t *testing.T, tr *Tracker, now time.Duration, leaderEnd int64, minISR Minimum, want int64) {
	t.Helper()
	if got := tr.HighWatermark(now, leaderEnd, minISR, everyone); got != want {
		t.Fatalf("high watermark %d, want %d", got, want)
	}
}

func TestHighWatermarkIsTheLowestEndInTheISR(t *testing.T) {
	tr := tracker(1, 2, 3)
	tr.OnFetch(0, at(2, 120), 130)
	wantMark(t, tr, 0, 130, 2, Unknown)
	tr.OnFetch(0, at(3, 110), 130)
	wantMark(t, tr, 0, 130, 2, 110)
}

func TestHighWatermarkStandsStillUnderTheMinimum(t *testing.T) {
	tr := tracker(1)
	wantMark(t, tr, 0, 130, 2, Unknown)
	wantMark(t, tr, 0, 130, 1, 130)

	all := tracker(1, 2, 3)
	if all.IsUnderMinISR(5) {
		t.Fatal("a minimum above the replica count must be capped by it")
	}
}

func TestHighWatermarkWaitsForBothSidesOfAnUnconfirmedChange(t *testing.T) {
	tr := tracker(1, 2)
	tr.OnFetch(0, at(2, 105), 200)
	tr.OnFetch(0, at(3, 110), 200)
	if !tr.MaybeExpand(3, 105, everyone) {
		t.Fatal("no expansion proposed")
	}
	tr.OnFetch(0, at(2, 200), 200)
	wantMark(t, tr, 0, 200, 1, 110)
	tr.CancelProposal()
	wantMark(t, tr, 0, 200, 1, 200)

	if !tr.MaybeShrink(lag+1, 300) {
		t.Fatal("no shrink proposed")
	}
	wantMark(t, tr, lag+1, 300, 1, 200)
	tr.SetISR([]int32{1}, 8)
	wantMark(t, tr, lag+1, 300, 1, 300)
}

func TestHighWatermarkWaitsForALiveFollowerThatKeepsUp(t *testing.T) {
	tr := tracker(1)
	tr.OnFetch(0, at(2, 100), 100)
	wantMark(t, tr, lag, 150, 1, 100)
	wantMark(t, tr, lag+1, 150, 1, 150)
	if got := tr.HighWatermark(0, 150, 1, nobody); got != 150 {
		t.Fatalf("a dead follower holds the high watermark at %d", got)
	}
}

func TestExpandNeedsTheHighWatermarkTheEpochStartAndLife(t *testing.T) {
	for _, c := range []struct {
		name         string
		offset, mark int64
		alive        func(int32) bool
		want         bool
	}{
		{"caught up", 120, 120, everyone, true},
		{"below the high watermark", 119, 120, everyone, false},
		{"below the epoch's start", 99, 90, everyone, false},
		{"dead", 120, 120, nobody, false},
	} {
		tr := tracker(1, 2)
		tr.OnFetch(0, at(3, c.offset), 130)
		if got := tr.MaybeExpand(3, c.mark, c.alive); got != c.want {
			t.Errorf("%s: expanded = %v", c.name, got)
		}
	}
}

func TestProposalNamesTheBrokerEpochOfTheFetch(t *testing.T) {
	tr := tracker(1, 2)
	tr.OnFetch(0, at(3, 100), 100)
	tr.MaybeExpand(3, 100, everyone)
	tr.OnFetch(0, Fetch{Replica: 3, BrokerEpoch: 99}, 100) // it came back with an empty disk
	want := []Member{{1, Unknown}, {2, Unknown}, {3, 30}}
	if p := tr.Proposal(); !slices.Equal(p.Members, want) || p.LeaderEpoch != 4 || p.PartitionEpoch != 7 {
		t.Fatalf("proposal %+v", p)
	}
	if tr.OnFetch(0, at(3, 100), 100) {
		t.Fatal("a late fetch from before the restart was counted")
	}
	if tr.MaybeShrink(2*lag, 200) {
		t.Fatal("a second proposal while one is out")
	}
}

func TestLagCountsFromWhenAFollowerFellBehind(t *testing.T) {
	tr := tracker(1, 2)
	tr.OnFetch(0, at(2, 100), 100)
	if tr.MaybeShrink(time.Hour, 100) {
		t.Fatal("shrank an idle partition")
	}
	tr.OnAppend(time.Hour, 100)
	if tr.MaybeShrink(time.Hour+lag, 101) {
		t.Fatal("shrank before the lag was over")
	}
	tr.OnAppend(time.Hour+lag, 101)
	if !tr.MaybeShrink(time.Hour+lag+1, 102) {
		t.Fatal("later appends kept a silent follower in")
	}
}

func TestAFollowerOneFetchBehindKeepsUp(t *testing.T) {
	tr := tracker(1, 2)
	for i := range int64(100) {
		now := time.Duration(i) * time.Second
		tr.OnFetch(now, at(2, 100+i), 101+i)
		if tr.MaybeShrink(now, 101+i) {
			t.Fatalf("shrank after %v", now)
		}
	}
}

func TestCommitIgnoresAnOlderPartitionEpoch(t *testing.T) {
	tr := tracker(1, 2, 3)
	tr.SetISR([]int32{1}, 7)
	if len(tr.ISR()) != 3 {
		t.Fatalf("ISR %v", tr.ISR())
	}
}

func TestMinimum(t *testing.T) {
	for _, c := range []struct {
		setting                Minimum
		replicas, adding, want int
	}{{DefaultMinimum, 1, 0, 1}, {DefaultMinimum, 2, 0, 1}, {DefaultMinimum, 3, 0, 2}, {DefaultMinimum, 3, 2, 1}, {DefaultMinimum, 6, 3, 2}, {1, 3, 0, 1}, {3, 2, 0, 2}} {
		if got := c.setting.For(c.replicas, c.adding); got != c.want {
			t.Errorf("%+v: %d", c, got)
		}
	}
}
