package compat

// deliberate holds every difference that the scripts may find.
var deliberate = []departure{
	departs("klamm leaves out Envelope", `^ApiVersions .*ApiKeys\[(58|68|69)\]: Kafka present`),
	mayDepart("| Metadata or FindCoordinator creates a topic", `^Metadata v12: creating: \.Topics\[automatic\]`),
	departs("| DescribeConfigs v0 |", `^DescribeConfigs v0: .*IsDefault: Kafka false, klamm true`),
	departs("| Broker loggers |", `^DescribeConfigs .*: loggers: .*Configs\[.*\]: Kafka present`),
	departs("| A fault in the request that Kafka does not foresee |", `^(CreateACLs .*|Metadata v12: without id and name|AlterClientQuotas v.: a credential|CreatePartitions v.: no name|IncrementalAlterConfigs v.: change (17|24) to a topic|`+
		`Produce .*(an unknown codec|false gzip)|ElectLeaders v.: an unknown election): .*ErrorCode: Kafka -1, klamm [1-9]|^Fetch .*: (a negative (partition )?limit|an unknown isolation): |^DeleteTopics v6: without id and name: .*Kafka 29, klamm 100`),
	departs("| CreateTopics or DeleteTopics names a topic twice |", `^(Create|Delete)Topics .* again\]: Kafka present, klamm absent`),
	departs("| A request about groups repeats an item", `^(Offset(Commit|Fetch|Delete)|DeleteGroups) .*( again\]|(commit 7|no partition): \S*Topics\[committed\]): Kafka absent, klamm present`),
	departs("| A group that exists only as offset znodes |", `^ListGroups .*Groups\[committer-0(-new)?\]: Kafka absent`),
	departs("| A refused first JoinGroup |", `^ListGroups .*Groups\[unjoined\]: Kafka present`),
	departs("| The znode `/klamm` |", `^ZooKeeper .*: /klamm: Kafka absent`),
	departs("| Producer ids |", `^ZooKeeper .*: /latest_producer_id_block \.block_(start|end): `),
	departs("| ZooKeeper goes back in time |", `^AlterPartition .*: \.UnknownTags\[27503\]: Kafka absent`),
	departs("| `min.insync.replicas` is unset |", `^DescribeConfigs .*Configs\[min.insync.replicas\].ConfigSynonyms\[1\].Value: Kafka "1", klamm "2"`),
	departs("| Commits |", `^ZooKeeper .*: /consumers/[^/ ]+: Kafka absent`),
	departs("| AddPartitionsToTxn v4", `^AddPartitionsToTxn v4: verifying: .*Kafka 120, klamm 48`),
	departs("| ListTransactions by duration |", `^ListTransactions v1: by duration: .*\[writer-\d\]: Kafka absent`),
	mayDepart("| The leader epoch during a reassignment |", `\[moving\].*LeaderEpoch: |/moving/partitions/0/state \.leader_epoch`),
	departs("| CreateTopics assigns a partition twice", `^CreateTopics .*: validated: \.Topics\[(repeated|no-broker|negative-broker)\]`),
	departs("| The records of a partition with an error |", `^Fetch .*RecordBatches: Kafka null, klamm ""`),
	departs("| Fetch v0-3 |", `^Fetch v[0-3]: .*RecordBatches(\[\d+\]: |: Kafka "", klamm records)`),
	departs("| ListOffsets v0 |", `^ListOffsets v0: .*OldStyleOffsets: `),
	departs("| Offset deltas that do not count up from zero |", `^Produce .* with (a gap in the offset deltas|offset deltas of zero): `),
	departs("| A client sets the delete horizon flag |", `^Produce .* with the delete horizon flag: \.Stored\[0\]\.Attributes`),
	departs("| A producer id without an epoch", `^Produce .*(with a producer without an epoch|v2: zstd): `),
	departs("| Part of a batch", `^Produce (v\d+: a batch and a bit|v2: (a few bytes|half a batch|half a header)|v[0-2]: no records): `),
	departs("| Produce names a partition twice |", `^Produce .*: a partition twice: .* again\]: Kafka absent`),
	departs("| A batch is sent again |", `^Produce .*: (sequence step|seed) .*LogAppendTime: Kafka past.*, klamm -1`),
}

// deliberateUnderACLs is the same for the scripts about ACLs, which need not show the others.
var deliberateUnderACLs = func() (all []departure) {
	for _, d := range deliberate {
		all = append(all, departure{d.documented, d.where, true})
	}
	return append(all, departs("| A fetch names a topic that it may not read |",
		`^Fetch .* a denied topic: \.SessionID: Kafka set, klamm 0|^Fetch .*: adding a denied topic: .*(Kafka 0, klamm 70|Kafka present, klamm absent)$`))
}()
