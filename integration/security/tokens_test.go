package security

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const (
	tokenSecret = "tokens-s3cret"
	tokensPath  = "/delegation_token/tokens"
)

type token struct {
	id   string
	hmac []byte
}

func (k token) password() string { return base64.StdEncoding.EncodeToString(k.hmac) }

func ask[R kmsg.Response](t *testing.T, conn *wire.Conn, request kmsg.Request) R {
	t.Helper()
	response, err := conn.Do(request)
	harness.Check(t, err)
	return response.(R)
}

func createToken(t *testing.T, owner *wire.Conn, lifetime time.Duration) token {
	t.Helper()
	r := ask[*kmsg.CreateDelegationTokenResponse](t, owner, &kmsg.CreateDelegationTokenRequest{Version: 1, MaxLifetimeMillis: lifetime.Milliseconds()})
	harness.Check(t, kerr.ErrorForCode(r.ErrorCode))
	return token{r.TokenID, slices.Clone(r.HMAC)} // the connection reuses its buffer
}

// expire revokes the token if the period is negative.
func (k token) expire(t *testing.T, owner *wire.Conn, period time.Duration) error {
	t.Helper()
	request := &kmsg.ExpireDelegationTokenRequest{Version: 1, HMAC: k.hmac, ExpiryPeriodMillis: period.Milliseconds()}
	return kerr.ErrorForCode(ask[*kmsg.ExpireDelegationTokenResponse](t, owner, request).ErrorCode)
}

// logIn returns a session that never logs in again, and the lifetime that it was given.
func (k token) logIn(t *testing.T, address, mechanism string) (conn *wire.Conn, lifetime time.Duration, err error) {
	t.Helper()
	conn = wire.New(address, harness.Patience)
	t.Cleanup(conn.Close)
	auth := scram.Auth{User: k.id, Pass: k.password(), IsToken: true}
	client := auth.AsSha256Mechanism()
	if mechanism == "SCRAM-SHA-512" {
		client = auth.AsSha512Mechanism()
	}
	ask[kmsg.Response](t, conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism})
	session, message, err := client.Authenticate(t.Context(), address)
	for done := false; err == nil && !done; {
		r := ask[*kmsg.SASLAuthenticateResponse](t, conn, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: message})
		if err, lifetime = kerr.ErrorForCode(r.ErrorCode), time.Duration(r.SessionLifetimeMillis)*time.Millisecond; err == nil {
			done, message, err = session.Challenge(r.SASLAuthBytes)
		}
	}
	return conn, lifetime, err
}

func (k token) tryAt(t *testing.T, address string) error {
	t.Helper()
	conn, _, err := k.logIn(t, address, "SCRAM-SHA-256")
	conn.Close()
	return err
}

func (k token) awaitLogin(t *testing.T, address string) {
	t.Helper()
	harness.Eventually(t, "the token logs in at "+address, func() error { return k.tryAt(t, address) })
}

func (k token) awaitRefusal(t *testing.T, address string) {
	t.Helper()
	harness.Eventually(t, "the token is refused at "+address, func() error { return wantRefusal(k.tryAt(t, address)) })
}

func isServed(conn *wire.Conn) bool {
	_, err := conn.Do(new(kmsg.DescribeClusterRequest))
	return err == nil
}

