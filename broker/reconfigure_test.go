package broker

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/log"
)

// via is the cluster as a client of that address has it.
func (c cluster) via(address string) cluster {
	c.addresses = []string{address}
	return c
}

// alter sets dynamic settings of broker 1, each written "key=value".
func (c cluster) alter(settings ...string) error { return c.alterBroker("1", settings...) }

func (c cluster) alterBroker(id string, settings ...string) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: id}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: &value})
	}
	response := c.request(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}})
	if result := response.(*kmsg.IncrementalAlterConfigsResponse).Resources[0]; result.ErrorCode != 0 {
		return fmt.Errorf("%w: %s", kerr.ErrorForCode(result.ErrorCode), *result.ErrorMessage)
	}
	return nil
}

func TestFetchersAndTheCleanerFollowDynamicSettings(t *testing.T) {
	c := startCluster(t, 2, "log.cleaner.backoff.ms=3600000")
	c.createTopic("t", 3)

	c.must(c.via(c.addresses[1]).alterBroker("2", "num.replica.fetchers=3"))
	c.eventually(func() error {
		stacks := make([]byte, 1<<20)
		if fetchers := strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "follower.(*fetcher).run("); fetchers != 3 {
			return fmt.Errorf("%d fetchers run", fetchers)
		}
		return nil
	})

	c.must(c.alter("log.cleanup.policy=compact", "log.segment.bytes=200"))
	for range 10 {
		request := produceRequest("t", 0, 1)
		request.Topics[0].Partitions[0].Records = log.EncodeBatch([]log.Record{{Timestamp: time.Now().UnixMilli(), Key: []byte("k"), Value: []byte("v")}})
		c.must(kerr.ErrorForCode(c.request(request).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode))
	}
	size := func() (bytes int64) {
		for _, p := range c.request(&kmsg.DescribeLogDirsRequest{Version: 2}).(*kmsg.DescribeLogDirsResponse).Dirs[0].Topics[0].Partitions {
			bytes += p.Size
		}
		return bytes
	}
	before := size()
	c.must(c.alter("log.cleaner.backoff.ms=10"))
	c.eventually(func() error {
		if size() >= before {
			return fmt.Errorf("the logs still have %d bytes", before)
		}
		return nil
	})
}
