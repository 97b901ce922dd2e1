package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/integration/internal/harness"
)

const statusTime, scrapeTime = "s for klamm status", "s for the slowest broker's scrape"

// growGroups has the groups make their first commits, 64 at a time.
func growGroups(s *side, groups int) func() {
	for _, b := range s.Brokers {
		b.Settings["klamm.http.address"] = fmt.Sprint("127.0.0.1:", harness.FreePort(s.t))
		b.Restart()
	}
	var offsets kadm.Offsets
	offsets.AddOffset(s.createTopic(1), 0, 0, -1)
	admin := s.Admin()
	harness.Eventually(s.t, "the offsets topic", func() error { return admin.CommitAllOffsets(harness.Context(s.t), "group-0", offsets) })
	s.WaitHealthy()
	return func() {
		defer admin.Close()
		var commits errgroup.Group
		commits.SetLimit(64)
		for i := range groups {
			commits.Go(func() error { return admin.CommitAllOffsets(s.t.Context(), fmt.Sprint("group-", i), offsets) })
		}
		harness.Check(s.t, commits.Wait())
	}
}

// measureManyGroups fails unless both the status and the scrapes show every group.
func measureManyGroups(s *side, groups int) []figure {
	start := time.Now()
	output, status := s.Klamm("status", "--json")
	figures := []figure{{statusTime, time.Since(start).Seconds()}}
	if shown := strings.Count(output, `"group-`); status != 0 || shown < groups {
		s.t.Errorf("klamm status ends with %d and shows %d groups: %.300s", status, shown, output)
	}
	slowest, lags := time.Duration(0), 0
	for _, b := range s.Brokers {
		start = time.Now()
		lags += strings.Count(scrape(s.t, b), "\nkafka_consumergroup_lag{")
		slowest = max(slowest, time.Since(start))
	}
	if lags < groups {
		s.t.Errorf("the scrapes have the lag of %d groups of %d", lags, groups)
	}
	return append(figures, figure{scrapeTime, slowest.Seconds()})
}

func scrape(t harness.T, b *harness.Broker) string {
	request, err := http.NewRequestWithContext(harness.Context(t), http.MethodGet, "http://"+b.Settings["klamm.http.address"]+"/metrics", nil)
	harness.Check(t, err)
	response, err := http.DefaultClient.Do(request)
	harness.Check(t, err)
	page, err := io.ReadAll(response.Body)
	harness.Check(t, errors.Join(err, response.Body.Close()))
	return string(page)
}
