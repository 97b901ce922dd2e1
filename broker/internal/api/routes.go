// Package api turns requests into calls on the broker's parts, and their outcomes
// into responses. Each request has a file, and Routes is the one table of what is
// served in which versions. ACLs and quotas are layers around it: see guard.go and throttle.go.
//
// Handlers keep no state between requests, except on the connection, and are called
// from many connections at once.
package api

import (
	"context"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/admin"
	"github.com/klamm/klamm/broker/internal/authn"
	"github.com/klamm/klamm/broker/internal/fetch"
	"github.com/klamm/klamm/broker/internal/heal"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/quota"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/tocontroller"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/consumergroup"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/log"
)

// Frame limits. Decoding can take 32 times a frame's size, so only Produce, whose
// shape is checked first, may use all of socket.request.max.bytes.
const (
	small    = 64 << 10
	ordinary = 4 << 20
	// large is for the state of a whole cluster or the assignment of a whole group.
	large = 32 << 20
)

// Parts are the parts of a broker that requests reach. Each handler is given only those it needs.
type Parts struct {
	ClusterID       string
	Metadata        *metadata.Cache
	Settings        *liveconfig.Store
	Logs            *log.Manager
	Replicas        *replica.Manager
	Fetches         *fetch.Service
	Groups          *consumergroup.Coordinator
	Transactions    *txn.Coordinator
	Member          *coordinator.Member
	Topics          *admin.Topics
	Configs         *admin.Configs
	ProducerIDs     *tocontroller.ProducerIDs
	ACLs            *acl.Authorizer // nil if there is no authorizer
	Quotas          *quota.Quotas
	Users           *authn.Users
	ZooKeeperHealth func(context.Context) rewind.Health
	Healer          *heal.Healer
	Logger          zerolog.Logger
}

type handler = func(context.Context, *server.Call) server.Reply

