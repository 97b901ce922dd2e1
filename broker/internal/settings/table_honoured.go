package settings

const maxLong, maxInt = "9223372036854775807", "2147483647"

var (
	gzipLevel = rule{
		words:  "a whole number from 1 to 9, or -1",
		accept: func(v value) bool { return v.number == -1 || v.number >= 1 && v.number <= 9 },
	}
	retention = rule{
		words:  "a whole number above 0, or -1 for no limit",
		accept: func(v value) bool { return v.number != 0 },
	}
	bufferSize = rule{
		words:  "a whole number above 0, or -1 for the system's choice",
		accept: func(v value) bool { return v.number > 0 || v.number == -1 },
	}
)

var honouredSections = []*section{
	identitySection, connectionsSection, accessSection, newTopicsSection, topicDefaultsSection, storageSection,
	replicationSection, groupsSection, consumersSection, transactionsSection, ownSection, tlsSection, saslSection, kerberosSection, oauthSection, tokensSection, secretsSection, httpSection,
}

var identitySection = &section{title: "Identity and ZooKeeper", support: honoured}

// The settings under "Identity and ZooKeeper" in docs/settings.md.
var (
	ZooKeeperConnect           = Text{identitySection.add(row{"zookeeper.connect", text, none, zooKeeperAddress, static, "Where ZooKeeper is. Required. A path at the end, as in `zk1:2181,zk2:2181/kafka`, keeps the whole cluster under that znode."})}
	ZooKeeperSessionTimeout    = Span{identitySection.add(row{"zookeeper.session.timeout.ms", integer, "18000", atLeast(1), static, "How long ZooKeeper waits for a silent broker before it counts as dead."})}
	ZooKeeperConnectionTimeout = Span{identitySection.add(row{"zookeeper.connection.timeout.ms", integer, none, atLeast(1), static, "How long start-up waits for ZooKeeper. Unset, it is the session timeout."})}
	BrokerID                   = Number{identitySection.add(row{"broker.id", integer, "-1", atLeast(-1), static, "This broker's number, unique in the cluster. With -1 it comes from the log dirs, or ZooKeeper hands out a new one."})}
	nodeIDKey                  = Number{identitySection.add(row{"node.id", integer, "-1", atLeast(-1), static, "Another name for `broker.id`."})}
	BrokerIDGenerationEnable   = Flag{identitySection.add(row{"broker.id.generation.enable", boolean, "true", anything, static, "Whether a broker without an id may get one from ZooKeeper."})}
	ReservedBrokerMaxID        = Number{identitySection.add(row{"reserved.broker.max.id", integer, "1000", atLeast(0), static, "The highest id that may be set by hand. Generated ids lie above it."})}
	BrokerRack                 = Text{identitySection.add(row{"broker.rack", text, none, anything, static, "The rack or zone of this broker. A new partition's replicas are spread over racks."})}
)

var connectionsSection = &section{title: "Listeners and connections", support: honoured}

