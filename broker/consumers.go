package broker

import (
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/consumergroup"
)

// consumerEnv gives groups of the consumer protocol (KIP-848) their settings, and the topics and ACLs.
type consumerEnv struct {
	settings  *settings.Settings
	assignors []string
	configs   *liveconfig.Groups
	metadata  *metadata.Cache
	acls      *acl.Authorizer

	mu sync.Mutex
	// catalog was made of topics and of the ACLs of aclVersion. image is the last that had those topics.
	catalog    *consumergroup.Catalog
	topics     []consumergroup.Topic
	aclVersion uint64
	image      *metadata.Image
}

func (c *consumerEnv) Config(group string) consumergroup.ConsumerConfig {
	s, overrides := c.settings, c.configs.Overrides(group)
	return consumergroup.ConsumerConfig{
		SessionTimeout:     s.OfGroup(overrides, settings.ConsumerSessionTimeout),
		HeartbeatInterval:  s.OfGroup(overrides, settings.ConsumerHeartbeatInterval),
		AssignmentInterval: s.OfGroup(overrides, settings.ConsumerAssignmentInterval),
		MaxSize:            s.Int(settings.ConsumerMaxSize),
		Assignors:          c.assignors,
	}
}

// Catalog keeps the last one if only leaders and ISRs have changed, so that no group looks at its
// subscriptions again.
func (c *consumerEnv) Catalog() *consumergroup.Catalog {
	c.mu.Lock()
	defer c.mu.Unlock()
	image, aclVersion := c.metadata.Image(), c.acls.Version()
	changed := c.catalog == nil || aclVersion != c.aclVersion
	if image != c.image {
		var topics []consumergroup.Topic
		for _, t := range image.Topics() {
			if t.ID != ([16]byte{}) {
				topics = append(topics, consumergroup.Topic{Name: t.Name, ID: t.ID, Partitions: int32(len(t.Partitions))})
			}
		}
		changed = changed || !slices.Equal(topics, c.topics)
		c.image, c.topics = image, topics
	}
	if changed {
		var mayDescribe func(consumergroup.Client, string) bool
		if c.acls != nil {
			mayDescribe = c.mayDescribe
		}
		c.catalog, c.aclVersion = consumergroup.NewCatalog(c.topics, mayDescribe), aclVersion
	}
	return c.catalog
}

func (c *consumerEnv) mayDescribe(client consumergroup.Client, topic string) bool {
	return c.acls.Caller(client.Principal, strings.TrimPrefix(client.Host, "/"), kmsg.ConsumerGroupHeartbeat).Could(acl.Describe, acl.Topic(topic))
}
