package move

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
)

// checkNothingHidden fails if ACLs hide a topic from this user, since its replicas would stay on the
// leaving brokers. Metadata silently omits such topics, but DescribeLogDirs lists them.
func checkNothingHidden(ctx context.Context, client *kgo.Client, snapshot cluster.Snapshot, disks cluster.Disks) error {
	listed := map[string]bool{}
	for _, topic := range snapshot.Topics {
		listed[topic.Name] = true
	}
	request := kmsg.NewPtrMetadataRequest()
	for _, disk := range disks {
		for id := range disk.Sizes {
			if !listed[id.Topic] {
				listed[id.Topic] = true
				request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &id.Topic})
			}
		}
	}
	if request.Topics == nil {
		return nil
	}
	// When requested by name, a hidden topic gives a different error than the leftover logs of a
	// deleted one.
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return fmt.Errorf("asking for topics: %w", err)
	}
	for _, topic := range response.Topics {
		if topic.ErrorCode == kerr.TopicAuthorizationFailed.Code && topic.Topic != nil {
			return fmt.Errorf("ACLs hide the topic %s, so its replicas would stay behind; run this as a user who may describe every topic", *topic.Topic)
		}
	}
	return nil
}
