package security

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/trouble"
)

type issued struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
}

// issue makes a certificate that is valid now, unless change says otherwise. Without an issuer it signs itself.
func issue(t *testing.T, name string, issuer *issued, changes ...func(*x509.Certificate)) *issued {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(time.Hour)}
	for _, change := range changes {
		change(template)
	}
	if issuer == nil {
		issuer = &issued{template, key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Certificate, key.Public(), issuer.key)
	if err != nil {
		t.Fatal(err)
	}
	return &issued{parseCertificate(der).Certificate, key}
}

func authority(c *x509.Certificate) { c.IsCA, c.BasicConstraintsValid = true, true }
func expired(c *x509.Certificate)   { c.NotAfter = time.Now().Add(-time.Hour) }

func (i *issued) store() Store {
	key, _ := x509.MarshalPKCS8PrivateKey(i.key)
	return Store{PEM: string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})) + string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.Raw}))}
}

func (i *issued) identity() tls.Certificate {
	return tls.Certificate{Certificate: [][]byte{i.Raw}, PrivateKey: i.key}
}

func load(t *testing.T, settings TLS) *Stores {
	stores, err := settings.Load()
	if err != nil {
		t.Fatal(err)
	}
	return stores
}

// shake returns the error of the server's handshake with a client that dial makes of a connection.
func shake(t *testing.T, config *tls.Config, dial func(net.Conn)) error {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer accepted.Close()
	result := make(chan error)
	go func() { result <- accepted.(*tls.Conn).Handshake() }()
	dial(conn)
	return <-result
}

func TestARefusedCertificateIsNamedWithItsCure(t *testing.T) {
	root, oldRoot, plainRoot := issue(t, "root", nil, authority), issue(t, "old", nil, authority, expired), issue(t, "plain", nil)
	pinned := issue(t, "pinned", nil, expired)
	text, err := os.ReadFile("testdata/negative.pem")
	if err != nil {
		t.Fatal(err)
	}
	negative, err := readPEM(text, "", true)
	if err != nil {
		t.Fatal(err)
	}
	underNegative, err := fixture("under-negative.pem").Identities()
	if err != nil {
		t.Fatal(err)
	}
	trusted := Store{PEM: root.store().PEM + oldRoot.store().PEM + plainRoot.store().PEM + pinned.store().PEM + string(text)}
	stores := load(t, TLS{Keys: issue(t, "localhost", root).store(), Trust: trusted, AnyHost: true})
	config, err := stores.Server("required")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		shown tls.Certificate
		want  []string
	}{
		{issue(t, "alice", oldRoot).identity(), []string{`"CN=alice"`, `"CN=old"`, "expired at", "renew it"}},
		{pinned.identity(), []string{`"CN=pinned"`, "expired at", "renew it"}},
		{issue(t, "bob", root, func(c *x509.Certificate) { c.SignatureAlgorithm = x509.ECDSAWithSHA1 }).identity(), []string{`"CN=bob"`, "SHA1", "with SHA-256"}},
		{issue(t, "carol", plainRoot).identity(), []string{`"CN=carol"`, `"CN=plain"`, "CA:true"}},
		{issue(t, "dave", issue(t, "other", nil, authority)).identity(), []string{`"CN=dave"`, `add "CN=other" to the trust store`}},
		{issue(t, "erin", root, func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning} }).identity(), []string{`"CN=erin"`, "clientAuth"}},
		{underNegative[0], []string{`"CN=localhost"`, `"CN=negative"`, "positive serial number"}},
		{tls.Certificate{Certificate: [][]byte{negative.trusted[0].Raw}, PrivateKey: negative.keys[0].key}, []string{"negative serial", "positive serial number"}},
	} {
		ofClient := shake(t, config, func(conn net.Conn) {
			show := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &c.shown, nil }
			_ = tls.Client(conn, &tls.Config{InsecureSkipVerify: true, GetClientCertificate: show}).Handshake()
		})
		var ofServer error
		_ = shake(t, &tls.Config{Certificates: []tls.Certificate{c.shown}}, func(conn net.Conn) { _, ofServer = stores.Encrypt(t.Context(), conn, "localhost:9093") })
		if ofClient == nil || ofServer == nil {
			t.Fatalf("%s: a client ends with %v, and a server with %v", c.want, ofClient, ofServer)
		}
		for _, got := range []error{stores.Trust.Explain(ofClient), ofServer} {
			for _, want := range c.want {
				if !strings.Contains(got.Error(), want) {
					t.Errorf("%q is missing from: %v", want, got)
				}
			}
		}
	}
	var unusable []string
	for _, fault := range stores.Trust.Unusable() {
		unusable = append(unusable, strings.Fields(fault.Error())[3])
	}
	if got, want := strings.Join(unusable, " "), `"CN=old" "CN=pinned" "CN=negative"`; got != want {
		t.Errorf("the unusable entries are %s, not %s", got, want)
	}
}

