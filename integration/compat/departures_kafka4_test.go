package compat

// deliberateFromKafka4 holds every difference that kafka4Scripts may find.
var deliberateFromKafka4 = []departure{
	because("| ApiVersions v3 lists the supported features |",
		differs("ApiVersions", ".SupportedFeatures[*]").in(3).onlyKlamm()),
	because("| A static member repeats its join",
		differs("ConsumerGroupHeartbeat", ".ErrorCode").when("a static member repeats its join").values("111", "0"),
		differs("ConsumerGroupHeartbeat", ".MemberID").when("a static member repeats its join"),
		differs("ConsumerGroupHeartbeat", ".MemberEpoch").when("a static member repeats its join"),
		differs("ConsumerGroupHeartbeat", ".HeartbeatIntervalMillis").when("a static member repeats its join"),
		differs("ConsumerGroupHeartbeat", ".Assignment").when("a static member repeats its join"),
		differs("ConsumerGroupHeartbeat", ".Assignment.Topics[*]").when("a static member repeats its join")),
	because("| A member id of more than 1,024 bytes",
		differs("ConsumerGroupHeartbeat", ".ErrorCode").when("a long member id").values("0", "42"),
		differs("ConsumerGroupHeartbeat", ".MemberID").when("a long member id"),
		differs("ConsumerGroupHeartbeat", ".MemberEpoch").when("a long member id"),
		differs("ConsumerGroupHeartbeat", ".HeartbeatIntervalMillis").when("a long member id"),
		differs("ConsumerGroupHeartbeat", ".Assignment").when("a long member id")),
	because("| ConsumerGroupDescribe names a group twice |",
		differs("ConsumerGroupDescribe", ".Groups[nobody again]").onlyKafka()),
	because("| A group's authorized operations in DescribeGroups before v6 |",
		differs("DescribeGroups", ".Groups[*].AuthorizedOperations").in(5).when("odd groups").values("3400", "328"),
		differs("DescribeGroups", ".Groups[].AuthorizedOperations").in(5).when("odd groups").values("3400", "328")),
	because("| DescribeGroups during a classic rebalance |",
		differs("DescribeGroups", ".Groups[converted].Members[*].MemberAssignment").when("classic again").values("", `""`)),
	because("| Group configs |",
		differs("DescribeConfigs", ".Resources[GROUP_CONFIG tuned group/é].Configs[*]").when("all").onlyKafka()),
}
