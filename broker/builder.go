package broker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/broker/internal/accounting"
	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/admin"
	"github.com/klamm/klamm/broker/internal/api"
	"github.com/klamm/klamm/broker/internal/authn"
	"github.com/klamm/klamm/broker/internal/fetch"
	"github.com/klamm/klamm/broker/internal/follower"
	"github.com/klamm/klamm/broker/internal/heal"
	"github.com/klamm/klamm/broker/internal/incident"
	"github.com/klamm/klamm/broker/internal/lastseen"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/metrics"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/quota"
	"github.com/klamm/klamm/broker/internal/reachedepoch"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/tocontroller"
	"github.com/klamm/klamm/broker/internal/token"
	"github.com/klamm/klamm/broker/internal/undelete"
	"github.com/klamm/klamm/broker/internal/upkeep"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/trouble"
	"github.com/klamm/klamm/log"
)

// builder holds the parts of a broker while Start creates and connects them.
type builder struct {
	*Broker
	settings *settings.Settings
	metadata *metadata.Cache
	logLevel admin.LogLevel
	trouble  trouble.Board
	// httpStores is nil unless the HTTP port has TLS.
	httpStores       *security.TLS
	zooKeeperFigures metrics.ZooKeeper
	partitionEvents  *partition.Events

	zooKeeper    *coordinator.Client
	clusterID    string
	id           int32
	live         *liveconfig.Store
	groupConfigs *liveconfig.Groups
	users        *authn.Users
	tokens       *token.Manager
	// secured is for the listeners that the broker starts with, which are those of securedUnder.
	secured       securedListeners
	securedUnder  *settings.Settings
	listeners     *listenerSet
	logs          *log.Manager
	lastSeen      *lastseen.Store
	reachedEpochs *reachedepoch.Store
	incidents     *incident.Store
	healerWakeups *heal.Wakeups
	// protocolEvidence is what preflight learned of the inter-broker protocol.
	protocolEvidence interbroker.Evidence
	// mayHaveLostWrites is what the broker registered with.
	mayHaveLostWrites bool
	// replicas is set once the broker has joined.
	replicas atomic.Pointer[replica.Manager]
	// undelete is set before requests are served.
	undelete atomic.Pointer[undelete.Service]
	// stalls receives a value when the stalled dirs have changed.
	stalls   chan struct{}
	isolated atomic.Bool
	// dirFailures has room for every dir, so that the log never waits to report one.
	dirFailures chan []log.TopicPartition
	server      *server.Server
	ledger      *accounting.Ledger
	endpoints   []coordinator.Endpoint
	member      *coordinator.Membership
	// features is set once the broker has joined.
	features *coordinator.Features
	acls     *acl.Authorizer
	quotas   *quota.Quotas
}

// inspectZooKeeper opens the session, and creates nothing yet.
func (a *builder) inspectZooKeeper(ctx context.Context) (err error) {
	options, err := zooKeeperOptions(a.settings, &a.trouble, a.logger)
	if err != nil {
		return err
	}
	if tickets, ok := options.Security.Kerberos.(upkeep.Task); ok {
		a.background(func(ctx context.Context) { upkeep.Run(ctx, func() []upkeep.Task { return []upkeep.Task{tickets} }) })
	}
	options.Observer = &a.zooKeeperFigures
	a.zooKeeper, err = coordinator.Inspect(ctx, options)
	return err
}

