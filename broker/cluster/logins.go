package cluster

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/coordinator/trouble"
)

// ReadLogins asks a client's seed brokers for their trouble with logins, and returns it by broker. It needs
// no metadata, which a broker in such trouble may lack. One that does not answer, denies the request or keeps
// no such record is left out.
func ReadLogins(ctx context.Context, client *kgo.Client) map[int32]trouble.Report {
	reports := map[int32]trouble.Report{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, seed := range client.SeedBrokers() {
		asking.Go(func() {
			request := &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}}
			tagged.LoginTrouble.Set(&request.UnknownTags)
			response, err := request.RequestWith(ctx, seed)
			if err != nil {
				return
			}
			if report := tagged.JSON[trouble.Report](tagged.LoginTrouble, &response.UnknownTags); report != nil {
				mu.Lock()
				defer mu.Unlock()
				reports[report.Broker] = *report
			}
		})
	}
	asking.Wait()
	return reports
}
