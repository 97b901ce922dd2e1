package kerberos

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/jcmturner/gofork/encoding/asn1"
	"github.com/jcmturner/gokrb5/v8/asn1tools"
	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/iana/adtype"
	"github.com/jcmturner/gokrb5/v8/iana/asnAppTag"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/types"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// secured has Kerberos everywhere. Only alice and the guest may use its topic.
type secured struct {
	estate
	broker *harness.Broker
	// second is the address of that broker's other listener, which has the default name rules.
	second string
}

const topic = "orders"

func TestLogins(t *testing.T) {
	t.Parallel()
	kdc := harness.StartKDC(t)
	c := harness.Start(t, kdc.Secure(harness.Options{Settings: map[string]string{
		"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer", "super.users": "User:kafka;User:" + harness.Admin,
		"listener.name.sasl_plaintext.sasl.kerberos.principal.to.local.rules": `RULE:[1:$1@$0](.*@PARTNER\\.TEST)s/@.*//L,DEFAULT`,
		"connections.max.reauth.ms": "600000",
	}}, kdc.WriteConfig("allow_weak_crypto = true")))
	s := secured{estate{c, kdc}, c.Add(harness.Klamm), fmt.Sprint("127.0.0.1:", harness.FreePort(t))}
	s.broker.Settings["listeners"] += ",SECOND://" + s.second
	s.broker.Settings["advertised.listeners"] += ",SECOND://" + s.second
	s.broker.Settings["listener.security.protocol.map"] = "SASL_PLAINTEXT:SASL_PLAINTEXT,SECOND:SASL_PLAINTEXT"
	s.broker.Start()
	c.Add(harness.Klamm).Start()
	c.WaitForBrokers()
	harness.Eventually(t, "both brokers have a ticket for the other, though only the controller has needed one", func() error {
		if got := strings.Count(kdc.Log(), kdc.Broker+"@"+harness.Realm+" for "+kdc.Broker); got < 2 {
			return fmt.Errorf("the KDC has given %d", got)
		}
		return nil
	})
	c.CreateTopic(topic, 1, 2, "min.insync.replicas=2")
	grant := kadm.NewACLs().ResourcePatternType(kadm.ACLPatternLiteral).Topics(topic).Allow("User:alice", "User:guest").AllowHosts("*").Operations(kadm.OpAll)
	_, err := c.Admin().CreateACLs(harness.Context(t), grant)
	harness.Check(t, err)

	t.Run("franz-go", s.franzGo)
	t.Run("Java", s.java)
	t.Run("librdkafka", s.librdkafka)
	t.Run("commands", s.commands)
	t.Run("preflight", s.preflight)
	t.Run("znodes", s.znodes)
	t.Run("old framings", s.oldFramings)
	t.Run("large tickets", s.largeTickets)
	t.Run("wrong principals", s.wrongPrincipals)
	t.Run("replays", s.replays)
}

func (s secured) alice(t *testing.T) ticket { return s.ticket(t, "alice", s.kdc.Broker, s.kdc.Config) }

func (s secured) franzGo(t *testing.T) {
	produce := func(user string) error {
		client, err := kgo.NewClient(append(s.As(user), kgo.DisableIdempotentWrite())...)
		harness.Check(t, err)
		defer client.Close()
		return client.ProduceSync(harness.Context(t), &kgo.Record{Topic: topic, Value: []byte("from " + user)}).FirstErr()
	}
	harness.Eventually(t, "both brokers have the ACLs", func() error { return errors.Join(produce("alice"), produce(harness.Guest)) })
	if err := produce("bob"); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("bob gets %v", err)
	}
}

func (s secured) java(t *testing.T) {
	cmd := s.Command(harness.Kafka39, "kafka-console-producer", "--topic", topic, "--sync", "--producer.config", s.ClientFile(harness.Guest))
	cmd.Env, cmd.Stdin = append(os.Environ(), s.kdc.Env(s.kdc.Config)...), strings.NewReader("from Java\n")
	harness.Run(t, cmd)
	if got := harness.Values(s.ReadAll(topic)[0]); !slices.Contains(got, "from Java") {
		t.Errorf("the topic holds %q", got)
	}
}

