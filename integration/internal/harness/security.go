package harness

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm/klamm/integration/internal/wire"
)

// Admin is the user as whom brokers, and the harness's own clients, reach a secured cluster.
const Admin = "admin"

// Users can log in to a secured cluster by PLAIN.
var Users = []string{Admin, "alice", "bob", "carol"}

// Password returns a user's password.
func Password(user string) string { return user + "-s3cret" }

// Security secures a cluster of either kind. Certificates name their user as "CN=alice".
type Security struct {
	// Protocol is SSL, SASL_PLAINTEXT or SASL_SSL, and the listener's name. SASL is by PLAIN, unless there is a KDC.
	Protocol string
	// KDC makes it GSSAPI. See KDC.Secure.
	KDC *KDC
	// Beside adds that listener at Broker.SecureAddr, and leaves brokers and the harness on PLAINTEXT.
	Beside bool
}

func (s *Security) encrypts() bool { return s != nil && strings.HasSuffix(s.Protocol, "SSL") }
func (s *Security) logsIn() bool   { return s != nil && strings.HasPrefix(s.Protocol, "SASL") }

// everywhere reports whether there is no way in but the secured one.
func (s *Security) everywhere() bool { return s != nil && !s.Beside }

// PlainJAAS is a broker's sasl.jaas.config for Users.
func PlainJAAS() string {
	text := strings.TrimSuffix(LoginJAAS("PLAIN", Admin, Password(Admin)), ";")
	for _, user := range Users {
		text += fmt.Sprintf(" user_%s=%q", user, Password(user))
	}
	return text + ";"
}

// LoginJAAS is a client's sasl.jaas.config.
func LoginJAAS(mechanism, user, password string) string {
	module := "scram.ScramLoginModule"
	if mechanism == "PLAIN" {
		module = "plain.PlainLoginModule"
	}
	return fmt.Sprintf("org.apache.kafka.common.security.%s required username=%q password=%q;", module, user, password)
}

// secure turns a new broker's PLAINTEXT listener into the secured one, or adds that.
func (c *Cluster) secure(b *Broker) {
	s, set := c.options.Security, b.Settings
	if b.secureAddr = b.addr; s == nil {
		return
	}
	if s.Beside {
		b.secureAddr = loopback(FreePort(c.t))
	} else {
		set["security.inter.broker.protocol"] = s.Protocol
	}
	for _, key := range []string{"listeners", "advertised.listeners"} {
		if s.Beside {
			set[key] += "," + s.Protocol + "://" + b.secureAddr
		} else {
			set[key] = s.Protocol + strings.TrimPrefix(set[key], "PLAINTEXT")
		}
	}
	if s.encrypts() {
		set["ssl.keystore.type"], set["ssl.keystore.location"] = "PEM", c.Authority.Issue(Admin)
		set["ssl.truststore.type"], set["ssl.truststore.location"] = "PEM", c.Authority.File
		set["ssl.client.auth"] = "required"
	}
	if s.logsIn() && s.KDC == nil {
		set["sasl.enabled.mechanisms"], set["sasl.mechanism.inter.broker.protocol"] = "PLAIN", "PLAIN"
		set["listener.name."+strings.ToLower(s.Protocol)+".plain.sasl.jaas.config"] = PlainJAAS()
	}
}

// SecureAddr is the host:port of the secured listener. Without one it is Addr.
func (b *Broker) SecureAddr() string { return b.secureAddr }

// SecureBootstrap lists every broker's SecureAddr.
func (c *Cluster) SecureBootstrap() string {
	var addrs []string
	for _, b := range c.Brokers {
		addrs = append(addrs, b.secureAddr)
	}
	return strings.Join(addrs, ",")
}

// As returns the options that take franz-go to the secured listener as that user.
func (c *Cluster) As(user string) []kgo.Opt {
	return append(c.credentials(user), kgo.SeedBrokers(strings.Split(c.SecureBootstrap(), ",")...))
}

func (c *Cluster) credentials(user string) (options []kgo.Opt) {
	if config := c.tlsFor(user); config != nil {
		options = append(options, kgo.DialTLSConfig(config))
	}
	if s := c.options.Security; s.logsIn() && s.KDC != nil {
		options = append(options, kgo.SASL(s.KDC.Login(user)))
	} else if s.logsIn() {
		options = append(options, kgo.SASL(plain.Auth{User: user, Pass: Password(user)}.AsMechanism()))
	}
	return options
}

// ownCredentials are those of the harness's clients.
func (c *Cluster) ownCredentials() []kgo.Opt {
	if !c.options.Security.everywhere() {
		return nil
	}
	return c.credentials(Admin)
}

func (c *Cluster) tlsFor(user string) *tls.Config {
	if !c.options.Security.encrypts() {
		return nil
	}
	return c.Authority.TLS(user)
}

// Conn prepares an exact connection to the broker's SecureAddr as that user.
func (b *Broker) Conn(user string) *wire.Conn {
	conn := wire.New(b.secureAddr, Patience)
	if conn.TLS = b.cluster.tlsFor(user); b.cluster.options.Security.logsIn() {
		conn.Login(user, Password(user))
	}
	b.t.Cleanup(conn.Close)
	return conn
}

// ClientFile writes the properties with which Kafka's tools, and klamm's, reach
// the secured listener as that user. Later lines in more win.
func (c *Cluster) ClientFile(user string, more ...string) string {
	c.t.Helper()
	s := cmp.Or(c.options.Security, &Security{Protocol: "PLAINTEXT"})
	lines := []string{"security.protocol=" + s.Protocol}
	if s.encrypts() {
		lines = append(lines, "ssl.truststore.type=PEM", "ssl.truststore.location="+c.Authority.File,
			"ssl.keystore.type=PEM", "ssl.keystore.location="+c.Authority.Issue(user))
	}
	if s.KDC != nil {
		lines = append(lines, "sasl.kerberos.service.name=kafka", "sasl.kerberos.min.time.before.relogin=1000", "sasl.jaas.config="+s.KDC.JAAS(user))
	} else if s.logsIn() {
		lines = append(lines, "sasl.mechanism=PLAIN", "sasl.jaas.config="+LoginJAAS("PLAIN", user, Password(user)))
	}
	return WriteFile(c.t, c.Dir, user+"-*.properties", strings.Join(append(lines, more...), "\n")+"\n")
}

// WriteFile writes a new file, named by a pattern with a *, and returns its path.
func WriteFile(t T, dir, pattern, content string) string {
	t.Helper()
	file, err := os.CreateTemp(dir, filepath.Base(pattern))
	Check(t, err)
	_, err = file.WriteString(content)
	Check(t, cmp.Or(err, file.Close()))
	return file.Name()
}
