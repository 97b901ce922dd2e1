package oauth

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

var withKafka = flag.Bool("with-kafka", false, "make the second broker Apache Kafka with Strimzi's jars, as make oauth does")

const (
	kafkaPackage = "org.apache.kafka.common.security.oauthbearer."
	module       = kafkaPackage + "OAuthBearerLoginModule required"
	strimziLogin = "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler"

	// The listeners. Brokers use the first.
	kafka, strimzi, bare, unsigned = "KAFKA", "STRIMZI", "BARE", "UNSIGNED"
)

// cluster has a listener for each validator, and a PLAINTEXT one for the harness.
type cluster struct {
	*harness.Cluster
	issuer *issuer
	addrs  map[*harness.Broker]map[string]string
	// outputs collects what commands have printed.
	outputs []string
}

func newCluster(t *testing.T, kinds ...harness.Kind) *cluster {
	c := &cluster{issuer: startIssuer(t), addrs: map[*harness.Broker]map[string]string{}}
	trust := fmt.Sprintf(`ssl.truststore.type="PEM" ssl.truststore.location=%q`, c.issuer.authority.File)
	settings := map[string]string{
		"listener.security.protocol.map":  "PLAINTEXT:PLAINTEXT,KAFKA:SASL_PLAINTEXT,STRIMZI:SASL_PLAINTEXT,BARE:SASL_PLAINTEXT,UNSIGNED:SASL_PLAINTEXT",
		"sasl.login.retry.backoff.max.ms": "200", "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms": "200",
		"inter.broker.listener.name": kafka,
		"sasl.enabled.mechanisms":    "OAUTHBEARER", "sasl.mechanism.inter.broker.protocol": "OAUTHBEARER",
		// In Kafka this builder fails on the tokens of any other validator.
		"listener.name.strimzi.principal.builder.class": "io.strimzi.kafka.oauth.server.OAuthKafkaPrincipalBuilder",
	}
	for listener, own := range map[string]map[string]string{
		kafka: {
			"sasl.server.callback.handler.class":  kafkaPackage + "OAuthBearerValidatorCallbackHandler",
			"sasl.login.callback.handler.class":   kafkaPackage + "OAuthBearerLoginCallbackHandler",
			"sasl.oauthbearer.jwks.endpoint.url":  c.issuer.secure + "/keys?key=" + secretMark,
			"sasl.oauthbearer.token.endpoint.url": c.issuer.secure + "/token",
			"sasl.oauthbearer.expected.issuer":    issuerName, "sasl.oauthbearer.expected.audience": "events,kafka",
			"sasl.jaas.config": fmt.Sprintf(`%s clientId="broker" clientSecret=%q %s;`, module, harness.Password("broker"), trust),
		},
		strimzi: {
			"sasl.server.callback.handler.class": "io.strimzi.kafka.oauth.server.JaasServerOauthValidatorCallbackHandler",
			"sasl.jaas.config": fmt.Sprintf(`%s unsecuredLoginStringClaim_sub="unused" oauth.jwks.endpoint.uri=%q oauth.valid.issuer.uri="overridden" `+
				`oauth.check.audience="true" oauth.client.id="kafka" oauth.username.claim="['user'].['name']" oauth.fallback.username.claim="sub" %s;`,
				module, c.issuer.secure+"/keys-for-strimzi", strings.ReplaceAll(trust, "ssl.", "oauth.ssl.")),
		},
		bare: {
			"sasl.server.callback.handler.class": kafkaPackage + "secured.OAuthBearerValidatorCallbackHandler",
			"sasl.oauthbearer.jwks.endpoint.url": c.issuer.plain + "/keys", "sasl.oauthbearer.sub.claim.name": "email",
			"sasl.jaas.config": module + ";",
		},
		unsigned: {"klamm.sasl.oauthbearer.allow.unsigned": "true", "sasl.jaas.config": module + ` unsecuredLoginStringClaim_sub="unused" unsecuredValidatorRequiredScope="kafka";`},
	} {
		for name, value := range own {
			settings["listener.name."+strings.ToLower(listener)+".oauthbearer."+name] = value
		}
	}
	c.Cluster = harness.Start(t, harness.Options{Settings: settings})
	for _, kind := range kinds {
		b := c.Add(kind)
		c.addrs[b] = map[string]string{}
		for _, listener := range []string{kafka, strimzi, bare, unsigned} {
			c.addrs[b][listener] = fmt.Sprintf("127.0.0.1:%d", harness.FreePort(t))
			b.Settings["listeners"] += "," + listener + "://" + c.addrs[b][listener]
		}
		b.Settings["advertised.listeners"] = b.Settings["listeners"]
		b.Env = []string{
			"OAUTH_VALID_ISSUER_URI=" + issuerName, "KAFKA_OPTS=-Doauth.fallback.username.prefix=client-",
			"CLASSPATH=" + filepath.Join(harness.Root(t), ".tools", "strimzi-oauth", "libs", "*"),
		}
		b.Launch()
	}
	for _, b := range c.Brokers {
		b.WaitStarted()
	}
	c.WaitForBrokers()
	return c
}