// sessionKeys has, by the name in the KDC's log, the types whose tokens differ.
var sessionKeys = []string{"aes256-cts-hmac-sha1-96", "aes256-cts-hmac-sha384-192", "arcfour-hmac"}

// configFor returns a krb5.conf that asks for one type of session key, and a check that the KDC has given one.
func (s secured) configFor(t *testing.T, enctype, service string) (config string, check func()) {
	s.kdc.Admin("setstr " + service + " session_enctypes " + strings.Join(sessionKeys, ","))
	from := len(s.kdc.Log())
	return s.kdc.WriteConfig("default_tgs_enctypes = "+enctype+" aes256-cts", "allow_rc4 = true"), func() {
		for line := range strings.Lines(s.kdc.Log()[from:]) {
			if _, session, _ := strings.Cut(line, "ses="); strings.Contains(session, enctype) && strings.Contains(session, service) {
				return
			}
		}
		t.Errorf("the KDC has given no %s key for %s:\n%s", enctype, service, s.kdc.Log()[from:])
	}
}

func (s secured) librdkafka(t *testing.T) {
	if plugIns, _ := filepath.Glob("/usr/lib/*/sasl2/libgssapiv2.so*"); len(plugIns) == 0 {
		harness.Missing(t, "libsasl2-modules-gssapi-mit is not installed")
	}
	for _, enctype := range sessionKeys {
		config, check := s.configFor(t, enctype, s.kdc.Broker)
		cmd := s.Kcat("-P", "-t", topic, "-X", "security.protocol=SASL_PLAINTEXT", "-X", "sasl.kerberos.min.time.before.relogin=0", "-X", "message.timeout.ms=60000")
		cmd.Env = slices.Concat(os.Environ(), s.kdc.Env(config), []string{"KRB5CCNAME=FILE:" + s.kdc.Kinit("alice")})
		cmd.Stdin = strings.NewReader(enctype + "\n")
		harness.Run(t, cmd)
		if check(); !slices.Contains(harness.Values(s.ReadAll(topic)[0]), enctype) {
			t.Errorf("the topic lacks %s", enctype)
		}
	}
}

func (s secured) commands(t *testing.T) {
	const fromCache = "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required useTicketCache=true;"
	usual := s.kdc.Env(s.kdc.Config)
	text, err := os.ReadFile(s.kdc.Config)
	harness.Check(t, err)
	datagrams := harness.WriteFile(t, s.Dir, "*.conf", strings.NewReplacer("udp_preference_limit = 1", "", s.kdc.Addr, "udp/"+s.kdc.UDPAddr).Replace(string(text)))
	s.kdc.Admin("modprinc -requires_preauth carol", "modprinc -requires_preauth "+s.kdc.Broker, "modprinc -requires_preauth "+s.kdc.ZooKeeper)
	for name, c := range map[string]struct {
		env, lines []string
		want       string
	}{
		"a keytab":              {usual, nil, topic},
		"KRB5_CONFIG and UDP":   {[]string{"KRB5_CONFIG=" + datagrams}, nil, topic},
		"another realm":         {usual, []string{"sasl.jaas.config=" + s.kdc.JAAS(harness.Guest)}, topic},
		"no pre-authentication": {usual, []string{"sasl.jaas.config=" + s.kdc.JAAS("carol")}, ""},
		"a ticket cache":        {append(slices.Clone(usual), "KRB5CCNAME="+s.kdc.Kinit("alice")), []string{fromCache}, topic},
		"no ticket cache":       {usual, []string{fromCache}, "run kinit"},
		"a wrong service":       {usual, []string{"sasl.kerberos.service.name=nobody"}, "KDC_ERR_S_PRINCIPAL_UNKNOWN"},
		"another's keytab":      {usual, []string{"sasl.jaas.config=" + s.kdc.JAAS("bob", `principal="alice"`)}, `only for "bob@`},
	} {
		output, err := s.klamm(t, c.env, c.lines, "topic", "list")
		if !strings.Contains(output, c.want) || (err == nil) != (c.want == topic || c.want == "") {
			t.Errorf("with %s: %v\n%s", name, err, output)
		}
	}
}

