package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/server"
)

// A guard stands between a request and its handler. It takes out what the caller
// may not do, and answers for that itself.
type guard func(ctx context.Context, call *server.Call, who acl.Caller, serve handler) server.Reply

// guards has an entry for every API. A nil one lets the request through.
func guards(topics *metadata.Cache) map[kmsg.Key]guard {
	return map[kmsg.Key]guard{
		// These reveal and change nothing.
		kmsg.ApiVersions: nil, kmsg.SASLHandshake: nil, kmsg.SASLAuthenticate: nil,
		kmsg.CreateDelegationToken: nil, kmsg.RenewDelegationToken: nil, kmsg.ExpireDelegationToken: nil, kmsg.DescribeDelegationToken: nil,
		// These handlers ask by themselves, because the answer depends on which topics exist.
		kmsg.Metadata: nil, kmsg.CreateTopics: nil, kmsg.CreatePartitions: nil, kmsg.DeleteTopics: nil,

		kmsg.Produce:                 guardProduce,
		kmsg.Fetch:                   fetchGuard{topics}.guard,
		kmsg.ListOffsets:             around(guardListOffsets),
		kmsg.OffsetForLeaderEpoch:    around(guardOffsetForLeaderEpoch),
		kmsg.DeleteRecords:           around(guardDeleteRecords),
		kmsg.DescribeProducers:       around(guardDescribeProducers),
		kmsg.DescribeConfigs:         around(guardDescribeConfigs),
		kmsg.AlterConfigs:            around(guardAlterConfigs),
		kmsg.IncrementalAlterConfigs: around(guardIncrementalAlterConfigs),

		kmsg.FindCoordinator: around(guardFindCoordinator),
		kmsg.JoinGroup:       around(guardJoinGroup),
		kmsg.SyncGroup:       around(guardSyncGroup),
		kmsg.Heartbeat:       around(guardHeartbeat),
		kmsg.LeaveGroup:      around(guardLeaveGroup),
		kmsg.DescribeGroups:  around(guardDescribeGroups),
		kmsg.ListGroups:      around(guardListGroups),
		kmsg.DeleteGroups:    around(guardDeleteGroups),
		kmsg.OffsetCommit:    guardOffsetCommit,
		kmsg.OffsetFetch:     around(guardOffsetFetch),
		kmsg.OffsetDelete:    around(guardOffsetDelete),

		kmsg.InitProducerID:       around(guardInitProducerID),
		kmsg.AddPartitionsToTxn:   around(guardAddPartitionsToTxn),
		kmsg.AddOffsetsToTxn:      around(guardAddOffsetsToTxn),
		kmsg.EndTxn:               guardEndTxn,
		kmsg.TxnOffsetCommit:      around(guardTxnOffsetCommit),
		kmsg.WriteTxnMarkers:      around(guardWriteTxnMarkers),
		kmsg.DescribeTransactions: around(guardDescribeTransactions),
		kmsg.ListTransactions:     around(guardListTransactions),

		kmsg.LeaderAndISR:                 onCluster(acl.ClusterAction, refuseLeaderAndISR),
		kmsg.StopReplica:                  onCluster(acl.ClusterAction, refuseStopReplica),
		kmsg.UpdateMetadata:               onCluster(acl.ClusterAction, refuseUpdateMetadata),
		kmsg.ControlledShutdown:           onCluster(acl.ClusterAction, refuseControlledShutdown),
		kmsg.AlterPartition:               onCluster(acl.ClusterAction, refuseAlterPartition),
		kmsg.AllocateProducerIDs:          onCluster(acl.ClusterAction, refuseAllocateProducerIDs),
		kmsg.DescribeACLs:                 onCluster(acl.Describe, refuseDescribeACLs),
		kmsg.CreateACLs:                   onCluster(acl.Alter, refuseCreateACLs),
		kmsg.DeleteACLs:                   onCluster(acl.Alter, refuseDeleteACLs),
		kmsg.DescribeLogDirs:              onCluster(acl.Describe, refuseDescribeLogDirs),
		kmsg.AlterReplicaLogDirs:          onCluster(acl.Alter, refuseAlterReplicaLogDirs),
		kmsg.ElectLeaders:                 onCluster(acl.Alter, refuseElectLeaders),
		kmsg.AlterPartitionAssignments:    onCluster(acl.Alter, refuseAlterPartitionAssignments),
		kmsg.ListPartitionReassignments:   onCluster(acl.Describe, refuseListPartitionReassignments),
		kmsg.DescribeClientQuotas:         onCluster(acl.DescribeConfigs, refuseDescribeClientQuotas),
		kmsg.AlterClientQuotas:            onCluster(acl.AlterConfigs, refuseAlterClientQuotas),
		kmsg.DescribeUserSCRAMCredentials: onCluster(acl.Describe, refuseDescribeUserSCRAMCredentials),
		kmsg.AlterUserSCRAMCredentials:    onCluster(acl.Alter, refuseAlterUserSCRAMCredentials),
		kmsg.UpdateFeatures:               onCluster(acl.Alter, refuseUpdateFeatures),
		kmsg.DescribeCluster:              around(guardDescribeCluster),
	}
}

