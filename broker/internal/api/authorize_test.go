package api

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/quota"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/coordinator"
)

// generous is a ZooKeeper with no ACL, and quotas that nobody reaches.
type generous struct {
	*coordinator.Client
}

func (generous) WatchACLs(context.Context, func([]coordinator.ResourceACLs)) (coordinator.CatchUp, error) {
	return nil, nil
}

func (generous) WatchQuotas(_ context.Context, apply func([]coordinator.EntityConfig)) (coordinator.CatchUp, error) {
	apply([]coordinator.EntityConfig{{Kind: "users", Name: "<default>",
		Config: map[string]string{"producer_byte_rate": "1e12", "consumer_byte_rate": "1e12", "request_percentage": "1e9"}}})
	return nil, nil
}

func TestACLsAndQuotasAddNoAllocationToProduceAndFetch(t *testing.T) {
	acls, err := acl.Open(t.Context(), acl.Options{ZooKeeper: generous{}, AllowIfNoACL: true})
	if err != nil {
		t.Fatal(err)
	}
	quotas, err := quota.Open(t.Context(), quota.Options{ZooKeeper: generous{}, Windows: quota.Windows{Count: 11, Size: time.Second}})
	if err != nil {
		t.Fatal(err)
	}
	for request, response := range map[kmsg.Request]kmsg.Response{
		&kmsg.ProduceRequest{Acks: 1, Topics: []kmsg.ProduceRequestTopic{{Topic: "t", Partitions: make([]kmsg.ProduceRequestTopicPartition, 1)}}}: &kmsg.ProduceResponse{},
		&kmsg.FetchRequest{ReplicaID: -1, Topics: []kmsg.FetchRequestTopic{{Topic: "t"}}}:                                                         &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{Topic: "t"}}},
	} {
		served := 0
		d := apis[request.Key()](&parts{})
		d.serve = func(context.Context, *server.Call) server.Reply {
			served++
			return server.Reply{Response: response}
		}
		route := d.route(acls, quotas)
		ctx, call := t.Context(), &server.Call{Request: request, Principal: "User:alice"}
		if n := testing.AllocsPerRun(100, func() { route.Serve(ctx, call) }); n > 0 || served < 100 {
			t.Errorf("%s: %v allocations, served %d times", route.Key.Name(), n, served)
		}
	}
}

func TestAnAPIWithoutAuthorizationCannotBeServed(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("it was let through")
		}
	}()
	descriptor{key: kmsg.Envelope}.route(nil, nil)
}
