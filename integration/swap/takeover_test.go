package swap

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/integration/internal/harness"
)

// underOwnRoot returns, as PEM, a root that expires after that long, and a key with a certificate from it that is valid now.
func underOwnRoot(t *testing.T, life time.Duration, signature x509.SignatureAlgorithm) (root, keyAndCertificate string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	harness.Check(t, err)
	encode := func(kind string) func([]byte, error) string {
		return func(der []byte, err error) string {
			harness.Check(t, err)
			return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
		}
	}
	issuer := &x509.Certificate{Subject: pkix.Name{CommonName: "own root"}, IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().Add(life)}
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: "alice"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	leaf.SignatureAlgorithm = signature
	sign := func(c *x509.Certificate) string {
		return encode("CERTIFICATE")(x509.CreateCertificate(rand.Reader, c, issuer, key.Public(), key))
	}
	return sign(issuer), encode("PRIVATE KEY")(x509.MarshalPKCS8PrivateKey(key)) + sign(leaf)
}

func TestPreflightBesideRunningBrokers(t *testing.T) {
	t.Parallel()
	const jaas = "listener.name.sasl_ssl.plain.sasl.jaas.config"
	c := harness.Start(t, harness.Options{
		Security: &harness.Security{Protocol: "SASL_SSL"},
		Settings: map[string]string{"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer", "super.users": "User:" + harness.Admin},
	})
	read := func(file string) string {
		text, err := os.ReadFile(file)
		harness.Check(t, err)
		return string(text)
	}
	write := func(text string) string { return harness.WriteFile(t, c.Dir, "*.pem", text) }
	stores := harness.Root(t) + "/broker/security/testdata/"
	oldRoot, underOldRoot := underOwnRoot(t, -time.Hour, x509.ECDSAWithSHA256)
	sha1Root, withSHA1 := underOwnRoot(t, time.Hour, x509.ECDSAWithSHA1)
	withOldRoot, stranger := write(read(c.Authority.File)+oldRoot), harness.NewAuthority(t, c.Dir)

	java, klamm := c.Add(harness.Java), c.Add(harness.Klamm)
	mutual := map[*harness.Broker]string{}
	for _, b := range c.Brokers {
		mutual[b] = fmt.Sprint("127.0.0.1:", harness.FreePort(t))
		b.Settings["listeners"] += ",SSL://" + mutual[b]
		b.Settings["advertised.listeners"] += ",SSL://" + mutual[b]
	}
	// Java chooses among the keys of this store, and preflight must find that klamm chooses the same.
	maps.Copy(java.Settings, map[string]string{
		"listener.name.ssl.ssl.keystore.location": stores + "three.p12",
		"listener.name.ssl.ssl.keystore.type":     "PKCS12", "listener.name.ssl.ssl.keystore.password": "storepass",
	})
	klamm.Settings["listener.name.ssl.ssl.truststore.location"] = withOldRoot
	java.Launch()
	klamm.Launch()
	java.WaitStarted()
	klamm.WaitStarted()

	type changes = map[string]string // an empty value removes the setting
	run := func(command string, b *harness.Broker, changed changes) (string, error) {
		s := &site{t: t, home: t.TempDir(), settings: maps.Clone(b.Settings)}
		s.settings["listener.name.ssl.ssl.truststore.location"] = ""
		maps.Copy(s.settings, changed)
		maps.DeleteFunc(s.settings, func(_, value string) bool { return value == "" })
		s.writeSettings()
		return s.klamm(command)
	}
	login := func(user, password string) changes {
		return changes{jaas: strings.Replace(harness.PlainJAAS(), `username="admin" password="admin-s3cret"`, fmt.Sprintf("username=%q password=%q", user, password), 1)}
	}
	ownUnderOldRoot := changes{"ssl.keystore.location": write(underOldRoot), "listener.name.sasl_ssl.ssl.truststore.location": withOldRoot}
	ownWithSHA1 := changes{"ssl.keystore.location": write(withSHA1), "listener.name.sasl_ssl.ssl.truststore.location": write(sha1Root)}
	oneListener := "SASL_SSL://" + java.Addr()

	for _, test := range []struct {
		name    string
		of      *harness.Broker
		changed changes
		// obstacle is empty if the broker can be swapped.
		obstacle string
	}{
		{"Kafka's own settings", java, nil, ""},
		{"klamm's own settings", klamm, nil, ""},
		{"a tuned setting", java, changes{"num.replica.fetchers": "2"}, ""},
		{"a password that a Java peer refuses", klamm, login(harness.Admin, "wrong-s3cret"), "broker 1 on listener SASL_SSL: .*SASL_AUTHENTICATION_FAILED"},
		{"a password that a klamm peer refuses", java, login(harness.Admin, "wrong-s3cret"), "broker 2 on listener SASL_SSL: .*SASL_AUTHENTICATION_FAILED"},
		{"no broker to a Java peer", klamm, login("bob", harness.Password("bob")), "broker 1 .* deny ClusterAction"},
		{"no broker to a klamm peer", java, login("bob", harness.Password("bob")), "broker 2 .* deny ClusterAction"},
		{"a peer that is not trusted", klamm, changes{"ssl.keystore.location": stranger.Issue("x"), "ssl.truststore.location": stranger.File}, `broker 1 .* add "CN=test authority"|broker 1 .* unknown authority`},
		{"a peer without the listener", klamm, changes{"listeners": "PLAINTEXT://127.0.0.1:0", "advertised.listeners": "", "security.inter.broker.protocol": ""}, "broker 1 .* advertises only"},
		{"its own certificate under an expired root", klamm, ownUnderOldRoot, `could not connect to each other .*"CN=own root".* expired`},
		{"its own certificate for another host", klamm, changes{"advertised.listeners": "SASL_SSL://other.invalid:1"}, "is for another host"},
		{"clients under an expired root", klamm, changes{"listener.name.ssl.ssl.truststore.location": withOldRoot}, `listener SSL would refuse .*"CN=own root"`},
		{"clients under a negative serial", klamm, changes{"listener.name.ssl.ssl.truststore.location": stores + "bundle.pem"}, `listener SSL would refuse .*"CN=negative".* positive serial`},
		{"its own negative serial", klamm, changes{"listener.name.ssl.ssl.keystore.location": stores + "negative.pem"}, `"CN=negative".* positive serial`},
		{"its own certificate signed with SHA-1", klamm, ownWithSHA1, `could not connect to each other .*"CN=alice".* with SHA-256`},
		{"a port that is taken", klamm, changes{"broker.id": "9", "log.dirs": t.TempDir()}, "listener SASL_SSL cannot be opened"},
		{"HTTPS without a key", klamm, changes{"klamm.http.address": "127.0.0.1:0", "klamm.http.ssl.enable": "true", "klamm.http.ssl.keystore.location": c.Authority.File}, "klamm.http.ssl.enable needs"},
		{"an HTTP port that is taken", java, changes{"klamm.http.address": klamm.Addr()}, "HTTP port cannot be opened"},
		{"a listener less", java, changes{"listeners": oneListener, "advertised.listeners": oneListener}, "running broker advertises .*SSL://" + mutual[java]},
		{"another rack", java, changes{"broker.rack": "b"}, `klamm would be in "b"`},
		{"another certificate", java, changes{"ssl.keystore.location": c.Authority.Issue("other")}, `serves .*"CN=admin".* would serve .*"CN=other"`},
		{"certificates not required", java, changes{"ssl.client.auth": "requested"}, "has ssl.client.auth=required, and klamm would have requested"},
		{"an authority more", java, changes{"listener.name.ssl.ssl.truststore.location": withOldRoot}, `klamm would trust "CN=own root"`},
		{"an authority less", java, changes{"listener.name.ssl.ssl.truststore.location": stranger.Issue("x")}, `running broker trusts "CN=test authority"`},
		{"a mechanism more", java, changes{"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256"}, "offers PLAIN, and klamm would offer PLAIN, SCRAM-SHA-256"},
		{"another password for a user", java, changes{jaas: strings.Replace(harness.PlainJAAS(), "carol-", "new-", 1)}, "refuses the PLAIN passwords .* for carol:"},
		{"no authorizer", java, changes{"authorizer.class.name": ""}, "authorizer.class.name is .*AclAuthorizer"},
		{"no super users", java, changes{"super.users": ""}, "super.users is set on the running broker"},
		{"open resources", java, changes{"allow.everyone.if.no.acl.found": "true"}, "allow.everyone.if.no.acl.found is unset on the running broker"},
		{"other principals", java, changes{"listener.name.ssl.ssl.principal.mapping.rules": "RULE:.*/admin/"}, `mapping.rules is "DEFAULT" on the running broker`},
		{"shorter retention", java, changes{"log.retention.ms": "1000"}, "log.retention.ms is unset on the running broker"},
	} {
		output, err := run("preflight", test.of, test.changed)
		found := regexp.MustCompile("(?m)^OBSTACLE .*(" + test.obstacle + ")").MatchString(output)
		if wanted := test.obstacle != ""; found != wanted || (err != nil) != wanted || strings.Contains(output, "s3cret") {
			t.Errorf("%s: preflight ends with %v, and prints:\n%s", test.name, err, output)
		}
	}

	t.Run("a refused client is named in the log", func(t *testing.T) {
		shown, err := tls.X509KeyPair([]byte(underOldRoot), []byte(underOldRoot))
		harness.Check(t, err)
		config := c.Authority.TLS("unused")
		config.Certificates = []tls.Certificate{shown}
		conn, err := tls.Dial("tcp", mutual[klamm], config)
		harness.Check(t, err)
		defer conn.Close()
		klamm.WaitForLog("an entry of the trust store is not trusted")
		klamm.WaitForLog("depends on an authority that klamm refuses")
	})

	t.Run("a peer that cannot be reached", func(t *testing.T) {
		registration, err := c.ZooKeeper.Get("/brokers/ids/1")
		harness.Check(t, err)
		harness.Check(t, c.ZooKeeper.Do(func(conn *zk.Conn) error {
			down := strings.ReplaceAll(registration, java.Addr(), fmt.Sprint("127.0.0.1:", harness.FreePort(t)))
			_, err := conn.Create("/brokers/ids/3", []byte(down), 0, zk.WorldACL(zk.PermAll))
			return err
		}))
		output, _ := run("preflight", klamm, nil)
		wantText(t, output, "broker 3 is registered, but does not answer", "cannot be swapped: 1 obstacle")
	})

	t.Run("only its own fault stops a start", func(t *testing.T) {
		klamm.Kill()
		output, _ := run("broker", klamm, ownUnderOldRoot)
		wantText(t, output, "nothing was changed", "renew it")
		maps.Copy(klamm.Settings, login(harness.Admin, "wrong-s3cret"))
		klamm.Launch()
		klamm.WaitForLog("registered")
		klamm.Kill()
	})
}