// enforceACLs puts each route behind its guard. Without an authorizer it leaves them as they are.
func enforceACLs(routes []server.Route, acls *acl.Authorizer, topics *metadata.Cache) {
	table := guards(topics)
	for i, route := range routes {
		check, listed := table[route.Key]
		if !listed {
			panic("api: " + route.Key.Name() + " has no entry in guards")
		}
		if acls == nil || check == nil {
			continue
		}
		routes[i].Serve = func(ctx context.Context, call *server.Call) server.Reply {
			if who := sender(acls, call); !who.Unrestricted() {
				return check(ctx, call, who, route.Serve)
			}
			return route.Serve(ctx, call)
		}
	}
}

func sender(acls *acl.Authorizer, call *server.Call) acl.Caller {
	return acls.Caller(call.Principal, call.Host, kmsg.Key(call.Request.Key()))
}

// around makes a guard for a handler that always returns a response.
func around[Q kmsg.Request, R kmsg.Response](check func(who acl.Caller, request Q, serve func() R) R) guard {
	return func(ctx context.Context, call *server.Call, who acl.Caller, serve handler) server.Reply {
		return server.Reply{Response: check(who, call.Request.(Q), func() R { return serve(ctx, call).Response.(R) })}
	}
}

// onCluster guards a request that needs one operation on the cluster.
func onCluster[Q kmsg.Request, R kmsg.Response](operation kmsg.ACLOperation, refuse func(Q, error) R) guard {
	return func(ctx context.Context, call *server.Call, who acl.Caller, serve handler) server.Reply {
		if err := require(who, operation, acl.Cluster); err != nil {
			return server.Reply{Response: refuse(call.Request.(Q), err)}
		}
		return serve(ctx, call)
	}
}

var (
	topicDenied       = kerr.TopicAuthorizationFailed.Code
	groupDenied       = kerr.GroupAuthorizationFailed.Code
	transactionDenied = kerr.TransactionalIDAuthorizationFailed.Code
	clusterDenied     = kerr.ClusterAuthorizationFailed.Code
)

// require returns the error for an operation that is denied, or nil.
func require(who acl.Caller, operation kmsg.ACLOperation, resource acl.Resource) error {
	if who.May(operation, resource) {
		return nil
	}
	return errDenied(operation, resource.Type)
}

// errDenied leaves out the name, which a reply may have to repeat for each partition.
func errDenied(operation kmsg.ACLOperation, kind kmsg.ACLResourceType) error {
	code, what := kerr.ClusterAuthorizationFailed, "the cluster"
	switch kind {
	case kmsg.ACLResourceTypeTopic:
		code, what = kerr.TopicAuthorizationFailed, "this topic"
	case kmsg.ACLResourceTypeGroup:
		code, what = kerr.GroupAuthorizationFailed, "this group"
	case kmsg.ACLResourceTypeTransactionalId:
		code, what = kerr.TransactionalIDAuthorizationFailed, "this transactional id"
	}
	return errcode.New(code, "the ACLs do not allow you %s on %s", operation, what)
}

// takeDenied removes from items those that are not allowed, and returns them.
func takeDenied[T any](items *[]T, allowed func(T) bool) (denied []T) {
	*items = slices.DeleteFunc(*items, func(item T) bool {
		if allowed(item) {
			return false
		}
		denied = append(denied, item)
		return true
	})
	return denied
}

// each converts every item.
func each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