// znodes also logs in to Java's acceptor with each kind of token.
func (s secured) znodes(t *testing.T) {
	const denied = "its ACL does not let this session read it"
	harness.Check(t, s.ZooKeeper.Do(func(conn *zk.Conn) error {
		acl, _, err := conn.GetACL("/brokers/topics/" + topic)
		if want := append(zk.WorldACL(zk.PermRead), zk.ACL{Perms: zk.PermAll, Scheme: "sasl", ID: "kafka"}); len(acl) != 2 || !slices.Contains(acl, want[0]) || !slices.Contains(acl, want[1]) {
			t.Errorf("the topic's ACL is %v", acl)
		}
		return err
	}))
	for _, enctype := range sessionKeys {
		config, check := s.configFor(t, enctype, s.kdc.ZooKeeper)
		output, err := s.klamm(t, s.kdc.Env(config), []string{"klamm.zookeeper.jaas.config=" + s.kdc.JAAS(s.kdc.Broker)}, "zk", "/config/users")
		if check(); err != nil || strings.Contains(output, denied) {
			t.Errorf("with %s: %v\n%s", enctype, err, output)
		}
	}
	for want, lines := range map[string][]string{
		denied:                        {"klamm.zookeeper.jaas.config=" + s.kdc.JAAS("alice")},
		"refused the Kerberos ticket": {"klamm.zookeeper.jaas.config=" + s.kdc.JAAS(s.kdc.Broker), "klamm.zookeeper.kerberos.principal=" + s.kdc.Broker},
	} {
		if output, err := s.klamm(t, s.kdc.Env(s.kdc.Config), lines, "zk", "/config/users", "--timeout", "2s"); !strings.Contains(output, want) {
			t.Errorf("want %q, got %v\n%s", want, err, output)
		}
	}
}

func (s secured) preflight(t *testing.T) {
	s.kdc.Admin("addprinc -randkey kafka/stale", fmt.Sprintf("ktadd -k %s kafka/stale", s.kdc.Keytab("kafka/stale")), "cpw -randkey kafka/stale")
	file := filepath.Join(filepath.Dir(s.broker.LogPath()), "server.properties")
	for want, jaas := range map[string]string{"": s.kdc.JAAS(s.kdc.Broker), "whose newest key has version 2": s.kdc.JAAS("kafka/stale")} {
		output, _ := s.klamm(t, slices.Clone(s.broker.Env), nil, "preflight", file, "--override", "listener.name.second.gssapi.sasl.jaas.config="+jaas)
		if !strings.Contains(output, want) || strings.Contains(output, "on listener") != (want != "") {
			t.Errorf("want %q, got\n%s", want, output)
		}
	}
}

// oldFramings sends tokens with only a size before them, after a handshake of version 0 or with none.
func (s secured) oldFramings(t *testing.T) {
	for _, handshake := range []bool{true, false} {
		conn, err := net.Dial("tcp", s.broker.Addr())
		harness.Check(t, err)
		defer conn.Close()
		harness.Check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
		ask := func(frame []byte) []byte {
			_, err := conn.Write(frame)
			harness.Check(t, err)
			return readSized(t, conn)
		}
		if handshake {
			ask(wire.Encode(&kmsg.SASLHandshakeRequest{Mechanism: "GSSAPI"}))
		}
		sent := s.alice(t).messages(t)
		ask(sized(sent[0]))
		// The last token has no answer, so the next frame must be that to the request.
		reply := ask(append(sized(sent[1]), wire.Encode(&kmsg.MetadataRequest{})...))
		var metadata kmsg.MetadataResponse
		if len(reply) < 4 || metadata.ReadFrom(reply[4:]) != nil || len(metadata.Topics) != 1 {
			t.Errorf("with a handshake %t, the answer is % x", handshake, reply)
		}
	}
}

