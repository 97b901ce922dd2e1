package kerberos

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/netfault"
)

// ageing has brokers whose tickets last four seconds. The harness and the doctor log in by PLAIN, so that
// they need no KDC.
type ageing struct {
	estate
	one, two *harness.Broker
}

func TestTicketsAndKeysRunOut(t *testing.T) {
	t.Parallel()
	kdc := harness.StartKDC(t)
	short := kdc.WriteConfig("ticket_lifetime = 4", "clockskew = 3")
	c := harness.Start(t, kdc.Secure(harness.Options{
		Brokers: harness.Brokers(1, harness.Klamm), Proxied: true, Security: &harness.Security{Protocol: "SASL_PLAINTEXT"},
		Settings: map[string]string{"sasl.enabled.mechanisms": "GSSAPI,PLAIN", "sasl.mechanism.inter.broker.protocol": "GSSAPI", "replica.fetch.backoff.ms": "100"},
	}, short))
	a := ageing{estate{c, kdc}, c.Broker(1), c.Add(harness.Klamm)}
	// The second broker reaches ZooKeeper with a ticket cache that nobody refills.
	a.two.Settings["klamm.zookeeper.jaas.config"] = fmt.Sprintf("com.sun.security.auth.module.Krb5LoginModule required useTicketCache=true ticketCache=%q;",
		kdc.Kinit(kdc.Broker, "-l", "30s", "-r", "1h"))
	a.two.Start()
	c.WaitForBrokers()
	c.CreateTopicOn("before", [][]int32{{1, 2}}, "min.insync.replicas=2")

	brief, lasting := a.ticket(t, "alice", kdc.Broker, short), a.ticket(t, "alice", kdc.Broker, kdc.Config)
	a.outliveTheKDC(t, lasting)
	harness.Eventually(t, "a ticket as old as the brokers' first ones is refused", func() error {
		if logIn(a.one.Addr(), brief.messages(t)) == nil {
			return errors.New("it is taken")
		}
		return nil
	})
	wantRefusal(t, a.one, logIn(a.one.Addr(), brief.messages(t)), kerr.SaslAuthenticationFailed, "the ticket expired")
	a.logInAgain(t, "outlived")
	a.rotateKeys(t, lasting)
	a.wantNoSecrets(t, lasting.key.KeyValue)
}

// awaitDoctor waits until the doctor's output has all that is wanted, and nothing that is not.
func (a ageing) awaitDoctor(t *testing.T, wanted []string, unwanted ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the doctor names %q, and not %q", wanted, unwanted), func() error {
		output, _ := a.klamm(t, a.kdc.Env(a.kdc.Config), nil, "doctor", "--json", "--grace", "1s")
		has := func(text string) bool { return strings.Contains(output, text) }
		if !has(`"findings"`) || slices.ContainsFunc(unwanted, has) || slices.ContainsFunc(wanted, func(text string) bool { return !has(text) }) {
			return errors.New(output)
		}
		return nil
	})
}

func (a ageing) awaitLogin(t *testing.T, held ticket) {
	t.Helper()
	// With so small a clockskew, a busy machine can make one attempt late.
	harness.Eventually(t, "the ticket is taken", func() error { return logIn(a.one.Addr(), held.messages(t)) })
}

func (a ageing) outliveTheKDC(t *testing.T, lasting ticket) {
	epochs := []int64{a.one.Epoch(), a.two.Epoch()}
	producer := a.Client(kgo.DefaultProduceTopic("before"))
	produce := func() {
		harness.Check(t, producer.ProduceSync(harness.Context(t), kgo.StringRecord("copied")).FirstErr())
	}
	produce()
	a.kdc.Freeze()
	a.awaitDoctor(t, []string{"login-service-slow", "the KDC of " + harness.Realm})
	a.awaitLogin(t, lasting)
	produce()
	a.kdc.Kill()
	a.awaitDoctor(t, []string{"login-service-away"})
	produce()
	if now := []int64{a.one.Epoch(), a.two.Epoch()}; !slices.Equal(now, epochs) {
		t.Errorf("the brokers' epochs went from %v to %v", epochs, now)
	}
	a.kdc.Start()
	a.awaitDoctor(t, nil, "login-service")
}

// logInAgain breaks every connection, and wants the brokers to work with ZooKeeper and each other afterwards.
func (a ageing) logInAgain(t *testing.T, topic string) {
	for _, b := range a.Brokers {
		sessions := strings.Count(b.Log(), "connected to ZooKeeper")
		a.Network.Reset(b.ID, netfault.ZooKeeper, a.one.ID, a.two.ID)
		harness.Eventually(t, b.String()+" logs in to ZooKeeper again", func() error {
			if strings.Count(b.Log(), "connected to ZooKeeper") == sessions {
				return errors.New("it has not")
			}
			return nil
		})
	}
	a.CreateTopicOn(topic, [][]int32{{1, 2}, {2, 1}}, "min.insync.replicas=2")
	a.Produce(topic, 0, "copied")
	a.Produce(topic, 1, "copied")
}

func (a ageing) rotateKeys(t *testing.T, old ticket) {
	keytab := a.kdc.Keytab(a.kdc.Broker)
	a.kdc.Admin("cpw -randkey " + a.kdc.Broker)
	next := a.ticket(t, "alice", a.kdc.Broker, a.kdc.Config)
	wantRefusal(t, a.one, logIn(a.one.Addr(), next.messages(t)), kerr.SaslAuthenticationFailed, "may be stale")
	old.clock = time.Minute
	wantRefusal(t, a.one, logIn(a.one.Addr(), old.messages(t)), kerr.SaslAuthenticationFailed, "ahead of this machine's")
	a.awaitDoctor(t, []string{"login-refused", "cannot use the keytab", "opens a client's ticket for version 3", "KDC_ERR_PREAUTH_FAILED", "clock-skew", "alice@" + harness.Realm})

	old.clock = 0
	a.kdc.Admin(fmt.Sprintf("ktadd -norandkey -k %s %s", keytab, a.kdc.Broker))
	a.awaitLogin(t, next)
	a.awaitLogin(t, old)
	a.kdc.Admin(fmt.Sprintf("ktremove -k %s %s old", keytab, a.kdc.Broker))
	wantRefusal(t, a.one, logIn(a.one.Addr(), old.messages(t)), kerr.SaslAuthenticationFailed, "no longer has")
	a.logInAgain(t, "rotated")
	a.awaitDoctor(t, nil, "login-refused")
}
