package api

import (
	"context"
	"iter"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/log"
)

const (
	// autoCreateWait is how long a client waits for a topic made on its behalf. Kafka
	// answers with an error at once and has it ask again.
	autoCreateWait = 2 * time.Second
	// firstImageWait is how long a starting broker holds back an answer that would name no broker.
	firstImageWait = 2 * time.Second
)

// errNotAwaited is Kafka's answer when a change to a topic has begun and the request allows no time for it.
var errNotAwaited = errcode.New(kerr.RequestTimedOut, "the change has begun, and the request's timeout leaves no time to wait for it")

type replicas interface {
	Get(log.TopicPartition) (*partition.Partition, error)
}

type controllerStatus interface {
	IsController() bool
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

// clusterImage returns the metadata, waiting briefly if the controller has not yet sent any.
func clusterImage(ctx context.Context, cache *metadata.Cache) *metadata.Image {
	image := cache.Image()
	if len(image.Brokers) == 0 {
		ctx, cancel := context.WithTimeout(ctx, firstImageWait)
		defer cancel()
		image, _ = cache.Await(ctx, func(image *metadata.Image) bool { return len(image.Brokers) > 0 })
	}
	return image
}

// repeated says of each key whether more than one item has it.
func repeated[T any, K comparable](items []T, key func(T) K) map[K]bool {
	twice := make(map[K]bool, len(items))
	for _, item := range items {
		_, seen := twice[key(item)]
		twice[key(item)] = seen
	}
	return twice
}

// distinct returns the first item with each key.
func distinct[T any, K comparable](items []T, key func(T) K) (firsts []T) {
	seen := make(map[K]bool, len(items))
	for _, item := range items {
		if !seen[key(item)] {
			seen[key(item)], firsts = true, append(firsts, item)
		}
	}
	return firsts
}

// onController yields each topic of a request once, with the reason to refuse it, if any.
func onController[T any, K comparable](c controllerStatus, topics []T, key func(T) K) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		twice := repeated(topics, key)
		for _, topic := range distinct(topics, key) {
			var refusal error
			switch {
			case !c.IsController():
				refusal = errcode.New(kerr.NotController, "this broker is not the controller")
			case twice[key(topic)]:
				refusal = errcode.New(kerr.InvalidRequest, "the request names this topic twice")
			}
			if !yield(topic, refusal) {
				return
			}
		}
	}
}

// notAsked stands for the authorized operations of a request that does not ask for them.
const notAsked = math.MinInt32

// The operations that each type of resource has.
var (
	topicOperations = operations(kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete,
		kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs)
	groupOperations = operations(kmsg.ACLOperationRead, kmsg.ACLOperationDelete, kmsg.ACLOperationDescribe)
	// configurableGroupOperations are for the versions that came with group configs (KIP-848).
	configurableGroupOperations = groupOperations | operations(kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs)
	clusterOperations           = operations(kmsg.ACLOperationCreate, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationClusterAction,
		kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs, kmsg.ACLOperationIdempotentWrite)
)

func operations(allowed ...kmsg.ACLOperation) (bits int32) {
	for _, operation := range allowed {
		bits |= 1 << operation
	}
	return bits
}

func operationsIf(asked bool, bits int32) int32 {
	if !asked {
		return notAsked
	}
	return bits
}