// tokensCrossBetweenTheKinds has each change made through one kind of broker, and looks for it at the other.
func tokensCrossBetweenTheKinds(t *testing.T, l *locked) {
	for _, maker := range l.Brokers {
		other := l.Others(maker)[0]
		k := createToken(t, maker.Conn("alice"), time.Hour)
		k.awaitLogin(t, l.ports[other]["LOGIN"])
		for _, b := range l.Brokers {
			session, _, err := k.logIn(t, l.ports[b]["LOGIN"], "SCRAM-SHA-512")
			harness.Check(t, err)
			r := ask[*kmsg.CreateDelegationTokenResponse](t, session, &kmsg.CreateDelegationTokenRequest{Version: 3})
			if r.ErrorCode != kerr.DelegationTokenRequestNotAllowed.Code || r.TokenRequesterPrincipalName != "alice" {
				t.Errorf("%s answers a token's holder who asks for another with %+v", b, r)
			}
		}
		harness.Check(t, l.ZooKeeper.Do(func(stranger *zk.Conn) error {
			if _, _, err := stranger.Get(tokensPath + "/" + k.id); !isNoAuth(err) {
				t.Errorf("a stranger reads the token that %s made: %v", maker, err)
			}
			return nil
		}))

		harness.Check(t, k.expire(t, other.Conn("alice"), time.Minute))
		harness.Eventually(t, "the new expiry reaches "+maker.String(), func() error {
			for _, d := range ask[*kmsg.DescribeDelegationTokenResponse](t, maker.Conn("alice"), &kmsg.DescribeDelegationTokenRequest{Version: 3}).TokenDetails {
				if d.TokenID == k.id && d.ExpiryTimestamp < d.MaxTimestamp {
					return nil
				}
			}
			return errors.New("it has the old one")
		})
		harness.Check(t, k.expire(t, maker.Conn("alice"), -time.Second))
		k.awaitRefusal(t, l.ports[other]["LOGIN"])
	}
}

// TestDelegationTokens has klamm brokers alone, so that it is sure which kind answers Kafka's tool.
func TestDelegationTokens(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{
		Brokers: harness.Brokers(2, harness.Klamm), Security: &harness.Security{Protocol: "SASL_PLAINTEXT"},
		Settings: map[string]string{
			"delegation.token.secret.key": tokenSecret, "connection.failed.authentication.delay.ms": "0", "zookeeper.session.timeout.ms": "4000",
			"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		},
	})
	for _, step := range []struct {
		name string
		run  func(*testing.T, *harness.Cluster)
	}{
		{"Kafka's tool creates, renews, describes and expires", toolManagesTokens},
		{"sessions end with their token", sessionsEndWithTheirToken},
		{"nobody gets a token for a group, or by one-way TLS", someGetNoToken},
		{"a revocation outlasts an outage and a rewind", revocationsLast},
		{"a backup holds tokens, and nothing shows an HMAC", tokensAreBackedUp},
		{"the controller sweeps, and another secret is named", tokensAreSwept},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(t, c) })
	}
	for _, b := range c.Running() { // after the rewind, handing over would wait for its recovery
		b.Kill()
	}
}

func wantTexts(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("%q is missing from:\n%s", text, output)
		}
	}
}

func toolManagesTokens(t *testing.T, c *harness.Cluster) {
	tool := func(user string, args ...string) string {
		return c.Tool(harness.Kafka39, "kafka-delegation-tokens", append(args, "--command-config", c.ClientFile(user))...)
	}
	created := tool("alice", "--create", "--max-life-time-period", "-1", "--renewer-principal", "User:bob")
	row := regexp.MustCompile(`(?m)^(\S{22}) +(\S{86}==) +User:alice +User:alice +\[User:bob\]`).FindStringSubmatch(created)
	if row == nil {
		t.Fatalf("it prints:\n%s", created)
	}
	hmac, err := base64.StdEncoding.DecodeString(row[2])
	harness.Check(t, err)
	k := token{row[1], hmac}
	wantTexts(t, tool("bob", "--renew", "--renew-time-period", "3600000", "--hmac", k.password()), "Completed renew operation")
	wantTexts(t, tool("alice", "--describe", "--owner-principal", "User:alice"), "Total number of tokens : 1", k.id, k.password())

	jaas := strings.TrimSuffix(harness.LoginJAAS("SCRAM", k.id, k.password()), ";") + ` tokenauth="true";`
	holder := c.ClientFile("alice", "sasl.mechanism=SCRAM-SHA-512", "sasl.jaas.config="+jaas)
	wantTexts(t, c.Tool(harness.Kafka39, "kafka-topics", "--create", "--topic", "by-token", "--command-config", holder), "Created topic")
	listed, _ := c.Klamm("topic", "list", "--command-config", holder)
	wantTexts(t, listed, "by-token")

	wantTexts(t, tool("bob", "--expire", "--expiry-time-period", "-1", "--hmac", k.password()), "Completed expire operation")
	for _, b := range c.Brokers {
		k.awaitRefusal(t, b.Addr())
	}
}

