package commands

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/integration/internal/harness"
)

// restrictedUser may use one topic and one group, and nothing of the cluster.
func restrictedUser(t *testing.T, shared clusters) {
	options := klamms(1)
	options.Security = &harness.Security{Protocol: "SASL_SSL", Beside: true}
	options.Settings = map[string]string{"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer", "super.users": "User:ANONYMOUS;User:" + harness.Admin}
	o := shared.start(t, options)
	o.run("topic", "create", "hers", "theirs")
	acls := kadm.NewACLs().Allow("User:alice").AllowHosts().Topics("hers").Groups("hers").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead, kadm.OpWrite)
	_, err := o.Admin().CreateACLs(harness.Context(t), acls)
	harness.Check(t, err)
	as := func(user string, args ...string) []string {
		return append(args, "-b", o.SecureBootstrap(), "--command-config", o.ClientFile(user))
	}

	o.pipe("hello\n", as("alice", "produce", "hers")...)
	equal(t, "records", o.run(as("alice", "consume", "hers", "-g", "hers", "-e")...), "hello\n")
	says(t, o.run(as("alice", "status")...), "1 topic,", "hers Empty 0 0 hers", "Healthy.")
	says(t, o.run(as("alice", "topic", "describe", "hers")...), "0 1 1 1 0 1 -", "settings could not be read")
	o.refuses("TOPIC_AUTHORIZATION_FAILED", as("alice", "consume", "theirs")...)
	o.refuses("GROUP_AUTHORIZATION_FAILED", as("alice", "consume", "hers", "-g", "theirs")...)
	o.refuses("CLUSTER_AUTHORIZATION_FAILED", as("alice", "rebalance")...)
	o.refuses("Run this as a user who may describe", as("alice", doctor()...)...)

	acls = kadm.NewACLs().Allow("User:alice").AllowHosts().Clusters().ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpAll)
	_, err = o.Admin().CreateACLs(harness.Context(t), acls)
	harness.Check(t, err)
	o.refuses("ACLs hide the topic", as("alice", "decommission", "1")...)
	says(t, o.run(as(harness.Admin, doctor()...)...), "Nothing wrong")
}
