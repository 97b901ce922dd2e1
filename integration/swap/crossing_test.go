package swap

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

// crossing makes changes through each kind of broker, and waits until all act on them.
type crossing struct {
	*harness.Cluster
	t      *testing.T
	rounds int
	limit  int
}

const limited = "limited"

// oneInSync is for topics of one replica, which older Kafka refuses to write to if the minimum is higher.
const oneInSync = "min.insync.replicas=1"

func newCrossing(t *testing.T, c *harness.Cluster) *crossing {
	c.CreateTopicOn(limited, [][]int32{{1}, {2}, {3}}, "max.message.bytes=1000", oneInSync)
	return &crossing{Cluster: c, t: t, limit: 1000}
}

func (x *crossing) run() {
	x.rounds++
	ofKind := func(kind harness.Kind) *harness.Broker {
		return x.Brokers[slices.IndexFunc(x.Brokers, func(b *harness.Broker) bool { return b.Kind == kind })]
	}
	java, klamm := ofKind(harness.Java), ofKind(harness.Klamm)
	login := setPassword(x.t, x.Cluster, "carol", fmt.Sprint("password-", x.rounds))
	for _, pair := range [][2]*harness.Broker{{java, klamm}, {klamm, java}} {
		x.raiseLimit(pair[0])
		x.grantAndRevoke(login, pair[0], pair[1])
	}
	x.moveAndDelete(java, klamm)
}

func ask[R kmsg.Response](x *crossing, b *harness.Broker, request kmsg.Request) R {
	x.t.Helper()
	response, err := b.Request(harness.Context(x.t), request)
	harness.Check(x.t, err)
	return response.(R)
}

// raiseLimit shows the change by a write, since Kafka describes a topic's config straight from ZooKeeper.
func (x *crossing) raiseLimit(through *harness.Broker) {
	x.limit += 1000
	response := ask[*kmsg.IncrementalAlterConfigsResponse](x, through, &kmsg.IncrementalAlterConfigsRequest{
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: limited,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "max.message.bytes", Value: new(strconv.Itoa(x.limit))}},
		}},
	})
	harness.Check(x.t, kerr.ErrorForCode(response.Resources[0].ErrorCode))
	client := x.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.DisableIdempotentWrite())
	defer client.Close()
	for i, b := range x.Brokers {
		harness.Eventually(x.t, fmt.Sprintf("%s applies the config set through %s", b, through), func() error {
			return client.ProduceSync(harness.Context(x.t), &kgo.Record{Topic: limited, Partition: int32(i), Value: make([]byte, x.limit-500)}).FirstErr()
		})
	}
}

func (x *crossing) grantAndRevoke(login kgo.Opt, granter, revoker *harness.Broker) {
	created := ask[*kmsg.CreateACLsResponse](x, granter, &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: limited, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:carol", Host: "*", Operation: kmsg.ACLOperationDescribe, PermissionType: kmsg.ACLPermissionTypeAllow,
	}}})
	harness.Check(x.t, kerr.ErrorForCode(created.Results[0].ErrorCode))
	waitForAccess(x.t, x.Cluster, login, limited, nil)

	deleted := ask[*kmsg.DeleteACLsResponse](x, revoker, &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Principal: new("User:carol"), Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}}})
	harness.Check(x.t, kerr.ErrorForCode(deleted.Results[0].ErrorCode))
	waitForAccess(x.t, x.Cluster, login, limited, kerr.TopicAuthorizationFailed)
}

func (x *crossing) moveAndDelete(java, klamm *harness.Broker) {
	topic, values := fmt.Sprint("nomad-", x.rounds), harness.Numbered("v", 10)
	x.CreateTopicOn(topic, [][]int32{{java.ID}}, oneInSync)
	x.Produce(topic, 0, values...)
	move(x.t, x.Cluster, topic, klamm.ID)
	move(x.t, x.Cluster, topic, java.ID, klamm.ID)
	x.WaitHealthy(topic)
	if got := harness.Values(x.ReadAll(topic)[0]); !slices.Equal(got, values) {
		x.t.Errorf("after its moves %s holds %q", topic, got)
	}
	admin := x.Admin()
	defer admin.Close()
	_, err := admin.DeleteTopic(harness.Context(x.t), topic)
	harness.Check(x.t, err)
	x.WaitForFolders(topic, 0)
}