func sessionsEndWithTheirToken(t *testing.T, c *harness.Cluster) {
	b, owner := c.Broker(1), c.Broker(2).Conn("alice")
	for _, period := range []time.Duration{-time.Second, 0, 200 * time.Millisecond} {
		k := createToken(t, owner, time.Hour)
		k.awaitLogin(t, b.Addr())
		harness.Check(t, wantRefusal(token{k.id, []byte("guess")}.tryAt(t, b.Addr())))
		session, lifetime, err := k.logIn(t, b.Addr(), "SCRAM-SHA-256")
		if err != nil || lifetime <= 0 || lifetime > time.Hour || !isServed(session) {
			t.Fatalf("a login lasts %v: %v", lifetime, err)
		}
		harness.Check(t, k.expire(t, owner, period))
		k.awaitRefusal(t, b.Addr())
		if isServed(session) {
			t.Errorf("a session outlives a token that was given %v", period)
		}
		if _, err := c.ZooKeeper.Get(tokensPath + "/" + k.id); (err == nil) != (period >= 0) {
			t.Errorf("before any sweep, reading a token that was given %v ends with %v", period, err)
		}
	}
}

func someGetNoToken(t *testing.T, c *harness.Cluster) {
	request := &kmsg.CreateDelegationTokenRequest{Version: 3, OwnerPrincipalType: new("Group"), OwnerPrincipalName: new(harness.Admin)}
	if r := ask[*kmsg.CreateDelegationTokenResponse](t, c.Broker(1).Conn("alice"), request); r.ErrorCode != kerr.InvalidPrincipalType.Code {
		t.Errorf("a token for a group: %+v", r)
	}
	tls := harness.Start(t, harness.Options{
		Brokers: harness.Brokers(1, harness.Klamm), ZooKeeper: c.ZooKeeper.Under("/tls"), Security: &harness.Security{Protocol: "SSL"},
		Settings: map[string]string{"delegation.token.secret.key": tokenSecret, "ssl.client.auth": "requested"},
	})
	createToken(t, tls.Broker(1).Conn("alice"), time.Hour)
	oneWay := tls.Broker(1).Conn("alice")
	oneWay.TLS.Certificates = nil
	if r := ask[*kmsg.DescribeDelegationTokenResponse](t, oneWay, new(kmsg.DescribeDelegationTokenRequest)); r.ErrorCode != kerr.DelegationTokenRequestNotAllowed.Code {
		t.Errorf("without a certificate: %+v", r)
	}
}

func awaitRemoval(t *testing.T, c *harness.Cluster, k token) {
	t.Helper()
	harness.Eventually(t, "the token's znode is gone", func() error {
		if _, err := c.ZooKeeper.Get(tokensPath + "/" + k.id); !errors.Is(err, harness.ErrNoNode) {
			return fmt.Errorf("reading it ends with %w", err)
		}
		return nil
	})
}