// largeTickets puts a PAC into a real ticket, as Active Directory does for a member of a thousand groups.
func (s secured) largeTickets(t *testing.T) {
	keys, err := keytab.Load(s.kdc.Keytab(s.kdc.Broker))
	harness.Check(t, err)
	withPAC := func(size int) [][]byte {
		held := s.alice(t)
		opened := held.sealed
		harness.Check(t, opened.DecryptEncPart(keys, nil))
		opened.DecryptedEncPart.AuthorizationData = types.AuthorizationData{{ADType: adtype.ADIfRelevant, ADData: make([]byte, size)}}
		plain, err := asn1.Marshal(opened.DecryptedEncPart)
		harness.Check(t, err)
		key, version, err := keys.GetEncryptionKey(opened.SName, opened.Realm, opened.EncPart.KVNO, opened.EncPart.EType)
		harness.Check(t, err)
		held.sealed.EncPart, err = crypto.GetEncryptedData(asn1tools.AddASNAppTag(plain, asnAppTag.EncTicketPart), key, keyusage.KDC_REP_TICKET, version)
		harness.Check(t, err)
		return held.messages(t)
	}
	harness.Check(t, logIn(s.broker.Addr(), withPAC(65<<10)))
	if err := logIn(s.broker.Addr(), withPAC(128<<10)); err == nil {
		t.Error("there is no limit")
	}
	s.broker.WaitForLog("and the limit is 131068")

	tagged := &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: s.alice(t).messages(t)[0]}
	for tag := range uint32(20_000) {
		tagged.UnknownTags.Set(tag, nil)
	}
	conn := wire.New(s.broker.Addr(), harness.Patience)
	defer conn.Close()
	_, err = conn.Do(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "GSSAPI"})
	harness.Check(t, err)
	_, err = conn.Do(tagged)
	wantRefusal(t, s.broker, err, io.EOF, "is made of tags")
}

func (s secured) wrongPrincipals(t *testing.T) {
	err := logIn(s.broker.Addr(), s.ticket(t, "alice", s.kdc.ZooKeeper, s.kdc.Config).messages(t))
	wantRefusal(t, s.broker, err, kerr.SaslAuthenticationFailed, `the ticket is for \"zookeeper/`)

	impostor := s.ticket(t, "bob", s.kdc.Broker, s.kdc.Config)
	impostor.user = harness.Admin
	wantRefusal(t, s.broker, logIn(s.broker.Addr(), impostor.messages(t)), kerr.SaslAuthenticationFailed, `claims to be \"admin@`)

	client, err := kgo.NewClient(kgo.SeedBrokers(s.second), kgo.SASL(s.kdc.Login(harness.Guest)))
	harness.Check(t, err)
	defer client.Close()
	wantRefusal(t, s.broker, client.Ping(harness.Context(t)), kerr.SaslAuthenticationFailed, "none of sasl.kerberos.principal.to.local.rules fits")

	conn := wire.New(s.broker.Addr(), harness.Patience)
	defer conn.Close()
	for range 2 {
		harness.Check(t, logInOn(conn, s.alice(t).messages(t)))
	}
	err = logInOn(conn, s.ticket(t, "bob", s.kdc.Broker, s.kdc.Config).messages(t))
	wantRefusal(t, s.broker, err, kerr.SaslAuthenticationFailed, "logged in again as")
}

// replays are not answered, as in Kafka.
func (s secured) replays(t *testing.T) {
	held := s.alice(t)
	recorded := held.messages(t)
	harness.Check(t, logIn(s.broker.Addr(), recorded))
	const rules = "listener.name.second.sasl.kerberos.principal.to.local.rules"
	_, err := s.Admin().AlterBrokerConfigs(harness.Context(t), []kadm.AlterConfig{{Name: rules, Value: new("RULE:[1:$1](alice)")}}, s.broker.ID)
	harness.Check(t, err)
	bob := s.ticket(t, "bob", s.kdc.Broker, s.kdc.Config)
	harness.Eventually(t, "the new rules count", func() error {
		if logIn(s.second, bob.messages(t)) == nil {
			return errors.New("bob gets in")
		}
		return nil
	})
	for _, address := range []string{s.broker.Addr(), s.second} {
		if err := logIn(address, recorded); !errors.Is(err, io.EOF) {
			t.Errorf("a replay to %s gets %v", address, err)
		}
	}
	s.broker.Restart()
	wantRefusal(t, s.broker, logIn(s.broker.Addr(), recorded), io.EOF, "may be a replay")
	harness.Check(t, logIn(s.broker.Addr(), held.messages(t)))
	s.wantNoSecrets(t, held.key.KeyValue, held.sealed.EncPart.Cipher, recorded[0], recorded[1])
}