// Routes returns every API that klamm serves.
func Routes(p Parts) []server.Route {
	var routes []server.Route
	add := func(key kmsg.Key, minVersion, maxVersion int16, maxBytes int, serve handler) *server.Route {
		routes = append(routes, server.Route{Key: key, MinVersion: minVersion, MaxVersion: maxVersion, MaxBytes: maxBytes, Serve: serve})
		return &routes[len(routes)-1]
	}
	// A client can cause these lines at will.
	noisy := p.Logger.Sample(&zerolog.BurstSampler{Burst: 5, Period: 10 * time.Second})
	verify, turns := verifier{p.Transactions, p.Settings}, &producerTurns{taken: map[producerTurn]chan struct{}{}}

	produces := add(kmsg.Produce, 0, 11, 0, produce{p.Replicas, p.Metadata, verify, noisy}.serve)
	produces.Pipelined, produces.Borrows = true, true
	add(kmsg.Fetch, 0, 17, ordinary, fetchRecords(p.Fetches))
	add(kmsg.ListOffsets, 0, 9, ordinary, atOnce(listOffsets{p.Replicas}.serve))
	add(kmsg.Metadata, 0, 12, ordinary, withCall(describeMetadata{p.ClusterID, p.Metadata, p.Settings, p.Topics, p.ACLs, p.Quotas}.serve))
	add(kmsg.LeaderAndISR, 0, 7, large, leaderAndISR(p.Replicas))
	add(kmsg.StopReplica, 0, 4, large, atOnce(p.Replicas.StopReplica))
	add(kmsg.UpdateMetadata, 0, 8, large, atOnce(p.Replicas.UpdateMetadata))
	add(kmsg.ControlledShutdown, 0, 3, small, answer(p.Member.ControlledShutdown))
	add(kmsg.OffsetCommit, 0, 9, ordinary, offsetCommit(p.Groups)).Pipelined = true
	add(kmsg.OffsetFetch, 0, 9, ordinary, answer(p.Groups.OffsetFetch))
	add(kmsg.FindCoordinator, 0, 6, ordinary, withCall(findCoordinator{p.Metadata, p.Topics, noisy}.serve))
	add(kmsg.JoinGroup, 0, 9, ordinary, withCall(joinGroup(p.Groups)))
	add(kmsg.Heartbeat, 0, 4, 2*small, answer(p.Groups.Heartbeat))
	add(kmsg.LeaveGroup, 0, 5, ordinary, answer(p.Groups.LeaveGroup))
	add(kmsg.SyncGroup, 0, 5, large, answer(p.Groups.SyncGroup))
	add(kmsg.DescribeGroups, 0, 5, ordinary, answer(describeGroups{p.Groups}.serve))
	add(kmsg.ListGroups, 0, 5, small, answer(p.Groups.ListGroups))
	add(kmsg.ApiVersions, 0, apiVersionsMax, small, atOnce(apiVersions{&routes}.serve)).Unsupported = apiVersionsTooNew
	add(kmsg.CreateTopics, 0, 7, ordinary, withCall(createTopics{p.Member, p.Topics, p.Settings, p.ACLs, p.Quotas}.serve))
	add(kmsg.DeleteTopics, 0, 6, ordinary, withCall(deleteTopics{p.Member, p.Topics, p.Metadata, p.Settings, p.ACLs, p.Quotas}.serve))
	add(kmsg.DeleteRecords, 0, 2, ordinary, answer(deleteRecords{p.Replicas, p.Settings}.serve))
	add(kmsg.InitProducerID, 0, 5, small, answer(initProducerID{p.ProducerIDs, p.Transactions}.serve))
	add(kmsg.OffsetForLeaderEpoch, 0, 4, ordinary, atOnce(offsetForLeaderEpoch{p.Replicas}.serve))
	add(kmsg.AddPartitionsToTxn, 0, 5, ordinary, withCall(addPartitionsToTxn{p.Transactions, p.Metadata, p.ACLs}.serve))
	add(kmsg.AddOffsetsToTxn, 0, 4, 2*small, withCall(addOffsetsToTxn{p.Transactions, p.Topics}.serve))
	add(kmsg.EndTxn, 0, 4, small, endTxn{p.Transactions}.serve)
	add(kmsg.WriteTxnMarkers, 0, 1, large, answer(writeTxnMarkers{p.Replicas, p.Groups, turns}.serve))
	add(kmsg.TxnOffsetCommit, 0, 4, ordinary, answer(txnOffsetCommit{p.Groups, p.Replicas, p.Metadata, verify, turns}.serve))
	add(kmsg.DescribeACLs, 0, 3, small, atOnce(manageACLs{p.ACLs}.describe))
	add(kmsg.CreateACLs, 0, 3, ordinary, withCall(manageACLs{p.ACLs}.create))
	add(kmsg.DeleteACLs, 0, 3, ordinary, withCall(manageACLs{p.ACLs}.delete))
	add(kmsg.DescribeConfigs, 0, 4, ordinary, answer(describeConfigs{p.Configs}.serve))
	add(kmsg.AlterConfigs, 0, 2, ordinary, answer(alterConfigs{p.Configs}.replace))
	add(kmsg.AlterReplicaLogDirs, 0, 2, ordinary, answer(alterReplicaLogDirs{p.Logs, p.Metadata, p.Healer.Obey}.serve))
	add(kmsg.DescribeLogDirs, 0, 4, ordinary, answer(describeLogDirs{p.Logs, p.ZooKeeperHealth, p.Healer.Report}.serve))
	add(kmsg.CreatePartitions, 0, 3, ordinary, withCall(createPartitions{p.Member, p.Topics, p.Metadata, p.ACLs, p.Quotas}.serve))
	add(kmsg.CreateDelegationToken, 0, 3, small, withCall(createDelegationToken))
	add(kmsg.RenewDelegationToken, 0, 2, small, withCall(renewDelegationToken))
	add(kmsg.ExpireDelegationToken, 0, 2, small, withCall(expireDelegationToken))
	add(kmsg.DescribeDelegationToken, 0, 3, small, withCall(describeDelegationToken))
	add(kmsg.DeleteGroups, 0, 2, ordinary, answer(p.Groups.DeleteGroups))
	add(kmsg.ElectLeaders, 0, 2, ordinary, answer(p.Member.ElectLeaders))
	add(kmsg.IncrementalAlterConfigs, 0, 1, ordinary, answer(alterConfigs{p.Configs}.edit))
	add(kmsg.AlterPartitionAssignments, 0, 0, ordinary, answer(p.Member.AlterPartitionAssignments))
	add(kmsg.ListPartitionReassignments, 0, 0, ordinary, answer(p.Member.ListPartitionReassignments))
	add(kmsg.OffsetDelete, 0, 0, ordinary, answer(p.Groups.OffsetDelete))
	add(kmsg.DescribeClientQuotas, 0, 1, small, answer(manageQuotas{p.Quotas}.describe))
	add(kmsg.AlterClientQuotas, 0, 1, ordinary, withCall(manageQuotas{p.Quotas}.alter))
	add(kmsg.DescribeUserSCRAMCredentials, 0, 0, small, answer(scramCredentials{p.Member, p.Users}.describe))
	add(kmsg.AlterUserSCRAMCredentials, 0, 0, ordinary, answer(scramCredentials{p.Member, p.Users}.alter))
	add(kmsg.SASLHandshake, 0, 1, small, atOnce(saslHandshake))
	add(kmsg.SASLAuthenticate, 0, 2, small, atOnce(saslAuthenticate))
	add(kmsg.AlterPartition, 0, 3, large, answer(p.Member.AlterPartition))
	add(kmsg.UpdateFeatures, 0, 1, small, atOnce(updateFeatures{p.Member}.serve))
	add(kmsg.DescribeCluster, 0, 1, small, withCall(describeCluster{p.ClusterID, p.Metadata}.serve))
	add(kmsg.DescribeProducers, 0, 0, ordinary, atOnce(describeProducers{p.Replicas}.serve))
	add(kmsg.DescribeTransactions, 0, 0, ordinary, atOnce(describeTransactions{p.Transactions}.serve))
	add(kmsg.ListTransactions, 0, 1, small, atOnce(listTransactions{p.Transactions}.serve))
	add(kmsg.AllocateProducerIDs, 0, 0, small, answer(p.Member.AllocateProducerIDs))

	enforceACLs(routes, p.ACLs, p.Metadata)
	throttle{p.Quotas, p.ACLs}.enforce(routes)
	return routes
}

// withCall, answer and atOnce make handlers of functions that always give a response.
func withCall[Q kmsg.Request, R kmsg.Response](serve func(context.Context, *server.Call, Q) R) handler {
	return func(ctx context.Context, call *server.Call) server.Reply {
		return server.Reply{Response: serve(ctx, call, call.Request.(Q))}
	}
}

func answer[Q kmsg.Request, R kmsg.Response](serve func(context.Context, Q) R) handler {
	return withCall(func(ctx context.Context, _ *server.Call, request Q) R { return serve(ctx, request) })
}

func atOnce[Q kmsg.Request, R kmsg.Response](serve func(Q) R) handler {
	return withCall(func(_ context.Context, _ *server.Call, request Q) R { return serve(request) })
}
