package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

func (c *cluster) clientFile(t *testing.T, listener string, lines ...string) string {
	common := "bootstrap.servers=" + c.addrs[c.Brokers[0]][listener] + "\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n"
	return harness.WriteFile(t, c.Dir, "client-*.properties", common+strings.Join(lines, "\n")+"\n")
}

func (c *cluster) javaFile(t *testing.T, listener, url, id, options string) string {
	return c.clientFile(t, listener, "enable.idempotence=false", "sasl.oauthbearer.token.endpoint.url="+url+"/token",
		"sasl.login.callback.handler.class="+kafkaPackage+"OAuthBearerLoginCallbackHandler",
		fmt.Sprintf("sasl.jaas.config=%s clientId=%q clientSecret=%q %s;", module, id, harness.Password(id), options))
}

// wantInAndRefused runs a program that tries each file: alice on two listeners, and a stranger.
func wantInAndRefused(t *testing.T, cmd *exec.Cmd, file func(listener, id string) string) {
	cmd.Args = append(cmd.Args, file(kafka, "alice"), file(strimzi, "alice"), file(kafka, "stranger"))
	if got := strings.Fields(harness.Run(t, cmd)); fmt.Sprint(got) != "[in in refused]" {
		t.Errorf("got %v", got)
	}
}

