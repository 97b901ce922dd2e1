package compat

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A probe is a request that needs whatever permission its API can need.
type probe struct {
	request kmsg.Request
	// refusal is the error for a client without ACLs. If it is nil the reply must only keep quiet.
	refusal *kerr.Error
}

// estate is a topic, a group with offsets and an open transaction, all of one name.
type estate struct {
	name string
	transactor
}

// settle makes an estate whose group and transaction touch its own topic and the others.
func (s *side) settle(name string, others ...string) estate {
	s.t.Helper()
	s.fill(s.topic(name, onFirst), 0, 1)
	e := estate{name, s.transactor(name)}
	for _, topic := range append(others, name) {
		offset, partition := commit(name, topic, 1, nil, 0), e.add(topic, 0)
		offset.Version, partition.Version = 8, 3
		await(s, offset, func(r *kmsg.OffsetCommitResponse) bool { return r.Topics[0].Partitions[0].ErrorCode == 0 })
		await(s, partition, func(r *kmsg.AddPartitionsToTxnResponse) bool { return r.Topics[0].Partitions[0].ErrorCode == 0 })
	}
	return e
}

// merged returns a with the items of every list of b added.
func merged[T any](a, b T) T {
	to, from := reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem()
	for i := range to.NumField() {
		if list := to.Field(i); list.Kind() == reflect.Slice {
			for n := range from.Field(i).Len() { // with AppendSlice, b's inner lists can stay on a stack that is gone
				list.Set(reflect.Append(list, from.Field(i).Index(n)))
			}
		}
	}
	return a
}

