package swap

import (
	"fmt"
	"maps"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/integration/internal/harness"
)

// startSecured starts brokers that want a login from everyone, each other included, and an ACL from all but the admin.
func startSecured(t *testing.T, options harness.Options, more map[string]string) *harness.Cluster {
	settings := map[string]string{
		"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer", "super.users": "User:" + harness.Admin,
		"listener.name.sasl_plaintext.sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256",
		"listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
	}
	maps.Copy(settings, more)
	options.Settings, options.Security = settings, &harness.Security{Protocol: "SASL_PLAINTEXT"}
	return harness.Start(t, options)
}

func allow(t *testing.T, c *harness.Cluster, user string, what *kadm.ACLBuilder, operations ...kadm.ACLOperation) {
	t.Helper()
	admin := c.Admin()
	defer admin.Close()
	results, err := admin.CreateACLs(harness.Context(t), what.Allow("User:"+user).AllowHosts("*").Operations(operations...))
	harness.Check(t, err)
	for _, result := range results {
		harness.Check(t, result.Err)
	}
}

func literal() *kadm.ACLBuilder { return kadm.NewACLs().ResourcePatternType(kadm.ACLPatternLiteral) }

// setPassword gives a user a SCRAM credential, through the controller, and returns the login.
func setPassword(t *testing.T, c *harness.Cluster, user, password string) kgo.Opt {
	t.Helper()
	login := kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism())
	if c.JavaRelease.Protocol(t) < interbroker.Kafka27 && c.Controller().IsJava() { // before KIP-554 it is set in ZooKeeper
		c.JavaRelease.Run(t, "kafka-configs", "--zookeeper", c.ZooKeeper.Connect(), "--alter", "--entity-type", "users", "--entity-name", user,
			"--add-config", "SCRAM-SHA-256=[password="+password+"]")
		return login
	}
	admin := c.Admin()
	defer admin.Close()
	altered, err := admin.AlterUserSCRAMs(harness.Context(t), nil,
		[]kadm.UpsertSCRAM{{User: user, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}})
	harness.Check(t, err)
	harness.Check(t, altered.Error())
	return login
}

// waitForAccess waits until every broker lets that login in, and answers its question about a topic with want.
func waitForAccess(t *testing.T, c *harness.Cluster, login kgo.Opt, topic string, want *kerr.Error) {
	t.Helper()
	for _, b := range c.Brokers {
		client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), login)
		harness.Check(t, err)
		defer client.Close()
		harness.Eventually(t, fmt.Sprintf("%s answers %v about %s", b, want, topic), func() error {
			response, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).RequestWith(t.Context(), client.SeedBrokers()[0])
			if err != nil {
				return err
			}
			if got := kerr.TypedErrorForCode(response.Topics[0].ErrorCode); got != want {
				return fmt.Errorf("it answers %s", fmt.Sprint(got))
			}
			return nil
		})
	}
}

// move reassigns a partition and waits until its folder is on those brokers alone.
func move(t *testing.T, c *harness.Cluster, topic string, to ...int32) {
	t.Helper()
	var request kadm.AlterPartitionAssignmentsReq
	request.Assign(topic, 0, to)
	admin := c.Admin()
	defer admin.Close()
	results, err := admin.AlterPartitionAssignments(harness.Context(t), request)
	harness.Check(t, err)
	harness.Check(t, results.Error())
	c.WaitForFolders(topic, 0, to...)
}