func (a *builder) connect(ctx context.Context) (err error) {
	a.logger = a.logLevel.Attach(a.logger)
	if err := a.checkCanStart(ctx); err != nil {
		return err
	}
	if err := a.zooKeeper.SettleProtocol(ctx, a.protocolEvidence); err != nil {
		return err
	}
	if protocol := a.zooKeeper.Protocol(); protocol != interbroker.Latest {
		a.logger.Info().Stringer("protocol", protocol).Msg("keeping to an older Kafka's inter-broker protocol until 'klamm migration end'")
	}
	if err := a.zooKeeper.Prepare(ctx); err != nil {
		return err
	}
	if a.clusterID, err = a.zooKeeper.ClusterID(ctx); err != nil {
		return err
	}
	if a.id, err = a.brokerID(ctx); err != nil {
		return err
	}
	a.logger = a.logger.With().Int32("broker", a.id).Logger()
	a.warnOfZooKeeperFaults()
	if a.live, err = liveconfig.Open(ctx, a.settings, a.id, a.zooKeeper, a.logger); err != nil {
		return err
	}
	a.groupConfigs, err = liveconfig.OpenGroups(ctx, a.zooKeeper)
	return err
}

func (a *builder) brokerID(ctx context.Context) (int32, error) {
	if id := a.settings.Int(settings.BrokerID); id >= 0 {
		return int32(id), nil
	}
	if id, found, err := log.StoredBrokerID(a.settings.LogDirs()); found || err != nil {
		return id, err
	}
	if !a.settings.Bool(settings.BrokerIDGenerationEnable) {
		return 0, errors.New("broker.id is not set, the log dirs hold none, and broker.id.generation.enable is false")
	}
	return a.zooKeeper.GenerateBrokerID(ctx, int32(a.settings.Int(settings.ReservedBrokerMaxID)))
}

func (a *builder) join(ctx context.Context) (err error) {
	s := a.settings
	a.member, err = a.zooKeeper.Join(ctx, coordinator.MembershipOptions{
		Broker:               coordinator.Broker{ID: a.id, Rack: s.String(settings.BrokerRack), Endpoints: a.endpoints},
		InterBrokerListener:  s.InterBrokerListener(),
		ControlPlaneListener: s.ControlPlaneListener(),
		Dial: func(e coordinator.Endpoint) coordinator.Peer {
			return wire.NewClient(address(e), fmt.Sprintf("broker-%d-controller", a.id), s.Duration(settings.ControllerSocketTimeout)).
				With(a.secured.credentials(strings.ToUpper(e.Listener)))
		},
		MayHaveLostWrites:            a.logs.MayHaveLostWrites(),
		StartCounter:                 a.lastSeen,
		UncleanElection:              func(topic string) bool { return a.live.Topic(topic).UncleanElection },
		MinISR:                       func(topic string, replicas int) int { return a.live.Topic(topic).MinInsyncReplicas.For(replicas, 0) },
		RewindDetector:               a.lastSeen.Detector,
		TopicID:                      a.topicID,
		KeepDeleted:                  a.keepDeleted,
		AllReadMissedDeletions:       a.allReadMissedDeletions,
		DeleteTopicEnable:            s.Bool(settings.DeleteTopicEnable),
		AutoLeaderRebalance:          s.Bool(settings.AutoLeaderRebalanceEnable),
		FastFailover:                 s.Bool(settings.FastFailoverEnable),
		LeaderImbalanceCheckInterval: s.Duration(settings.LeaderImbalanceCheckIntervalSeconds),
		LeaderImbalancePercent:       s.Int(settings.LeaderImbalancePerBrokerPercentage),
		SilenceTimeout:               s.Duration(settings.SilenceTimeout),
		OnIsolated: func(isolated bool) {
			a.isolated.Store(isolated)
			a.server.RejectConnections(isolated, a.requestsOfTheDoctor()...)
		},
	})
	if err != nil {
		return err
	}
	a.mayHaveLostWrites = a.logs.MayHaveLostWrites()
	if a.member.FoundOlderCopy() && !a.mayHaveLostWrites {
		a.mayHaveLostWrites = true
		a.logger.Error().Msg("the log dirs are an older copy, from before this broker last ran; it leads nothing until it has been compared with the other replicas")
	}
	if err := a.logs.ClearLostWritesFlag(); err != nil {
		a.logger.Warn().Err(err).Msg("cannot clear the lost-writes flag; the next start will report possible loss again")
	}
	if a.features, err = a.zooKeeper.FollowFeatures(ctx); err != nil {
		a.member.Leave()
	}
	return err
}