// probes holds one for each API. Where a request can name several things it names one of each estate.
// None harms the cluster if it is allowed.
func (s *side) probes(e, other estate) map[kmsg.Key]probe {
	both := func(about func(name string) kmsg.Request) kmsg.Request {
		return merged(about(e.name), about(other.name))
	}
	topic, group, transaction, cluster := kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed, kerr.ClusterAuthorizationFailed
	ghost := order{topic: "ghost", leaderEpoch: 5, leader: 1}
	if s.cluster.ZooKeeper != nil {
		ghost.brokerEpoch = s.cluster.Broker(1).Epoch()
	}
	impostor := transactor{e.name, producer{e.id + 1, e.epoch}}
	offsets := committed(e.name, e.name, 0)
	offsets.Topics = append(offsets.Topics, committed(e.name, other.name, 0).Topics...)
	offsets.Groups[0].Topics = append(offsets.Groups[0].Topics, committed(e.name, other.name, 0).Groups[0].Topics...)
	offsets.Groups = append(offsets.Groups, committed(other.name, "").Groups...)
	nobodys := aclFor("User:nobody", allow, kmsg.ACLOperationRead, literal(kmsg.ACLResourceTypeTopic, "nowhere"))

	return map[kmsg.Key]probe{
		kmsg.ApiVersions:      {&kmsg.ApiVersionsRequest{ClientSoftwareName: "a", ClientSoftwareVersion: "1"}, nil},
		kmsg.SASLHandshake:    {&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}, nil},
		kmsg.SASLAuthenticate: {&kmsg.SASLAuthenticateRequest{}, nil},
		kmsg.DescribeCluster:  {&kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true}, nil},
		kmsg.ListGroups:       {&kmsg.ListGroupsRequest{}, nil},
		kmsg.ListTransactions: {&kmsg.ListTransactionsRequest{DurationFilterMillis: -1}, nil},

		kmsg.CreateDelegationToken:   {&kmsg.CreateDelegationTokenRequest{Renewers: make([]kmsg.CreateDelegationTokenRequestRenewer, 1)}, kerr.InvalidPrincipalType},
		kmsg.RenewDelegationToken:    {&kmsg.RenewDelegationTokenRequest{}, kerr.DelegationTokenNotFound},
		kmsg.ExpireDelegationToken:   {&kmsg.ExpireDelegationTokenRequest{}, kerr.DelegationTokenNotFound},
		kmsg.DescribeDelegationToken: {&kmsg.DescribeDelegationTokenRequest{}, nil},

		kmsg.Produce:              {both(func(name string) kmsg.Request { return produce(name, 0, recordsFor(3)) }), topic},
		kmsg.Fetch:                {both(func(name string) kmsg.Request { return s.fetch(name, from(0, 0)) }), topic},
		kmsg.ListOffsets:          {both(func(name string) kmsg.Request { return offsetsAt(name, -1, 0) }), topic},
		kmsg.OffsetForLeaderEpoch: {both(func(name string) kmsg.Request { return epochEnd(name, -1, 0, 0) }), topic},
		kmsg.DeleteRecords:        {both(func(name string) kmsg.Request { return deleteBefore(name, 0, 0) }), topic},
		kmsg.DescribeProducers:    {both(func(name string) kmsg.Request { return producersOf(name, 0) }), topic},
		kmsg.Metadata: {changed(metadataOf(e.name, other.name, e.name+"-absent", other.name+"-absent"), func(r *kmsg.MetadataRequest) {
			r.IncludeTopicAuthorizedOperations, r.IncludeClusterAuthorizedOperations = true, true
		}), topic},
		kmsg.CreateTopics: {changed(create(counted(e.name+"-new", 1, 1), counted(other.name, 1, 1)), func(r *kmsg.CreateTopicsRequest) { r.ValidateOnly = true }), topic},
		kmsg.CreatePartitions: {changed(grow(growth(e.name, 2), growth(other.name, 2), growth(e.name+"-absent", 2)),
			func(r *kmsg.CreatePartitionsRequest) { r.ValidateOnly = true }), topic},
		kmsg.DeleteTopics:            {deletion(e.name+"-absent", other.name), topic},
		kmsg.DescribeConfigs:         {both(func(name string) kmsg.Request { return ofTopic(name).describe("segment.ms") }), topic},
		kmsg.AlterConfigs:            {both(func(name string) kmsg.Request { return ofTopic(name).replace("segment.ms=600000") }), topic},
		kmsg.IncrementalAlterConfigs: {both(func(name string) kmsg.Request { return ofTopic(name).edit(set, "segment.ms=600000") }), topic},

		kmsg.FindCoordinator: {&kmsg.FindCoordinatorRequest{CoordinatorKey: e.name, CoordinatorKeys: []string{e.name, other.name}}, group},
		kmsg.JoinGroup:       {join(e.name, "nobody"), group},
		kmsg.SyncGroup:       {changed(syncGroup(e.name, "nobody", 1), func(r *kmsg.SyncGroupRequest) { r.ProtocolType, r.Protocol = new("consumer"), new("range") }), group},
		kmsg.Heartbeat:       {heartbeat(e.name, "nobody", 1), group},
		kmsg.LeaveGroup:      {leave(e.name, "nobody"), group},
		kmsg.DescribeGroups:  {describeGroups(e.name, other.name), group},
		kmsg.DeleteGroups:    {deleteGroups(e.name+"-absent", other.name), group},
		kmsg.OffsetCommit:    {both(func(name string) kmsg.Request { return commit(e.name, name, 2, nil, 0) }), group},
		kmsg.OffsetFetch:     {offsets, group},
		kmsg.OffsetDelete:    {merged(uncommit(e.name, e.name, 9), uncommit(e.name, other.name, 0)), group},

		kmsg.ConsumerGroupHeartbeat: {changed(bareBeat(e.name, "nobody", 1), func(r *beat) { r.SubscribedTopicNames = []string{e.name} }), group},
		kmsg.ConsumerGroupDescribe:  {describeConsumers(e.name, other.name), group},
		kmsg.ListConfigResources:    {&kmsg.ListConfigResourcesRequest{}, cluster},

		kmsg.InitProducerID:       {initProducer(0, new(e.name+"-new")), transaction},
		kmsg.AddPartitionsToTxn:   {changed(e.add(e.name, 0), func(r *kmsg.AddPartitionsToTxnRequest) { r.Topics = append(r.Topics, e.add(other.name, 0).Topics...) }), transaction},
		kmsg.AddOffsetsToTxn:      {e.addGroup(e.name), transaction},
		kmsg.TxnOffsetCommit:      {both(func(name string) kmsg.Request { return e.commit(e.name, name, 3) }), transaction},
		kmsg.EndTxn:               {impostor.end(false), transaction},
		kmsg.DescribeTransactions: {merged(e.describe(), other.describe()), transaction},
		kmsg.WriteTxnMarkers: {&kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{
			{ProducerID: e.id, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: e.name, Partitions: []int32{9}}}},
		}}, cluster},

		kmsg.LeaderAndISR:        {ghost.lead(), cluster},
		kmsg.StopReplica:         {ghost.stop(), cluster},
		kmsg.UpdateMetadata:      {&kmsg.UpdateMetadataRequest{ControllerID: 1, BrokerEpoch: ghost.brokerEpoch}, cluster},
		kmsg.ControlledShutdown:  {&kmsg.ControlledShutdownRequest{BrokerID: 9, BrokerEpoch: -1}, cluster},
		kmsg.AlterPartition:      {&kmsg.AlterPartitionRequest{BrokerID: 9}, cluster},
		kmsg.AllocateProducerIDs: {&kmsg.AllocateProducerIDsRequest{BrokerID: 1, BrokerEpoch: 1}, cluster},

		kmsg.CreateACLs:      {grant(nobodys), cluster},
		kmsg.DescribeACLs:    {listACLs(exactly(nobodys)), cluster},
		kmsg.DeleteACLs:      {revoke(exactly(nobodys)), cluster},
		kmsg.DescribeLogDirs: {&kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: e.name, Partitions: []int32{9}}}}, cluster},
		kmsg.AlterReplicaLogDirs: {&kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
			{Dir: "/nowhere", Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: e.name, Partitions: []int32{0}}}},
		}}, cluster},
		kmsg.ElectLeaders:                 {elect(0, e.name, 0), cluster},
		kmsg.AlterPartitionAssignments:    {reassign(e.name, 0, nil), cluster},
		kmsg.ListPartitionReassignments:   {reassignments(e.name, 0), cluster},
		kmsg.DescribeClientQuotas:         {&kmsg.DescribeClientQuotasRequest{}, cluster},
		kmsg.AlterClientQuotas:            {changed(setQuota("user=nobody", "producer_byte_rate=1"), func(r *kmsg.AlterClientQuotasRequest) { r.ValidateOnly = true }), cluster},
		kmsg.DescribeUserSCRAMCredentials: {&kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "nobody"}}}, cluster},
		kmsg.AlterUserSCRAMCredentials:    {&kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "nobody", Mechanism: 1}}}, cluster},
		kmsg.UpdateFeatures: {&kmsg.UpdateFeaturesRequest{TimeoutMillis: patient,
			FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "x", MaxVersionLevel: 1, UpgradeType: 1}}}, cluster},
	}
}

