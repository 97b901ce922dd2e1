package isr

import (
	"slices"
	"testing"
	"time"
)

func TestLagsGrowFromTheFirstMissedAppend(t *testing.T) {
	tr := tracker(1, 2)
	want := func(now time.Duration, leaderEnd int64, lags ...Lag) {
		t.Helper()
		if got := tr.Lags(now, leaderEnd); !slices.Equal(got, lags) {
			t.Errorf("after %v the lags are %v, want %v", now, got, lags)
		}
	}
	unheardOf := Lag{3, Unknown, Unknown}
	want(time.Second, 100, Lag{2, Unknown, time.Second}, unheardOf)
	tr.OnFetch(time.Second, at(2, 100), 100)
	want(time.Hour, 100, Lag{2, 0, 0}, unheardOf)
	tr.OnAppend(time.Hour, 100)
	tr.OnFetch(time.Hour, at(3, 40), 107)
	want(time.Hour+time.Minute, 107, Lag{2, 7, time.Minute}, Lag{3, 67, Unknown})
}