// topicID is what the last controller said, or after a restart what a log here holds.
func (a *builder) topicID(topic string, partitions int) (id [16]byte) {
	if t := a.metadata.Image().Topic(topic); t != nil {
		return t.ID
	}
	for p := range int32(partitions) {
		if l := a.logs.Get(log.TopicPartition{Topic: topic, Partition: p}); l != nil && l.TopicID() != id {
			return l.TopicID()
		}
	}
	return id
}

// serve builds the parts that answer requests, and lets requests in.
func (a *builder) serve(ctx context.Context) error {
	toController := tocontroller.Config{
		BrokerID: a.id, BrokerEpoch: a.member.BrokerEpoch, Metadata: a.metadata, ZooKeeper: a.zooKeeper, Logger: a.logger,
		Listener: a.settings.InterBrokerListener(), Timeout: a.settings.Duration(settings.ControllerSocketTimeout),
		Credentials: a.secured.credentials(a.settings.InterBrokerListener()),
	}
	a.moveLeadership = a.controlledShutdown(toController)
	producerIDs := tocontroller.NewProducerIDs(toController)
	a.onClose(producerIDs.Close)

	throttles := a.newThrottles()
	replicas := a.startReplication(toController, throttles)
	healer := heal.New(heal.Options{Link: toController, Logs: a.logs, Replicas: replicas, Incidents: a.incidents, Wakeups: a.healerWakeups})
	a.background(healer.Run)
	fetches := fetch.New(fetch.Options{
		Replicas: replicas, Metadata: a.metadata, Settings: a.live.Topic, Throttle: throttles.leader, ByRack: a.fetchByRack(),
		MaxBytes:     a.settings.Int(settings.FetchMaxBytes),
		SessionSlots: a.settings.Int(settings.MaxIncrementalFetchSessionCacheSlots),
	})
	a.every(time.Minute, fetches.Sweep)
	a.sweepTokens()

	parts := api.Parts{
		ClusterID: a.clusterID, Metadata: a.metadata, Settings: a.live, Logs: a.logs, Replicas: replicas, Fetches: fetches,
		Groups: a.coordinateGroups(replicas), Transactions: a.coordinateTransactions(replicas, producerIDs),
		Member: a.member, ProducerIDs: producerIDs, Users: a.users, ACLs: a.acls, Quotas: a.quotas, ZooKeeperHealth: a.zooKeeperHealth, Logger: a.logger,
		Clients:      a.ledger,
		Certificates: a.certificates(),
		Healer:       healer,
		LoginTrouble: a.loginTrouble, Tokens: a.tokens,
		Features: a.features.Gate(), FeatureSwitch: a.features, SetMaintenance: a.zooKeeper.SetMaintenance,
		Topics:  &admin.Topics{ZooKeeper: a.zooKeeper, Metadata: a.metadata, Configs: a.live},
		Configs: &admin.Configs{BrokerID: a.id, ZooKeeper: a.zooKeeper, Metadata: a.metadata, Store: a.live, Groups: a.groupConfigs, LogLevel: &a.logLevel, Unusable: a.listeners.problems},
	}
	if err := a.startUndelete(ctx, toController, &parts); err != nil {
		a.member.Leave()
		return err
	}
	a.server.Serve(a.observed(parts, api.Routes(parts)))
	// These two close first. The registration goes before the port does, or peers
	// would take the closed port for a crash.
	a.onClose(a.server.Close)
	a.onClose(a.member.Leave)
	return nil
}

