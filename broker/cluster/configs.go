package cluster

import (
	"context"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/status"
)

// MinISRs reads min.insync.replicas by topic. It leaves out the topics whose config cannot be read.
func MinISRs(ctx context.Context, client *kgo.Client, topics ...string) map[string]status.MinISRConfig {
	configs := map[string]status.MinISRConfig{}
	for topic, config := range topicConfig(ctx, client, "min.insync.replicas", topics...) {
		if n, err := strconv.Atoi(config.MaybeValue()); err == nil {
			configs[topic] = status.MinISRConfig{Value: n, IsDefault: config.Source == kmsg.ConfigSourceDefaultConfig}
		}
	}
	return configs
}

// MaxMessageBytes reads a topic's max.message.bytes, or returns 0 if it cannot.
func MaxMessageBytes(ctx context.Context, client *kgo.Client, topic string) int {
	config := topicConfig(ctx, client, "max.message.bytes", topic)[topic]
	n, _ := strconv.Atoi(config.MaybeValue())
	return n
}

func topicConfig(ctx context.Context, client *kgo.Client, key string, topics ...string) map[string]kadm.Config {
	found := map[string]kadm.Config{}
	described, _ := kadm.NewClient(client).DescribeTopicConfigs(ctx, topics...)
	for _, topic := range described {
		for _, config := range topic.Configs {
			if config.Key == key {
				found[topic.Name] = config
			}
		}
	}
	return found
}