func javaLogsIn(t *testing.T, c *cluster) {
	cmd := harness.Kafka4.JavaCommand(t, "../security/testdata/Connect.java", "clients")
	cmd.Env = append(cmd.Environ(), "JAVA_TOOL_OPTIONS=-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+c.issuer.plain+"/token")
	wantInAndRefused(t, cmd, func(listener, id string) string { return c.javaFile(t, listener, c.issuer.plain, id, "") })
}

func librdkafkaLogsIn(t *testing.T, c *cluster) {
	libraries := filepath.Join(harness.Root(t), ".tools", "clients", "python")
	if _, err := os.Stat(libraries); err != nil {
		harness.Missing(t, "confluent-kafka is not installed: run make test")
	}
	cmd := exec.Command(harness.Program(t, "python3"), "../security/testdata/connect.py", "clients")
	cmd.Env = append(os.Environ(), "PYTHONPATH="+libraries)
	wantInAndRefused(t, cmd, func(listener, id string) string {
		return c.clientFile(t, listener, "sasl.oauthbearer.method=oidc", "sasl.oauthbearer.token.endpoint.url="+c.issuer.plain+"/token",
			"sasl.oauthbearer.client.id="+id, "sasl.oauthbearer.client.secret="+harness.Password(id))
	})
}

func commandsLogIn(t *testing.T, c *cluster) {
	url, trust := c.issuer.secure, fmt.Sprintf("ssl.truststore.location=%q", c.issuer.authority.File)
	for _, try := range []struct{ listener, file, want string }{
		{kafka, c.javaFile(t, kafka, url, "alice", trust), ""},
		{kafka, c.javaFile(t, kafka, url, "alice", ""), "to the trust store"},
		{kafka, c.javaFile(t, kafka, url, "alice", trust+` clientSecret="wrong-s3cret"`), "invalid_client"},
		{kafka, c.javaFile(t, kafka, url, "stranger", trust), "SASL_AUTHENTICATION_FAILED"},
		{strimzi, c.clientFile(t, strimzi, "sasl.login.callback.handler.class="+strimziLogin, fmt.Sprintf(
			`sasl.jaas.config=%s oauth.token.endpoint.uri="%s/token" oauth.client.id="alice" oauth.client.secret=%q oauth.%s;`, module, url, harness.Password("alice"), trust)), ""},
		{unsigned, c.clientFile(t, unsigned, "sasl.jaas.config="+module+` unsecuredLoginStringClaim_sub="alice" unsecuredLoginStringClaim_scope="kafka";`), ""},
	} {
		for _, b := range c.Brokers {
			output, status := c.klamm("topic", "list", "--bootstrap-server", c.addrs[b][try.listener], "--command-config", try.file)
			if (status == 0) != (try.want == "") || !strings.Contains(output, cmp.Or(try.want, "clients")) {
				t.Errorf("%s on listener %s: want %q, got status %d and: %s", b, try.listener, try.want, status, output)
			}
		}
	}
}

func preflightTriesTheIssuer(t *testing.T, c *cluster) {
	const own = "listener.name.kafka.oauthbearer."
	b := c.Brokers[1]
	preflight := func(changes map[string]string) string {
		output, _ := c.klamm("preflight", settingsFile(t, b, changes))
		return output
	}
	if output := preflight(nil); !strings.Contains(output, "can be swapped") {
		t.Errorf("with good settings:\n%s", output)
	}
	for want, changes := range map[string]map[string]string{
		"invalid_client":                      {own + "sasl.jaas.config": strings.Replace(b.Settings[own+"sasl.jaas.config"], secretMark, secretMark+"x", 1)},
		"cannot get the signing keys":         {own + "sasl.oauthbearer.jwks.endpoint.url": fmt.Sprintf("http://me:s3cret@127.0.0.1:%d/keys", harness.FreePort(t))},
		"would refuse the brokers' own token": {own + "sasl.oauthbearer.expected.audience": "billing"},
		"allow.unsigned=true":                 {own + "sasl.server.callback.handler.class": ""},
	} {
		if output := preflight(changes); !strings.Contains(output, want) {
			t.Errorf("want %q in:\n%s", want, output)
		}
	}
	if !b.IsJava() {
		return
	}
	const differs = "expected.issuer is set on the running broker"
	if output := preflight(map[string]string{own + "sasl.oauthbearer.expected.issuer": ""}); !strings.Contains(output, differs) {
		t.Errorf("want %q in:\n%s", differs, output)
	}
}

// rotationDropsNobody withdraws every key at once. Apache Kafka refuses the first logins after that, so
// there the new key is published beforehand.
func rotationDropsNobody(t *testing.T, c *cluster) {
	first, next := c.Brokers[0], ecKey("next")
	old := c.issuer.token(nil)
	open, _, err := logIn(t, c.addrs[first][kafka], old, "alice")
	harness.Check(t, err)
	if *withKafka {
		c.issuer.change(func(s *issuerState) { s.keys = append(s.keys[:len(s.keys):len(s.keys)], next) })
		harness.Eventually(t, "Kafka knows the key", func() error {
			_, _, err := logIn(t, c.addrs[c.Brokers[1]][kafka], sign(next, nil), "")
			return err
		})
	}
	c.issuer.change(func(s *issuerState) { s.keys = []jose.JSONWebKey{next} })
	for _, listener := range []string{kafka, strimzi} {
		if _, _, err := logIn(t, c.addrs[first][listener], c.issuer.token(nil), ""); err != nil {
			t.Errorf("the first login with the new key, on listener %s: %v", listener, err)
		}
	}

	// Writes need both brokers, which each get two more tokens meanwhile.
	producer := c.Client(kgo.SeedBrokers(c.addrs[first][kafka]), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.SASL(oauth.Oauth(func(context.Context) (oauth.Auth, error) { return oauth.Auth{Token: c.issuer.token(nil)}, nil })))
	write := func() {
		records := []*kgo.Record{{Topic: "both", Partition: 0}, {Topic: "both", Partition: 1}}
		harness.Check(t, producer.ProduceSync(harness.Context(t), records...).FirstErr())
	}
	enough := c.issuer.countBrokerTokens(0) + 4
	harness.Eventually(t, "the brokers renew their tokens", func() error {
		if write(); c.issuer.countBrokerTokens(0) < enough {
			return errors.New("not yet")
		}
		return nil
	})
	write()
	if _, err := open.Do(wire.Metadata("both")); err != nil {
		t.Errorf("a session from before was dropped: %v", err)
	}
	if _, _, err := logIn(t, c.addrs[first][kafka], old, ""); verdictOf(err) != "refused" {
		t.Errorf("a new login with the withdrawn key: %v", err)
	}
}