func revocationsLast(t *testing.T, c *harness.Cluster) {
	b, owner := c.Broker(1), c.Broker(1).Conn("alice")
	kept, before, during := createToken(t, owner, time.Hour), createToken(t, owner, time.Hour), createToken(t, owner, time.Hour)
	earlier := c.ZooKeeper.Copy()
	harness.Check(t, before.expire(t, owner, -time.Second))
	brief := createToken(t, owner, time.Second)

	c.ZooKeeper.KillAll()
	if during.expire(t, owner, -time.Second) == nil {
		t.Error("a revocation is confirmed without ZooKeeper")
	}
	check := func() {
		t.Helper()
		harness.Check(t, errors.Join(kept.tryAt(t, b.Addr()), wantRefusal(before.tryAt(t, b.Addr())), wantRefusal(during.tryAt(t, b.Addr()))))
	}
	check()
	brief.awaitRefusal(t, b.Addr())

	c.ZooKeeper.Rewind(earlier)
	awaitRemoval(t, c, before)
	awaitRemoval(t, c, during)
	check()
	during.awaitRefusal(t, c.Broker(2).Addr())
}

func tokensAreBackedUp(t *testing.T, c *harness.Cluster) {
	k, file := createToken(t, c.Broker(1).Conn("alice"), time.Hour), filepath.Join(c.Dir, "backup")
	var shown string
	run := func(want string, args ...string) {
		t.Helper()
		output, status := c.Klamm(args...)
		if shown += output; status != 0 || !strings.Contains(output, want) {
			t.Fatalf("%v ends with %d, and prints:\n%s", args, status, output)
		}
	}
	run("a delegation token of User:alice", "zk", tokensPath+"/"+k.id)
	run("", "zk", "backup", file)
	restored := c.ZooKeeper.Under("/restored")
	run("Delegation tokens that are still valid", "zk", "restore", file, "-z", restored.Connect())
	b := harness.Start(t, harness.Options{
		ZooKeeper: restored, Security: &harness.Security{Protocol: "SASL_PLAINTEXT"},
		Settings: map[string]string{"delegation.token.master.key": tokenSecret, "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256"},
	}).Add(harness.Klamm)
	b.Launch()
	b.WaitRegisteredAfter(0)
	harness.Check(t, k.tryAt(t, b.Addr()))

	journals, _ := filepath.Glob(filepath.Join(c.ZooKeeper.DataDir(0), "version-2", "log.*"))
	journal, err := os.ReadFile(journals[len(journals)-1])
	harness.Check(t, err)
	for _, text := range []string{shown, c.Broker(1).Log(), string(journal)} {
		if !strings.Contains(text, k.id) || strings.Contains(text, k.password()) || strings.Contains(text, string(k.hmac)) || strings.Contains(text, secretMark) {
			t.Errorf("want the token's id and no secret in:\n%.2000q", text)
		}
	}
}

func tokensAreSwept(t *testing.T, shared *harness.Cluster) {
	c := harness.Start(t, harness.Options{
		Brokers: harness.Brokers(1, harness.Klamm), ZooKeeper: shared.ZooKeeper.Under("/swept"), Security: &harness.Security{Protocol: "SASL_PLAINTEXT"},
		Settings: map[string]string{
			"delegation.token.secret.key": tokenSecret, "delegation.token.expiry.check.interval.ms": "100", "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
		},
	})
	owner := c.Broker(1).Conn("alice")
	kept := createToken(t, owner, time.Hour)
	awaitRemoval(t, c, createToken(t, owner, time.Millisecond))
	harness.Check(t, kept.tryAt(t, c.Broker(1).Addr()))

	odd := c.Add(harness.Klamm)
	preflight := func() string {
		var lines string
		for key, value := range odd.Settings {
			lines += key + "=" + value + "\n"
		}
		output, _ := c.Klamm("preflight", harness.WriteFile(t, c.Dir, "*.properties", lines))
		return output
	}
	wantTexts(t, preflight(), "can be")
	odd.Settings["delegation.token.secret.key"] = "other-s3cret"
	wantTexts(t, preflight(), "delegation.token.secret.key is not that of broker 1")
	odd.Start()
	harness.Check(t, wantRefusal(kept.tryAt(t, odd.Addr())))
	found, _ := c.Klamm("doctor", "--grace", "0", "--command-config", c.ClientFile(harness.Admin))
	wantTexts(t, found, "token-secrets-differ", "one on broker 1; one on broker 2")
}
