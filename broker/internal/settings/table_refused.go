package settings

var refusedSections = []*section{
	{title: "Security", support: refused, note: "", rows: []row{
		{"principal.builder.class", class, defaultPrincipalBuilder, principalBuilders, dynamic | oneBroker, "klamm cannot load Java classes, so clients would not be identified this way."},
		{"create.topic.policy.class.name", class, none, anything, static, "klamm cannot load Java classes, so new topics would go unchecked."},
		{"alter.config.policy.class.name", class, none, anything, static, "klamm cannot load Java classes, so changes of settings would go unchecked."},
		{"client.quota.callback.class", class, none, anything, static, "klamm cannot load Java classes, so these quotas would not be enforced."},
	}},
	{title: "Authentication", support: refused, note: "", rows: refusedSecurityRows},
	{title: "Durability", support: refused, note: "", rows: []row{
		{"remote.log.storage.system.enable", boolean, "false", anything, static, "klamm has no tiered storage, so records in the remote tier would be out of reach."},
		{"process.roles", list, "", anything, static, "This is a KRaft node's setting, and klamm keeps its metadata in ZooKeeper."},
		{"controller.listener.names", text, none, anything, static, "This is for KRaft or a migration to it, and klamm keeps its metadata in ZooKeeper."},
		{"zookeeper.metadata.migration.enable", boolean, "false", anything, static, "klamm cannot take part in a migration to KRaft."},
	}},
}
