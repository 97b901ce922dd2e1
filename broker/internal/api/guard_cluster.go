package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/coordinator/tagged"
)

// operationsOnCluster shows none to a caller who may not describe the cluster.
func operationsOnCluster(who acl.Caller, asked bool) int32 {
	if !who.Could(acl.Describe, acl.Cluster) {
		return operationsIf(asked, 0)
	}
	return operationsIf(asked, clusterOperations&who.Operations(acl.Cluster))
}

func guardDescribeCluster(who acl.Caller, _ *kmsg.DescribeClusterRequest, serve func() *kmsg.DescribeClusterResponse) *kmsg.DescribeClusterResponse {
	response := serve()
	response.ClusterAuthorizedOperations = operationsOnCluster(who, response.ClusterAuthorizedOperations != notAsked)
	return response
}

// These refuse a whole request, with the error in every place where Kafka puts it.

func refuseLeaderAndISR(request *kmsg.LeaderAndISRRequest, err error) *kmsg.LeaderAndISRResponse {
	response := &kmsg.LeaderAndISRResponse{ErrorCode: errcode.Of(err)}
	repeatRefusal(request, response)
	return response
}

func refuseStopReplica(request *kmsg.StopReplicaRequest, err error) *kmsg.StopReplicaResponse {
	response := &kmsg.StopReplicaResponse{ErrorCode: errcode.Of(err)}
	for _, t := range request.Topics {
		indexes := append(t.Partitions, each(t.PartitionStates, func(p kmsg.StopReplicaRequestTopicPartitionState) int32 { return p.Partition })...)
		if request.Version == 0 {
			indexes = []int32{t.Partition}
		}
		for _, index := range indexes {
			response.Partitions = append(response.Partitions, kmsg.StopReplicaResponsePartition{Topic: t.Topic, Partition: index, ErrorCode: response.ErrorCode})
		}
	}
	return response
}

func refuseUpdateMetadata(_ *kmsg.UpdateMetadataRequest, err error) *kmsg.UpdateMetadataResponse {
	return &kmsg.UpdateMetadataResponse{ErrorCode: errcode.Of(err)}
}

func refuseControlledShutdown(_ *kmsg.ControlledShutdownRequest, err error) *kmsg.ControlledShutdownResponse {
	return &kmsg.ControlledShutdownResponse{ErrorCode: errcode.Of(err)}
}

func refuseAlterPartition(_ *kmsg.AlterPartitionRequest, err error) *kmsg.AlterPartitionResponse {
	return &kmsg.AlterPartitionResponse{ErrorCode: errcode.Of(err)}
}

func refuseAllocateProducerIDs(_ *kmsg.AllocateProducerIDsRequest, err error) *kmsg.AllocateProducerIDsResponse {
	return &kmsg.AllocateProducerIDsResponse{ErrorCode: errcode.Of(err)}
}

func refuseDescribeLogDirs(_ *kmsg.DescribeLogDirsRequest, err error) *kmsg.DescribeLogDirsResponse {
	return &kmsg.DescribeLogDirsResponse{ErrorCode: errcode.Of(err)}
}

func refuseAlterReplicaLogDirs(request *kmsg.AlterReplicaLogDirsRequest, err error) *kmsg.AlterReplicaLogDirsResponse {
	response := kmsg.NewPtrAlterReplicaLogDirsResponse()
	if tagged.DamageOrder.IsSet(&request.UnknownTags) {
		tagged.DamageOrder.SetJSON(&response.UnknownTags, damage.Outcome{Error: "this needs Alter on the cluster (" + errcode.Kafka(err).Message + ")"})
	}
	for _, dir := range request.Dirs {
		for _, t := range dir.Topics {
			out := kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				out.Partitions = append(out.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: index, ErrorCode: errcode.Of(err)})
			}
			response.Topics = append(response.Topics, out)
		}
	}
	return response
}

func refuseElectLeaders(request *kmsg.ElectLeadersRequest, err error) *kmsg.ElectLeadersResponse {
	response := &kmsg.ElectLeadersResponse{ErrorCode: errcode.Of(err)}
	for _, t := range request.Topics {
		out := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: response.ErrorCode})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

func refuseAlterPartitionAssignments(request *kmsg.AlterPartitionAssignmentsRequest, err error) *kmsg.AlterPartitionAssignmentsResponse {
	response := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	response.ErrorCode, response.ErrorMessage = errcode.Explain(err)
	for _, t := range request.Topics {
		out := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition, ErrorCode: response.ErrorCode})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

func refuseListPartitionReassignments(request *kmsg.ListPartitionReassignmentsRequest, err error) *kmsg.ListPartitionReassignmentsResponse {
	response := kmsg.NewPtrListPartitionReassignmentsResponse()
	response.ErrorCode, response.ErrorMessage = errcode.Explain(err)
	for _, t := range request.Topics {
		out := kmsg.ListPartitionReassignmentsResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{Partition: index})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

func refuseDescribeClientQuotas(_ *kmsg.DescribeClientQuotasRequest, err error) *kmsg.DescribeClientQuotasResponse {
	code, message := errcode.Explain(err)
	return &kmsg.DescribeClientQuotasResponse{ErrorCode: code, ErrorMessage: message}
}

func refuseAlterClientQuotas(request *kmsg.AlterClientQuotasRequest, err error) *kmsg.AlterClientQuotasResponse {
	return &kmsg.AlterClientQuotasResponse{Entries: each(request.Entries, func(e kmsg.AlterClientQuotasRequestEntry) kmsg.AlterClientQuotasResponseEntry {
		return alteredQuota(e, err)
	})}
}

func alteredQuota(asked kmsg.AlterClientQuotasRequestEntry, err error) (out kmsg.AlterClientQuotasResponseEntry) {
	out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
	for _, part := range asked.Entity {
		out.Entity = append(out.Entity, kmsg.AlterClientQuotasResponseEntryEntity(part))
	}
	return out
}

func refuseDescribeUserSCRAMCredentials(request *kmsg.DescribeUserSCRAMCredentialsRequest, err error) *kmsg.DescribeUserSCRAMCredentialsResponse {
	code, message := errcode.Explain(err)
	refusal := []kmsg.DescribeUserSCRAMCredentialsResponseResult{{ErrorCode: code}}
	return &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: code, ErrorMessage: message, Results: slices.Repeat(refusal, len(request.Users))}
}

func refuseAlterUserSCRAMCredentials(request *kmsg.AlterUserSCRAMCredentialsRequest, err error) *kmsg.AlterUserSCRAMCredentialsResponse {
	users := append(each(request.Deletions, func(d kmsg.AlterUserSCRAMCredentialsRequestDeletion) string { return d.Name }),
		each(request.Upsertions, func(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) string { return u.Name })...)
	slices.Sort(users)
	code, message := errcode.Explain(err)
	return &kmsg.AlterUserSCRAMCredentialsResponse{Results: each(slices.Compact(users), func(user string) kmsg.AlterUserSCRAMCredentialsResponseResult {
		return kmsg.AlterUserSCRAMCredentialsResponseResult{User: user, ErrorCode: code, ErrorMessage: message}
	})}
}

func refuseUpdateFeatures(_ *kmsg.UpdateFeaturesRequest, err error) *kmsg.UpdateFeaturesResponse {
	code, message := errcode.Explain(err)
	return &kmsg.UpdateFeaturesResponse{ErrorCode: code, ErrorMessage: message}
}