func (a *builder) startReplication(toController tocontroller.Config, throttles throttles) *replica.Manager {
	s := a.live.Broker()
	clock := newLagClock(s.Duration(settings.ReplicaLagTimeMax), s.Duration(settings.DiskStallTimeout))
	a.every(clock.interval, func() { clock.tick(a.logs.Slow()) })
	alterPartitions := tocontroller.NewAlterPartitionSender(toController, a.lastSeen.Detector)
	a.background(alterPartitions.Run)
	followers := follower.NewManager(context.Background(), follower.Config{
		BrokerID: a.id, BrokerEpoch: a.member.BrokerEpoch, Metadata: a.metadata, Listener: toController.Listener, Logger: a.logger,
		Connect: func(clientID string) follower.Connection {
			return follower.OverTCP{Route: &wire.Route{ClientID: clientID, Timeout: s.Duration(settings.ReplicaSocketTimeout), Credentials: toController.Credentials}}
		},
		Protocol:          a.zooKeeper.Protocol,
		ReachedEpochs:     a.reachedEpochs,
		Throttle:          throttles.follower,
		Fetchers:          s.Int(settings.NumReplicaFetchers),
		MaxWait:           s.Duration(settings.ReplicaFetchWaitMax),
		Backoff:           s.Duration(settings.ReplicaFetchBackoff),
		MinBytes:          int32(s.Int(settings.ReplicaFetchMinBytes)),
		MaxBytes:          int32(s.Int(settings.ReplicaFetchResponseMaxBytes)),
		PartitionMaxBytes: int32(s.Int(settings.ReplicaFetchMaxBytes)),
	})
	a.onClose(followers.Close)
	a.live.OnBrokerChange(func(s *settings.Settings) { followers.SetFetchers(s.Int(settings.NumReplicaFetchers)) })
	host := &partition.BrokerContext{
		BrokerID: a.id, MaxLag: s.Duration(settings.ReplicaLagTimeMax), Alive: a.metadata.Alive, OnProposal: alterPartitions.Submit,
		Now: clock.now, CountTraffic: a.web != nil, OnFlushDue: func(p *partition.Partition) { go p.RunFlushes() },
		AfterFunc:     func(d time.Duration, do func()) func() bool { return time.AfterFunc(d, do).Stop },
		ReachedEpochs: a.reachedEpochs, OnRefusedTruncation: func(*partition.Partition) { a.healerWakeups.RefusedTruncation() },
	}
	a.partitionEvents = &host.Events
	replicas := replica.NewManager(replica.Options{
		Broker: host, BrokerEpoch: a.member.BrokerEpoch, Logs: a.logs, Metadata: a.metadata, Configs: a.live, Followers: followers, Logger: a.logger,
		LastSeen: a.lastSeen, TrustsZooKeeper: a.member.TrustsZooKeeper, Incidents: a.incidents, MayHaveLostWrites: a.mayHaveLostWrites,
	})
	a.replicas.Store(replicas)
	reconfigured := a.persistLastSeen()
	a.live.OnChange(func(topic string) {
		reconfigured(topic)
		replicas.Reconfigure(topic)
		throttles.setRates(a.live.Broker())
		a.logs.SetMoveRate(a.live.Broker().Int64(settings.ReplicaAlterLogDirsIOMaxBytesPerSecond))
	})
	a.every(persistInterval, func() {
		a.reachedEpochs.Flush()
		a.incidents.Sync()
	})
	a.every(min(host.MaxLag/2, time.Hour), replicas.Tick)
	a.background(func(ctx context.Context) { a.reportDirFailures(ctx, replicas) })
	a.background(func(ctx context.Context) { a.reportStalls(ctx, replicas, followers) })
	if s.Bool(settings.FastFailoverEnable) {
		a.reportUnreachableLeaders(toController, followers)
	}
	return replicas
}

// reportDirFailures takes the replicas of failed dirs offline, and tells the
// controller so that it moves their leadership.
func (a *builder) reportDirFailures(ctx context.Context, replicas *replica.Manager) {
	var retry <-chan time.Time
	for {
		select {
		case offline := <-a.dirFailures:
			replicas.TakeOffline(offline)
		case <-retry:
		case <-ctx.Done():
			return
		}
		retry = nil
		if err := a.member.ReportLogDirFailure(ctx); err != nil {
			retry = time.After(time.Second)
		}
	}
}