// The settings under "Listeners and connections" in docs/settings.md.
var (
	listenersKey                         = Text{connectionsSection.add(row{"listeners", text, "PLAINTEXT://:9092", listenerList, dynamic | oneBroker, "The addresses to listen on. An empty host means every interface."})}
	advertisedListenersKey               = Text{connectionsSection.add(row{"advertised.listeners", text, none, listenerList, dynamic | oneBroker, "The addresses that clients and other brokers are told to dial. Unset, they are those of `listeners`. An empty host becomes this machine's name; 0.0.0.0 is refused."})}
	listenerSecurityProtocolMapKey       = Text{connectionsSection.add(row{"listener.security.protocol.map", text, "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT", protocolMap, dynamic | oneBroker, "The protocol of each listener name."})}
	interBrokerListenerNameKey           = Text{connectionsSection.add(row{"inter.broker.listener.name", text, none, anything, static, "The listener on which brokers reach each other."})}
	securityInterBrokerProtocolKey       = Text{connectionsSection.add(row{"security.inter.broker.protocol", text, "PLAINTEXT", oneOf(protocols...), static, "Names that listener when `inter.broker.listener.name` is unset."})}
	controlPlaneListenerNameKey          = Text{connectionsSection.add(row{"control.plane.listener.name", text, none, anything, static, "The listener on which the controller reaches brokers, if not the inter-broker one."})}
	SocketRequestMaxBytes                = Number{connectionsSection.add(row{"socket.request.max.bytes", integer, "104857600", atLeast(1), static, "The largest request. A larger one closes its connection."})}
	SocketSendBufferBytes                = Number{connectionsSection.add(row{"socket.send.buffer.bytes", integer, "102400", bufferSize, static, "The kernel's send buffer for each accepted connection. Unless it is set, the kernel tunes the size as it goes."})}
	SocketReceiveBufferBytes             = Number{connectionsSection.add(row{"socket.receive.buffer.bytes", integer, "102400", bufferSize, static, "The kernel's receive buffer for each accepted connection. Unless it is set, the kernel tunes the size as it goes."})}
	ConnectionsMaxIdle                   = Span{connectionsSection.add(row{"connections.max.idle.ms", long, "600000", anything, static, "A connection with no request for this long is closed. Negative means never."})}
	MaxConnections                       = Number{connectionsSection.add(row{"max.connections", integer, maxInt, atLeast(0), dynamic | byListener, "The most connections the broker holds at once, or with its prefix one listener. Unset, it is [what the process can afford](security.md#limits)."})}
	MaxConnectionCreationRate            = Number{connectionsSection.add(row{"max.connection.creation.rate", integer, maxInt, atLeast(0), dynamic | byListener, "The most new connections a second, or with its prefix to one listener. Further ones wait."})}
	MaxConnectionsPerIP                  = Number{connectionsSection.add(row{"max.connections.per.ip", integer, maxInt, atLeast(0), dynamic, "The most connections from one address. With 0 only those in the overrides get in."})}
	maxConnectionsPerIPOverridesKey      = Text{connectionsSection.add(row{"max.connections.per.ip.overrides", text, "", hostLimits, dynamic, "Other limits for single hosts."})}
	FetchMaxBytes                        = Number{connectionsSection.add(row{"fetch.max.bytes", integer, "57671680", atLeast(1024), static, "The most record bytes in one fetch response, whatever the client asks for. The first batch is sent even if it is larger."})}
	MaxIncrementalFetchSessionCacheSlots = Number{connectionsSection.add(row{"max.incremental.fetch.session.cache.slots", integer, "1000", atLeast(0), static, "The most fetch sessions kept. Clients beyond that send full fetches."})}
)

var newTopicsSection = &section{title: "New topics", support: honoured}

// The settings under "New topics" in docs/settings.md.
var (
	AutoCreateTopicsEnable   = Flag{newTopicsSection.add(row{"auto.create.topics.enable", boolean, "true", anything, static, "Whether a client's question about an unknown topic may create it."})}
	NumPartitions            = Number{newTopicsSection.add(row{"num.partitions", integer, "1", atLeast(1), static, "Partitions of a topic created without a count."})}
	DefaultReplicationFactor = Number{newTopicsSection.add(row{"default.replication.factor", integer, "3", between(1, 32767), static, "Replicas of a topic created without a count. Unset, it is the number of brokers if that is less."})}
	DeleteTopicEnable        = Flag{newTopicsSection.add(row{"delete.topic.enable", boolean, "true", anything, static, "Whether topics can be deleted."})}
)

var topicDefaultsSection = &section{title: "Defaults for topics", support: honoured, note: "Each applies to every topic that lacks the matching [topic setting](#topic-settings)."}

