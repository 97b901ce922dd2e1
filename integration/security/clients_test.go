package security

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm/klamm/integration/internal/harness"
)

// attempt is one way of trying to get in.
type attempt struct {
	listener, mechanism, user, password string
	issuer                              *harness.Authority // of the client's certificate, if it has one
	wrong                               bool
}

func (a attempt) String() string {
	return fmt.Sprintf("%s %s (wrong: %v)", a.listener, a.mechanism, a.wrong)
}

func (a attempt) protocol() string {
	return map[string]string{"SASL_SSL": "SASL_SSL", "MUTUAL": "SSL", "LOGIN": "SASL_PLAINTEXT"}[a.listener]
}

func (a attempt) outcome() string { return map[bool]string{false: "in", true: "refused"}[a.wrong] }

func (l *locked) attempts(t *testing.T) []attempt {
	all := []attempt{
		{listener: "MUTUAL", user: "alice", issuer: l.Authority},
		// It has the same name as the real one, so clients do offer its certificate.
		{listener: "MUTUAL", user: "alice", issuer: harness.NewAuthority(t, l.Dir), wrong: true},
	}
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		all = append(all,
			attempt{listener: "SASL_SSL", mechanism: mechanism, user: "alice", password: harness.Password("alice")},
			attempt{listener: "LOGIN", mechanism: mechanism, user: "alice", password: harness.Password("alice")},
			attempt{listener: "SASL_SSL", mechanism: mechanism, user: "alice", password: harness.Password("bob"), wrong: true})
	}
	return all
}

