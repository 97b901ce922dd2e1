package swap

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
)

// The tickets of brokers and applications last for ticketLife, and are taken for clockSkew longer.
const ticketLife, clockSkew = 15 * time.Second, 10 * time.Second

// travelWithKerberos has no other login anywhere. Every connection logs in again each few seconds.
func travelWithKerberos(t *testing.T) {
	kdc := harness.StartKDC(t)
	settings := map[string]string{
		"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer", "super.users": "User:kafka;User:" + harness.Admin,
		"connections.max.reauth.ms": "8000", "sasl.kerberos.min.time.before.relogin": "1000",
	}
	maps.Copy(settings, swapSettings)
	config := kdc.WriteConfig(fmt.Sprint("ticket_lifetime = ", ticketLife.Seconds()), fmt.Sprint("clockskew = ", clockSkew.Seconds()))
	options := kdc.Secure(harness.Options{Brokers: harness.Brokers(width, harness.Java), Settings: settings}, config, "-Dzookeeper.kerberos.minReLoginTimeMs=1000")
	c := harness.Start(t, options)
	o := newOperator(t, c)
	apps := startApplications(t, c)
	apps.waitForProgress(100)
	o.do(backUp, c.Broker(1))
	wantKerberosObstacles(t, kdc, c.Broker(1))

	j, swaps, began := journey{}, 0, time.Now()
	for _, kind := range []harness.Kind{harness.Klamm, harness.Java} {
		for left := slices.Clone(c.Brokers); len(left) > 0; swaps++ {
			b := j.next(left, c.Controller())
			left = slices.DeleteFunc(left, func(other *harness.Broker) bool { return other == b })
			o.swap(b, kind, swaps == 1)
			apps.waitForProgress(100)
			t.Logf("%3.0f s: %s; the controller is %s", time.Since(began).Seconds(), b, c.Controller())
		}
		if kind == harness.Klamm {
			c.CreateTopic("made-under-klamm", 1, width) // whose znodes Kafka must later change
			outliveTickets(t, c, apps)
			o.do(featuresOff, c.Broker(1))
		}
	}
	apps.verify()
}

// outliveTickets keeps the load on until no ticket that is held now is taken, and then has the brokers log
// in to ZooKeeper again.
func outliveTickets(t *testing.T, c *harness.Cluster, apps *applications) {
	for end := time.Now().Add(ticketLife + clockSkew); time.Now().Before(end); {
		apps.waitForProgress(100)
	}
	logins := func(b *harness.Broker) int { return strings.Count(b.Log(), "connected to ZooKeeper") }
	var before []int
	for _, b := range c.Brokers {
		before = append(before, logins(b))
	}
	c.ZooKeeper.KillAll()
	c.ZooKeeper.StartAll()
	for i, b := range c.Brokers {
		harness.Eventually(t, b.String()+" logs in to ZooKeeper again", func() error {
			if logins(b) == before[i] {
				return errors.New("it has not")
			}
			return nil
		})
	}
	c.WaitForBrokers()
	apps.waitForProgress(100)
}

func wantKerberosObstacles(t *testing.T, kdc *harness.KDC, running *harness.Broker) {
	const other = "kafka/elsewhere"
	kdc.Admin("addprinc -randkey "+other, fmt.Sprintf("ktadd -k %s %s", kdc.Keytab(other), other))
	for override, want := range map[string]string{
		"listener.name.sasl_plaintext.gssapi.sasl.jaas.config=" + kdc.JAAS(other): `does not take a ticket for "` + other,
		"sasl.kerberos.principal.to.local.rules=RULE:[1:$1]/L,DEFAULT":            "sasl.kerberos.principal.to.local.rules",
		"klamm.zookeeper.jaas.config=" + kdc.JAAS("alice"):                        "ACL",
	} {
		cmd := exec.Command(harness.Binary(t), "preflight", "server.properties", "--override", override)
		cmd.Dir, cmd.Env = home(running), running.Env
		p := harness.Spawn(t, cmd)
		if err := p.Exit(); err == nil || !strings.Contains(p.Stdout(), want) {
			t.Errorf("with %s, preflight ends with %v and says:\n%s", override, err, p.Stdout()+p.Stderr())
		}
	}
}
