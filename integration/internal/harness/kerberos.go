package harness

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/kerberos"
)

// JAAS is the entry with which a principal logs in by its keytab, with more options.
func (k *KDC) JAAS(principal string, options ...string) string {
	return fmt.Sprintf("com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true keyTab=%q principal=%q %s;",
		k.Keytab(principal), principal, strings.Join(options, " "))
}

// Secure returns options for a cluster with Kerberos everywhere, under that krb5.conf: for clients, between
// brokers, and towards a ZooKeeper in which only the brokers may change their znodes. The flags are more for
// the brokers' JVMs.
func (k *KDC) Secure(options Options, config string, flags ...string) Options {
	k.t.Helper()
	const jaasFlag = "-Djava.security.auth.login.config="
	jaas := WriteFile(k.t, k.Dir, "jaas-*.conf", fmt.Sprintf("KafkaServer {\n%[1]s\n};\nClient {\n%[1]s\n};\nServer {\n%s\n};\n", k.JAAS(k.Broker), k.JAAS(k.ZooKeeper, "isInitiator=false")))
	options.Env = append(options.Env, k.Env(config, append([]string{jaasFlag + jaas}, flags...)...)...)
	options.ZooKeeperFlags = append(options.ZooKeeperFlags, jaasFlag+jaas, "-Djava.security.krb5.conf="+config)
	options.ZooKeeperSettings = append(options.ZooKeeperSettings, "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
		"kerberos.removeHostFromPrincipal=true", "kerberos.removeRealmFromPrincipal=true")
	settings := map[string]string{"sasl.kerberos.service.name": "kafka", "zookeeper.set.acl": "true"}
	maps.Copy(settings, options.Settings)
	options.Settings, options.Security = settings, cmp.Or(options.Security, &Security{Protocol: "SASL_PLAINTEXT", KDC: k})
	return options
}

// Client returns a new client of gokrb5 for a principal, which has no ticket yet.
func (k *KDC) Client(principal, configFile string) *client.Client {
	k.t.Helper()
	keys, err := keytab.Load(k.Keytab(principal))
	Check(k.t, err)
	conf, err := config.Load(configFile)
	Check(k.t, err)
	user, realm, _ := strings.Cut(principal, "@")
	c := client.NewWithKeytab(user, cmp.Or(realm, Realm), keys, conf, client.DisablePAFXFAST(true))
	k.t.Cleanup(c.Destroy)
	return c
}

// Login is franz-go's GSSAPI. All of a principal's logins share its tickets.
func (k *KDC) Login(principal string) sasl.Mechanism {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.clients[principal] == nil {
		k.clients[principal] = k.Client(principal, k.Config)
	}
	return byName{kerberos.Auth{Client: k.clients[principal], Service: "kafka"}.AsMechanism(), k.Host}
}

// byName is needed because brokers advertise an address, and franz-go does not look up its name.
type byName struct {
	sasl.Mechanism
	host string
}

func (m byName) Authenticate(ctx context.Context, _ string) (sasl.Session, []byte, error) {
	return m.Mechanism.Authenticate(ctx, m.host)
}