func (l *locked) options(b *harness.Broker, a attempt) []kgo.Opt {
	options := []kgo.Opt{kgo.SeedBrokers(l.ports[b][a.listener])}
	if a.listener != "LOGIN" {
		config := &tls.Config{RootCAs: l.Authority.TLS("").RootCAs}
		if a.issuer != nil {
			config.Certificates = a.issuer.TLS(a.user).Certificates
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	switch auth := (scram.Auth{User: a.user, Pass: a.password}); a.mechanism {
	case "PLAIN":
		options = append(options, kgo.SASL(plain.Auth{User: a.user, Pass: a.password}.AsMechanism()))
	case "SCRAM-SHA-256":
		options = append(options, kgo.SASL(auth.AsSha256Mechanism()))
	case "SCRAM-SHA-512":
		options = append(options, kgo.SASL(auth.AsSha512Mechanism()))
	}
	return options
}

func (l *locked) ask(t *testing.T, b *harness.Broker, a attempt, request kmsg.Request) (kmsg.Response, error) {
	client, err := kgo.NewClient(l.options(b, a)...)
	harness.Check(t, err)
	defer client.Close()
	return client.SeedBrokers()[0].Request(harness.Context(t), request)
}

func (l *locked) ping(t *testing.T, b *harness.Broker, a attempt) error {
	_, err := l.ask(t, b, a, kmsg.NewPtrDescribeClusterRequest())
	return err
}

func wantRefusal(err error) error {
	if errors.Is(err, kerr.SaslAuthenticationFailed) {
		return nil
	}
	return fmt.Errorf("want a refusal, got %w", err)
}

func isNoAuth(err error) bool { return errors.Is(err, zk.ErrNoAuth) }

func (l *locked) javaFile(t *testing.T, a attempt) string {
	lines := []string{"bootstrap.servers=" + l.ports[l.klamm][a.listener], "security.protocol=" + a.protocol(),
		"ssl.truststore.type=PEM", "ssl.truststore.location=" + l.Authority.File, "enable.idempotence=false"}
	if a.issuer != nil {
		lines = append(lines, "ssl.keystore.type=PEM", "ssl.keystore.location="+a.issuer.Issue(a.user))
	}
	if a.mechanism != "" {
		lines = append(lines, "sasl.mechanism="+a.mechanism, "sasl.jaas.config="+harness.LoginJAAS(a.mechanism, a.user, a.password))
	}
	return harness.WriteFile(t, l.Dir, "java-*.properties", strings.Join(lines, "\n"))
}

func (l *locked) librdkafkaFile(t *testing.T, a attempt) string {
	lines := []string{"bootstrap.servers=" + l.ports[l.klamm][a.listener], "security.protocol=" + a.protocol(), "ssl.ca.location=" + l.Authority.File}
	if a.issuer != nil {
		file := a.issuer.Issue(a.user)
		lines = append(lines, "ssl.key.location="+file, "ssl.certificate.location="+file)
	}
	if a.mechanism != "" {
		lines = append(lines, "sasl.mechanism="+a.mechanism, "sasl.username="+a.user, "sasl.password="+a.password)
	}
	return harness.WriteFile(t, l.Dir, "librdkafka-*.properties", strings.Join(lines, "\n")+"\n")
}

func clientsGetIn(t *testing.T, l *locked) {
	attempts := l.attempts(t)
	tryAll := func(t *testing.T, cmd *exec.Cmd, file func(*testing.T, attempt) string) {
		var want []string
		for _, a := range attempts {
			cmd.Args, want = append(cmd.Args, file(t, a)), append(want, a.outcome())
		}
		if got := strings.Fields(harness.Run(t, cmd)); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("got %v, want %v, for %v", got, want, attempts)
		}
	}
	t.Run("Java", func(t *testing.T) {
		t.Parallel()
		tryAll(t, harness.Kafka4.JavaCommand(t, "testdata/Connect.java", "clients"), l.javaFile)
	})
	t.Run("current librdkafka", func(t *testing.T) {
		t.Parallel()
		libraries := filepath.Join(harness.Root(t), ".tools", "clients", "python")
		if _, err := os.Stat(libraries); err != nil {
			harness.Missing(t, "confluent-kafka is not installed: run make test")
		}
		cmd := exec.Command(harness.Program(t, "python3"), "testdata/connect.py", "clients")
		cmd.Env = append(os.Environ(), "PYTHONPATH="+libraries)
		tryAll(t, cmd, l.librdkafkaFile)
	})
	t.Run("Debian's librdkafka", func(t *testing.T) {
		t.Parallel()
		for _, a := range attempts {
			cmd := exec.Command(harness.Program(t, "kcat"), "-F", l.librdkafkaFile(t, a), "-P", "-t", "clients")
			cmd.Stdin = strings.NewReader("kcat\n")
			p := harness.Spawn(t, cmd)
			err := p.Exit()
			refused := strings.Contains(p.Stderr(), "Authentication failed") || strings.Contains(p.Stderr(), "alert")
			if (err != nil) != a.wrong || refused != a.wrong {
				t.Errorf("%v: %v\n%s", a, err, p.Stderr())
			}
		}
	})
	t.Run("franz-go, to both brokers", func(t *testing.T) {
		t.Parallel()
		all := append([]attempt{
			{listener: "MUTUAL", wrong: true},
			{listener: "LOGIN", mechanism: "PLAIN", user: "nobody", password: "x-s3cret", wrong: true},
			{listener: "LOGIN", mechanism: "SCRAM-SHA-256", user: "nobody", password: "x-s3cret", wrong: true},
		}, attempts...)
		for _, b := range l.Brokers {
			for _, a := range all {
				err := l.ping(t, b, a)
				if (err != nil) != a.wrong || a.wrong && a.mechanism != "" && wantRefusal(err) != nil {
					t.Errorf("%v at %s: %v", a, b, err)
				}
				if err != nil {
					continue
				}
				// A token says who asked for it.
				response, err := l.ask(t, b, a, kmsg.NewPtrCreateDelegationTokenRequest())
				harness.Check(t, err)
				want := map[bool]string{false: "alice", true: "USER-ALICE"}[a.issuer != nil]
				if got := response.(*kmsg.CreateDelegationTokenResponse).TokenRequesterPrincipalName; got != want {
					t.Errorf("%v at %s is %q, want %q", a, b, got, want)
				}
			}
		}
	})
}

func commandsTakeAFile(t *testing.T, l *locked) {
	run := func(args ...string) (string, error) {
		out, err := exec.Command(harness.Binary(t), append(args, "--timeout", "5s")...).CombinedOutput()
		return string(out), err
	}
	lines := []string{"zookeeper.ssl.client.enable=true", "klamm.jaas.file=" + l.jaasFile}
	for _, key := range []string{"zookeeper.ssl.keystore.location", "zookeeper.ssl.truststore.location"} {
		lines = append(lines, key+"="+l.klamm.Settings[key])
	}
	file := l.ClientFile(harness.Admin, lines...)
	if out, err := run("topic", "list", "-b", l.klamm.Addr(), "--command-config", file); err != nil || !strings.Contains(out, "clients") {
		t.Errorf("%v:\n%s", err, out)
	}
	wrong := l.ClientFile("alice", "sasl.jaas.config="+harness.LoginJAAS("PLAIN", "alice", "wrong-s3cret"))
	if out, err := run("topic", "list", "-b", l.klamm.Addr(), "--command-config", wrong); err == nil || !strings.Contains(out, "SASL_AUTHENTICATION_FAILED") || strings.Contains(out, secretMark) {
		t.Errorf("%v:\n%s", err, out)
	}
	if out, err := run("zk", "/config/users", "-z", l.secureZooKeeper, "--command-config", file); err != nil || !strings.Contains(out, "alice") {
		t.Errorf("%v:\n%s", err, out)
	}
}