func TestOAuthBetweenBrokersAndForClients(t *testing.T) {
	t.Parallel()
	second := harness.Klamm
	if *withKafka {
		second = harness.Java
	}
	c := newCluster(t, harness.Klamm, second)
	first, other := c.Brokers[0], c.Brokers[1]
	c.CreateTopicOn("both", [][]int32{{first.ID, other.ID}, {other.ID, first.ID}}, "min.insync.replicas=2")
	c.CreateTopicOn("clients", [][]int32{{first.ID}})
	t.Run("with an issuer at rest", func(t *testing.T) {
		for name, run := range map[string]func(*testing.T, *cluster){
			"verdicts": verdicts, "sessions end with their token": sessionsEnd, "large tokens": largeTokens,
			"Java": javaLogsIn, "librdkafka": librdkafkaLogsIn, "commands": commandsLogIn,
		} {
			t.Run(name, func(t *testing.T) { t.Parallel(); run(t, c) })
		}
	})
	t.Run("preflight", func(t *testing.T) { preflightTriesTheIssuer(t, c) })
	t.Run("rotation", func(t *testing.T) { rotationDropsNobody(t, c) })
	c.checkOutputs(t)
}

// logIn logs in on a new connection. With a user, it asks to act as that one, which only that one may.
func logIn(t *testing.T, addr, token, user string) (_ *wire.Conn, lifetimeMillis int64, err error) {
	conn := wire.New(addr, harness.Patience)
	t.Cleanup(conn.Close)
	if _, err := conn.Do(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "OAUTHBEARER"}); err != nil {
		return nil, 0, err
	}
	_, message, err := oauth.Auth{Token: token, Zid: user, Extensions: map[string]string{"trace": "1"}}.AsMechanism().Authenticate(t.Context(), addr)
	for ; err == nil; message = []byte{1} {
		var answer kmsg.Response
		if answer, err = conn.Do(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: message}); err == nil {
			response := answer.(*kmsg.SASLAuthenticateResponse)
			if err = kerr.ErrorForCode(response.ErrorCode); err == nil && len(response.SASLAuthBytes) == 0 {
				_, err = conn.Do(wire.Metadata("clients"))
				return conn, response.SessionLifetimeMillis, err
			}
		}
	}
	return nil, 0, err
}

func verdictOf(err error) string {
	switch {
	case err == nil:
		return "in"
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return "refused"
	}
	return "closed"
}

func (c *cluster) klamm(args ...string) (string, int) {
	output, status := c.Klamm(args...)
	c.issuer.change(func(*issuerState) { c.outputs = append(c.outputs, output) })
	return output, status
}

// settingsFile writes a broker's settings, with those changes. An empty value removes one.
func settingsFile(t *testing.T, b *harness.Broker, changes map[string]string) string {
	settings, text := maps.Clone(b.Settings), ""
	maps.Copy(settings, changes)
	maps.DeleteFunc(settings, func(_, value string) bool { return value == "" })
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		text += name + "=" + settings[name] + "\n"
	}
	return harness.WriteFile(t, harness.Dir(t), "*.properties", text)
}

func (c *cluster) checkOutputs(t *testing.T) {
	described, err := c.Admin().DescribeBrokerConfigs(harness.Context(t), c.Brokers[0].ID)
	harness.Check(t, err)
	outputs := c.outputs
	for _, config := range described[0].Configs {
		outputs = append(outputs, config.MaybeValue())
	}
	for _, b := range c.Brokers {
		if !b.IsJava() {
			outputs = append(outputs, string(must(os.ReadFile(b.LogPath()))))
		}
	}
	for _, output := range outputs {
		if at := max(strings.Index(output, secretMark), strings.Index(output, tokenMark)); at >= 0 {
			t.Errorf("a secret is shown after %q", output[max(0, at-200):at])
		}
	}
}