func TestARootThatIsRenewedWithItsKeyCuresThoseUnderIt(t *testing.T) {
	old := issue(t, "root", nil, authority, expired)
	template := *old.Certificate
	template.SerialNumber, template.NotAfter = nil, time.Now().Add(time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, &template, &template, old.key.Public(), old.key)
	if err != nil {
		t.Fatal(err)
	}
	renewed := issued{parseCertificate(der).Certificate, old.key}
	stores := load(t, TLS{Keys: issue(t, "b", old).store(), Trust: Store{PEM: old.store().PEM + renewed.store().PEM}})
	if err, unusable := stores.CheckOwnChains(true), stores.Trust.Unusable(); err != nil || unusable != nil {
		t.Errorf("its own chain gives %v, and the unusable entries are %v", err, unusable)
	}
}

func TestABrokerMustTrustItself(t *testing.T) {
	root, oldRoot := issue(t, "root", nil, authority), issue(t, "old", nil, authority, expired)
	serverOnly := issue(t, "b", root, func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} })
	for _, c := range []struct {
		own    *issued
		mutual bool
		want   string
	}{
		{issue(t, "b", root), true, "<nil>"}, {issue(t, "b", oldRoot), false, "expired at"}, {serverOnly, false, "<nil>"}, {serverOnly, true, "clientAuth"},
	} {
		stores := load(t, TLS{Keys: c.own.store(), Trust: Store{PEM: root.store().PEM + oldRoot.store().PEM}})
		if err := stores.CheckOwnChains(c.mutual); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

func TestZooKeepersCertificateMayNameOnlyItsAddress(t *testing.T) {
	root := issue(t, "root", nil, authority)
	file := filepath.Join(t.TempDir(), "trust.pem")
	if err := os.WriteFile(file, []byte(root.store().PEM), 0o600); err != nil {
		t.Fatal(err)
	}
	secured, err := ZooKeeper(func(key string) string {
		return map[string]string{"zookeeper.ssl.client.enable": "true", "zookeeper.ssl.truststore.location": file, "zookeeper.ssl.endpoint.identification.algorithm": "HTTPS"}[key]
	}, trouble.Reporter{}, zerolog.Nop())
	if err != nil {
		t.Fatal(err)
	}
	at := func(ip string) func(*x509.Certificate) {
		return func(c *x509.Certificate) { c.IPAddresses = []net.IP{net.ParseIP(ip)} }
	}
	for i, c := range []struct {
		server   *issued
		accepted bool
	}{
		{issue(t, "zk", root, at("127.0.0.1")), true},
		{issue(t, "127.0.0.1", root), true},
		{issue(t, "zk1.example", root), true},
		{issue(t, "zk", root, at("127.0.0.2")), false},
		{issue(t, "127.0.0.1", root, at("127.0.0.2")), false},
		{issue(t, "zk", nil, at("127.0.0.1")), false},
	} {
		_ = shake(t, &tls.Config{Certificates: []tls.Certificate{c.server.identity()}}, func(conn net.Conn) {
			if _, err := secured.Encrypt(t.Context(), conn, "zk1.example:2281"); (err == nil) != c.accepted {
				t.Errorf("certificate %d: %v", i, err)
			}
		})
	}
}