// variants are the other ways in which some APIs ask for permission, each set to its first version.
func (s *side) variants(e, other estate) table[kmsg.Request] {
	from := func(first int16, request kmsg.Request) kmsg.Request {
		request.SetVersion(first)
		return request
	}
	follower := s.fetch(e.name, position{Partition: 9, CurrentLeaderEpoch: -1, LastFetchedEpoch: -1})
	follower.ReplicaID = 7
	ids := []kmsg.MetadataRequestTopic{{TopicID: s.topicIDs[e.name]}, {TopicID: s.topicIDs[other.name]}, {TopicID: unknownID}}
	validated := changed(ofBroker("1").replace("log.retention.ms=86400000"), func(r *kmsg.AlterConfigsRequest) { r.ValidateOnly = true })
	return table[kmsg.Request]{
		"all topics":                from(1, &kmsg.MetadataRequest{IncludeTopicAuthorizedOperations: true}),
		"topics by id":              from(12, &kmsg.MetadataRequest{Topics: ids, IncludeTopicAuthorizedOperations: true}),
		"operations on the cluster": from(8, changed(metadataOf(), func(r *kmsg.MetadataRequest) { r.IncludeClusterAuthorizedOperations = true })),
		"odd topics":                from(4, metadataOf("__consumer_offsets", e.name+"/x")),
		"deleting by id":            from(6, &kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: s.topicIDs[other.name]}, {TopicID: unknownID}}}),
		"an unknown topic":          from(4, s.fetch(e.name+"-absent", position{CurrentLeaderEpoch: -1})),
		"as a follower":             from(4, followerFetch{follower}),
		"in a transaction":          from(3, merged(e.write(e.name, 9, 0), e.write(other.name, 0, 0))),
		"an idempotent producer":    initProducer(0, nil),
		"a transaction's":           from(1, &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKey: e.name, CoordinatorKeys: []string{e.name, other.name}}),
		"all offsets":               from(2, committed(e.name, "")),
		"a broker's settings":       from(1, merged(ofBroker("1").describe("num.partitions"), ofLoggers("1").describe("absent"))),
		"replacing a broker's":      validated,
		"editing a broker's": changed(merged(ofBroker("1").edit(set, "log.retention.ms=86400000"), ofLoggers("1").edit(set, "root=INFO")),
			func(r *kmsg.IncrementalAlterConfigsRequest) { r.ValidateOnly = true }),
	}
}

// followerFetch names the follower where the version has it.
type followerFetch struct{ *kmsg.FetchRequest }

func (f followerFetch) SetVersion(version int16) {
	if f.Version, f.ReplicaState.ID = version, -1; version >= 15 {
		f.ReplicaState.ID = f.ReplicaID
	}
}