// The settings under "Defaults for topics" in docs/settings.md.
var (
	_                   = topicDefaultsSection.add(row{"log.cleanup.policy", list, "delete", someOf("compact", "delete"), dynamic, "`delete` drops old segments; `compact` keeps the last record of each key. Both may be given."})
	_                   = topicDefaultsSection.add(row{"log.retention.ms", long, none, retention, dynamic, "A segment is deleted once its newest record is this old; -1 is never."})
	_                   = topicDefaultsSection.add(row{"log.retention.minutes", integer, none, retention, static, "Used when `log.retention.ms` is unset."})
	_                   = topicDefaultsSection.add(row{"log.retention.hours", integer, "168", retention, static, "Used when `log.retention.ms` and `log.retention.minutes` are unset."})
	_                   = topicDefaultsSection.add(row{"log.retention.bytes", long, "-1", anything, dynamic, "A partition's oldest segment is deleted while the rest hold at least this much; -1 is no limit."})
	_                   = topicDefaultsSection.add(row{"log.segment.bytes", integer, "1073741824", atLeast(14), dynamic, "The size at which a new segment starts."})
	_                   = topicDefaultsSection.add(row{"log.roll.ms", long, none, atLeast(1), dynamic, "The age at which a new segment starts."})
	_                   = topicDefaultsSection.add(row{"log.roll.hours", integer, "168", atLeast(1), static, "Used when `log.roll.ms` is unset."})
	_                   = topicDefaultsSection.add(row{"log.roll.jitter.ms", long, none, atLeast(0), dynamic, "Up to this much, at random, is taken off that age, so that partitions do not roll together."})
	_                   = topicDefaultsSection.add(row{"log.roll.jitter.hours", integer, "0", atLeast(0), static, "Used when `log.roll.jitter.ms` is unset."})
	_                   = topicDefaultsSection.add(row{"log.index.size.max.bytes", integer, "10485760", atLeast(4), dynamic, "The largest index of a segment. A full index starts a new segment."})
	_                   = topicDefaultsSection.add(row{"log.index.interval.bytes", integer, "4096", atLeast(0), dynamic, "Bytes of records between two index entries."})
	_                   = topicDefaultsSection.add(row{"log.segment.delete.delay.ms", long, "60000", atLeast(0), dynamic, "How long the files of a deleted segment stay on disk. If it is set, also how long a [deleted topic](storage.md#deleted-topics) can be brought back, which is otherwise a day."})
	_                   = topicDefaultsSection.add(row{"log.preallocate", boolean, "false", anything, dynamic, "Whether a new segment's disk space is reserved at once."})
	_                   = topicDefaultsSection.add(row{"log.flush.interval.messages", long, maxLong, atLeast(1), dynamic, "A partition is synced to disk after this many records; 1 syncs every write."})
	_                   = topicDefaultsSection.add(row{"log.flush.interval.ms", long, none, atLeast(0), dynamic, "A partition is synced to disk when its last sync is this old."})
	_                   = topicDefaultsSection.add(row{"log.flush.scheduler.interval.ms", long, maxLong, atLeast(0), static, "Used when `log.flush.interval.ms` is unset."})
	_                   = topicDefaultsSection.add(row{"message.max.bytes", integer, "1048588", atLeast(0), dynamic, "The largest record batch, measured after compression."})
	_                   = topicDefaultsSection.add(row{"compression.type", text, "producer", oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"), dynamic, "The codec of batches on disk. `producer` keeps what arrives and costs no CPU."})
	_                   = topicDefaultsSection.add(row{"compression.gzip.level", integer, "-1", gzipLevel, dynamic, "The level at which the broker compresses to gzip; -1 is the codec's usual one."})
	_                   = topicDefaultsSection.add(row{"compression.lz4.level", integer, "9", between(1, 17), dynamic, "The level at which the broker compresses to lz4."})
	_                   = topicDefaultsSection.add(row{"compression.zstd.level", integer, "3", between(-131072, 22), dynamic, "The level at which the broker compresses to zstd."})
	_                   = topicDefaultsSection.add(row{"log.message.timestamp.type", text, "CreateTime", oneOf("CreateTime", "LogAppendTime"), dynamic, "Whether records keep the producer's timestamp or get the leader's."})
	_                   = topicDefaultsSection.add(row{"log.message.timestamp.before.max.ms", long, maxLong, atLeast(0), dynamic, "How far in the past a producer's timestamp may lie."})
	_                   = topicDefaultsSection.add(row{"log.message.timestamp.after.max.ms", long, maxLong, atLeast(0), dynamic, "How far in the future a producer's timestamp may lie."})
	_                   = topicDefaultsSection.add(row{"log.message.timestamp.difference.max.ms", long, maxLong, atLeast(0), dynamic, "Stands in for whichever of the past and future limits is at its default."})
	_                   = topicDefaultsSection.add(row{"log.message.downconversion.enable", boolean, "true", anything, dynamic, "Whether consumers too old for the stored format get converted records or an error."})
	_                   = topicDefaultsSection.add(row{"log.cleaner.delete.retention.ms", long, "86400000", atLeast(0), dynamic, "How long compaction leaves a tombstone for consumers to see."})
	minCompactionLagKey = Span{topicDefaultsSection.add(row{"log.cleaner.min.compaction.lag.ms", long, "0", atLeast(0), dynamic, "Records younger than this are not compacted."})}
	maxCompactionLagKey = Span{topicDefaultsSection.add(row{"log.cleaner.max.compaction.lag.ms", long, maxLong, atLeast(1), dynamic, "A record this old makes its partition due for compaction, whatever the ratio."})}
	_                   = topicDefaultsSection.add(row{"log.cleaner.min.cleanable.ratio", double, "0.5", fraction, dynamic, "The share of a partition that must be uncompacted before compaction is due."})
	MinInSyncReplicas   = Number{topicDefaultsSection.add(row{"min.insync.replicas", integer, "2", atLeast(1), dynamic, "The fewest in-sync replicas with which acks=all writes are taken and new records become readable. Unset, it is 1 for a partition of fewer than three replicas."})}
	_                   = topicDefaultsSection.add(row{"unclean.leader.election.enable", boolean, "false", anything, dynamic, "Whether a replica outside the ISR may lead when no other can. That loses acknowledged records."})
)

var storageSection = &section{title: "Storage", support: honoured}

// The settings under "Storage" in docs/settings.md.
var (
	logDirsKey                             = Text{storageSection.add(row{"log.dirs", text, none, folderList, static, "The folders that hold partitions, usually one for each disk."})}
	logDirKey                              = Text{storageSection.add(row{"log.dir", text, none, folderList, static, "Used when `log.dirs` is unset. One of the two is required."})}
	LogRetentionCheckInterval              = Span{storageSection.add(row{"log.retention.check.interval.ms", long, "300000", atLeast(1), static, "How often retention looks for segments to delete."})}
	LogFlushOffsetCheckpointInterval       = Span{storageSection.add(row{"log.flush.offset.checkpoint.interval.ms", integer, "60000", atLeast(0), static, "How often each partition's recovery point is written down."})}
	ReplicaHighWatermarkCheckpointInterval = Span{storageSection.add(row{"replica.high.watermark.checkpoint.interval.ms", long, "5000", atLeast(1), static, "How often high watermarks are written down."})}
	LogCleanerEnable                       = Flag{storageSection.add(row{"log.cleaner.enable", boolean, "true", anything, static, "Whether compaction runs. Without it compacted topics, the internal ones too, only grow."})}
	LogCleanerBackoff                      = Span{storageSection.add(row{"log.cleaner.backoff.ms", long, "15000", atLeast(0), dynamic, "How long the cleaner rests when nothing is due."})}
	LogCleanerDedupeBufferSize             = Number{storageSection.add(row{"log.cleaner.dedupe.buffer.size", long, "134217728", atLeast(1), dynamic, "The most memory for the keys of one compaction pass."})}
	LogCleanerIOMaxBytesPerSecond          = Real{storageSection.add(row{"log.cleaner.io.max.bytes.per.second", double, "1.7976931348623157E308", positive, dynamic, "The most that the cleaner reads and writes in a second."})}
	ReplicaAlterLogDirsIOMaxBytesPerSecond = Number{storageSection.add(row{"replica.alter.log.dirs.io.max.bytes.per.second", long, none, atLeast(0), dynamic | unlisted, "The most that is copied in a second while replicas move between log dirs."})}
	ProducerIDExpiration                   = Span{storageSection.add(row{"producer.id.expiration.ms", integer, "86400000", atLeast(1), dynamic, "How long a partition remembers a silent idempotent producer."})}
)

var replicationSection = &section{title: "Replication and failover", support: honoured}

// The settings under "Replication and failover" in docs/settings.md.
var (
	ReplicaLagTimeMax                   = Span{replicationSection.add(row{"replica.lag.time.max.ms", long, "30000", atLeast(1), static, "A follower that has not caught up for this long leaves the ISR."})}
	ReplicaFetchWaitMax                 = Span{replicationSection.add(row{"replica.fetch.wait.max.ms", integer, "500", atLeast(0), static, "How long a follower's fetch waits at the leader for records."})}
	ReplicaFetchMinBytes                = Number{replicationSection.add(row{"replica.fetch.min.bytes", integer, "1", anything, static, "How many bytes end that wait."})}
	ReplicaFetchMaxBytes                = Number{replicationSection.add(row{"replica.fetch.max.bytes", integer, "1048576", atLeast(0), static, "What a follower asks for from one partition in one fetch."})}
	ReplicaFetchResponseMaxBytes        = Number{replicationSection.add(row{"replica.fetch.response.max.bytes", integer, "10485760", atLeast(0), static, "What a follower asks for in one fetch in all."})}
	ReplicaFetchBackoff                 = Span{replicationSection.add(row{"replica.fetch.backoff.ms", integer, "1000", atLeast(0), static, "The longest pause of a follower after a failed fetch."})}
	ReplicaSocketTimeout                = Span{replicationSection.add(row{"replica.socket.timeout.ms", integer, "30000", atLeast(1), static, "How long a follower waits for the leader's answer."})}
	NumReplicaFetchers                  = Number{replicationSection.add(row{"num.replica.fetchers", integer, "1", atLeast(1), dynamic, "Connections over which this broker copies from each leader."})}
	LeaderReplicationThrottledRate      = Number{replicationSection.add(row{"leader.replication.throttled.rate", long, none, atLeast(0), dynamic | unlisted, "Bytes a second that throttled leaders on this broker send. Only followers that are out of sync are held back."})}
	FollowerReplicationThrottledRate    = Number{replicationSection.add(row{"follower.replication.throttled.rate", long, none, atLeast(0), dynamic | unlisted, "Bytes a second that throttled followers on this broker fetch. Only those that are out of sync are held back."})}
	ReplicaSelectorClass                = Text{replicationSection.add(row{"replica.selector.class", text, none, anything, static, "With `org.apache.kafka.common.replica.RackAwareReplicaSelector`, a consumer that sets `client.rack` is sent to an in-sync replica in its rack. Any other class is ignored with a warning."})}
	ControllerSocketTimeout             = Span{replicationSection.add(row{"controller.socket.timeout.ms", integer, "30000", atLeast(1), static, "How long a request between the controller and a broker may take."})}
	ControlledShutdownEnable            = Flag{replicationSection.add(row{"controlled.shutdown.enable", boolean, "true", anything, static, "Whether a stopping broker first hands over the partitions it leads."})}
	ControlledShutdownMaxRetries        = Number{replicationSection.add(row{"controlled.shutdown.max.retries", integer, "3", atLeast(0), static, "With the next setting, how long it keeps trying: 3 s, and one backoff for each try after the first."})}
	ControlledShutdownRetryBackoff      = Span{replicationSection.add(row{"controlled.shutdown.retry.backoff.ms", long, "5000", atLeast(0), static, "The time that each further try adds."})}
	AutoLeaderRebalanceEnable           = Flag{replicationSection.add(row{"auto.leader.rebalance.enable", boolean, "true", anything, static, "Whether the controller moves leadership back to each partition's first replica."})}
	LeaderImbalanceCheckIntervalSeconds = Span{replicationSection.add(row{"leader.imbalance.check.interval.seconds", long, "300", atLeast(1), static, "How often it checks for that."})}
	LeaderImbalancePerBrokerPercentage  = Number{replicationSection.add(row{"leader.imbalance.per.broker.percentage", integer, "10", atLeast(0), static, "The share of a broker's preferred partitions that others may lead before it acts."})}
)

var groupsSection = &section{title: "Consumer groups", support: honoured}

// The settings under "Consumer groups" in docs/settings.md.
var (
	GroupMinSessionTimeout        = Span{groupsSection.add(row{"group.min.session.timeout.ms", integer, "6000", atLeast(0), static, "The shortest session a member may ask for."})}
	GroupMaxSessionTimeout        = Span{groupsSection.add(row{"group.max.session.timeout.ms", integer, "1800000", atLeast(1), static, "The longest session a member may ask for."})}
	GroupInitialRebalanceDelay    = Span{groupsSection.add(row{"group.initial.rebalance.delay.ms", integer, "3000", atLeast(0), static, "How long an empty group waits for more members before its first assignment."})}
	GroupMaxSize                  = Number{groupsSection.add(row{"group.max.size", integer, maxInt, atLeast(1), static, "The most members in one group."})}
	OffsetMetadataMaxBytes        = Number{groupsSection.add(row{"offset.metadata.max.bytes", integer, "4096", atLeast(0), static, "The longest metadata that a commit may attach to an offset."})}
	OffsetsCommitTimeout          = Span{groupsSection.add(row{"offsets.commit.timeout.ms", integer, "5000", atLeast(1), static, "How long a commit may take before it fails."})}
	OffsetsRetentionMinutes       = Span{groupsSection.add(row{"offsets.retention.minutes", integer, "10080", atLeast(1), static, "How long offsets are kept once their group is empty or has left their topic."})}
	OffsetsRetentionCheckInterval = Span{groupsSection.add(row{"offsets.retention.check.interval.ms", long, "600000", atLeast(1), static, "How often expired offsets are looked for."})}
	OffsetsTopicNumPartitions     = Number{groupsSection.add(row{"offsets.topic.num.partitions", integer, "50", atLeast(1), static, "Partitions of `__consumer_offsets` when it is created."})}
	OffsetsTopicReplicationFactor = Number{groupsSection.add(row{"offsets.topic.replication.factor", short, "3", atLeast(1), static, "Replicas of `__consumer_offsets` when it is created. Groups do not work until that many brokers are up."})}
	OffsetsTopicSegmentBytes      = Number{groupsSection.add(row{"offsets.topic.segment.bytes", integer, "104857600", atLeast(14), static, "Segment size of `__consumer_offsets` when it is created."})}
)

var transactionsSection = &section{title: "Transactions", support: honoured}

// The settings under "Transactions" in docs/settings.md.
var (
	TransactionAbortTimedOutTransactionCleanupInterval = Span{transactionsSection.add(row{"transaction.abort.timed.out.transaction.cleanup.interval.ms", integer, "10000", atLeast(1), static, "How often transactions that have outlived their timeout are aborted."})}
	TransactionMaxTimeout                              = Span{transactionsSection.add(row{"transaction.max.timeout.ms", integer, "900000", atLeast(1), static, "The longest timeout a producer may ask for."})}
	TransactionPartitionVerificationEnable             = Flag{transactionsSection.add(row{"transaction.partition.verification.enable", boolean, "true", anything, dynamic, "Whether a leader checks with the coordinator that a write belongs to an open transaction. Without that a late write can block read_committed consumers for good."})}
	TransactionRemoveExpiredTransactionCleanupInterval = Span{transactionsSection.add(row{"transaction.remove.expired.transaction.cleanup.interval.ms", integer, "3600000", atLeast(1), static, "How often unused transactional ids are looked for."})}
	TransactionalIDExpiration                          = Span{transactionsSection.add(row{"transactional.id.expiration.ms", integer, "604800000", atLeast(1), static, "How long an unused transactional id is remembered."})}
	TransactionStateLogMinISR                          = Number{transactionsSection.add(row{"transaction.state.log.min.isr", integer, "2", atLeast(1), static, "`min.insync.replicas` of `__transaction_state` when it is created."})}
	TransactionStateLogNumPartitions                   = Number{transactionsSection.add(row{"transaction.state.log.num.partitions", integer, "50", atLeast(1), static, "Partitions of `__transaction_state` when it is created."})}
	TransactionStateLogReplicationFactor               = Number{transactionsSection.add(row{"transaction.state.log.replication.factor", short, "3", atLeast(1), static, "Replicas of `__transaction_state` when it is created. Transactions do not work until that many brokers are live."})}
	TransactionStateLogSegmentBytes                    = Number{transactionsSection.add(row{"transaction.state.log.segment.bytes", integer, "104857600", atLeast(1), static, "Segment size of `__transaction_state` when it is created."})}
)

var ownSection = &section{title: "klamm's own", support: honoured, note: "A Java broker ignores these, so one file serves both."}

// The settings under "klamm's own" in docs/settings.md.
var (
	LogLevel               = Text{ownSection.add(row{"klamm.log.level", text, "info", logLevel, unlisted, "The least severe messages that are logged."})}
	FastFailoverEnable     = Flag{ownSection.add(row{"klamm.fast.failover.enable", boolean, "true", anything, unlisted, "Whether a klamm broker that refuses connections or goes silent is replaced without waiting for its ZooKeeper session to end."})}
	SilenceTimeout         = Span{ownSection.add(row{"klamm.silence.timeout.ms", integer, "3000", atLeast(600), unlisted, "How long a klamm broker may answer neither its peers nor ZooKeeper before [they replace it](guarantees.md#fast-failover)."})}
	DiskStallTimeout       = Span{ownSection.add(row{"klamm.disk.stall.timeout.ms", integer, "10000", atLeast(500), unlisted, "How long a log dir may leave a read or write unanswered before its replicas [go offline](storage.md#a-stalled-disk)."})}
	ZooKeeperMaxListBytes  = Number{ownSection.add(row{"klamm.zookeeper.max.list.bytes", integer, "1000000", atLeast(1000), unlisted, "How long the [list of groups, topics, users or ACL resources](zookeeper.md#limits) in ZooKeeper may grow. Raise it only with `jute.maxbuffer` on ZooKeeper's Java clients."})}
	ScrubInterval          = Span{ownSection.add(row{"klamm.scrub.interval.ms", long, "604800000", atLeast(0), unlisted, "How often each segment is [read back and checked](repair.md#scrubbing). 0 is never."})}
	ScrubMaxBytesPerSecond = Number{ownSection.add(row{"klamm.scrub.max.bytes.per.second", long, "33554432", atLeast(1), unlisted, "How fast the background scrub may read."})}
	RequestBufferBytes     = Number{ownSection.add(row{"klamm.request.buffer.bytes", long, "268435456", atLeast(1), unlisted, "Sizes the [budgets for large and half-sent requests](security.md#limits). Under a memory cap the default is at most an eighth of that."})}
)
