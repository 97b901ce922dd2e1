// Package api turns requests into calls on the broker's parts, and their results into responses, like
// Kafka's KafkaApis. Each API has a file with its descriptor, its handler and its ACL checks. A few
// close relatives, such as the three ACL APIs, share a file. routes.go lists them all.
//
// Every descriptor says who may call its API. Handlers keep no state between requests, except on the
// connection, and are called from many connections at once.
package api

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/accounting"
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
	"github.com/klamm/klamm/broker/internal/token"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/broker/internal/undelete"
	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/consumergroup"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/coordinator/maintenance"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/trouble"
	"github.com/klamm/klamm/log"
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
	Member          *coordinator.Membership
	Topics          *admin.Topics
	Configs         *admin.Configs
	ProducerIDs     *tocontroller.ProducerIDs
	ACLs            *acl.Authorizer // nil if there is no authorizer
	Quotas          *quota.Quotas
	Users           *authn.Users
	Tokens          *token.Manager // nil without a secret for them
	ZooKeeperHealth func(context.Context) rewind.Health
	Clients         *accounting.Ledger
	Certificates    func() []security.Expiry
	Undelete        *undelete.Service
	Healer          *heal.Healer
	LoginTrouble    func() trouble.Report
	Features        *feature.Gate
	FeatureSwitch   *coordinator.Features
	SetMaintenance  func(context.Context, maintenance.Order) (wrote bool, err error)
	Logger          zerolog.Logger
}

// parts adds what the handlers of several APIs share.
type parts struct {
	Parts
	// sampledLogger is rate-limited, for events that a client can cause at will.
	sampledLogger zerolog.Logger
	verifier      verifier
	producerLocks *producerLocks
	routes        []server.Route
}

// apis lists every API that klamm serves.
var apis = []func(*parts) descriptor{
	produceAPI,
	fetchAPI,
	listOffsetsAPI,
	metadataAPI,
	leaderAndISRAPI,
	stopReplicaAPI,
	updateMetadataAPI,
	controlledShutdownAPI,
	offsetCommitAPI,
	offsetFetchAPI,
	findCoordinatorAPI,
	joinGroupAPI,
	heartbeatAPI,
	leaveGroupAPI,
	syncGroupAPI,
	describeGroupsAPI,
	listGroupsAPI,
	apiVersionsAPI,
	createTopicsAPI,
	deleteTopicsAPI,
	deleteRecordsAPI,
	initProducerIDAPI,
	offsetForLeaderEpochAPI,
	addPartitionsToTxnAPI,
	addOffsetsToTxnAPI,
	endTxnAPI,
	writeTxnMarkersAPI,
	txnOffsetCommitAPI,
	describeACLsAPI,
	createACLsAPI,
	deleteACLsAPI,
	describeConfigsAPI,
	alterConfigsAPI,
	alterReplicaLogDirsAPI,
	describeLogDirsAPI,
	createPartitionsAPI,
	createDelegationTokenAPI,
	renewDelegationTokenAPI,
	expireDelegationTokenAPI,
	describeDelegationTokenAPI,
	deleteGroupsAPI,
	electLeadersAPI,
	incrementalAlterConfigsAPI,
	alterPartitionAssignmentsAPI,
	listPartitionReassignmentsAPI,
	offsetDeleteAPI,
	describeClientQuotasAPI,
	alterClientQuotasAPI,
	describeUserSCRAMCredentialsAPI,
	alterUserSCRAMCredentialsAPI,
	saslHandshakeAPI,
	saslAuthenticateAPI,
	alterPartitionAPI,
	updateFeaturesAPI,
	describeClusterAPI,
	describeProducersAPI,
	describeTransactionsAPI,
	listTransactionsAPI,
	allocateProducerIDsAPI,
	consumerGroupHeartbeatAPI,
	consumerGroupDescribeAPI,
	listConfigResourcesAPI,
}

// Routes returns what the server needs to serve them.
func Routes(of Parts) []server.Route {
	p := &parts{
		Parts:         of,
		sampledLogger: of.Logger.Sample(&zerolog.BurstSampler{Burst: 5, Period: 10 * time.Second}),
		verifier:      verifier{of.Transactions, of.Settings},
		producerLocks: &producerLocks{held: map[producerLockKey]chan struct{}{}},
	}
	for _, describe := range apis {
		p.routes = append(p.routes, p.audited(describe(p)).route(p.ACLs, p.Quotas))
	}
	return p.routes
}
