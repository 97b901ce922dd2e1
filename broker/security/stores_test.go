package security

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm/klamm/broker/internal/mechanism"
)

var (
	keys  = Store{Location: "testdata/keys.jks", Password: "storepass", KeyPassword: "keypass"}
	trust = Store{Location: "testdata/trust.pem"}
)

// meet runs a handshake in which the client believes that it has dialled host.
func meet(t *testing.T, server, client TLS, host string) (state tls.ConnectionState, err error) {
	config, err := server.Server("none")
	if err != nil {
		return state, err
	}
	encrypt, err := client.Client()
	if err != nil {
		return state, err
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = conn.Read(make([]byte, 1))
			conn.Close()
		}
	}()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	encrypted, err := encrypt(t.Context(), conn, host+":9093")
	if err != nil {
		return state, err
	}
	return encrypted.(*tls.Conn).ConnectionState(), nil
}

func TestEveryFormatOfStore(t *testing.T) {
	text, err := os.ReadFile("testdata/aes.pem")
	if err != nil {
		t.Fatal(err)
	}
	var pairs [][2]Store
	for _, k := range []Store{
		keys, {Location: "testdata/openssl.p12", Password: "storepass"}, {Location: "testdata/keytool.p12", Password: "storepass"},
		{Location: "testdata/aes.pem", KeyPassword: "keypass"}, {Location: "testdata/3des.pem", KeyPassword: "keypass"},
		{PEM: strings.ReplaceAll(string(text), "\n", " "), KeyPassword: "keypass"},
	} {
		pairs = append(pairs, [2]Store{k, trust})
	}
	for _, name := range []string{"trust.jks", "trust.p12", "keytool.p12"} {
		pairs = append(pairs, [2]Store{keys, {Location: "testdata/" + name, Password: "storepass"}})
	}
	for _, pair := range append(pairs, [2]Store{keys, {Location: "testdata/trust.jks"}}) {
		if _, err := meet(t, TLS{Keys: pair[0]}, TLS{Trust: pair[1]}, "localhost"); err != nil {
			t.Errorf("%s with %s: %v", pair[0].Location, pair[1].Location, err)
		}
	}
}

func TestABadStoreIsNamedWithItsFault(t *testing.T) {
	for store, want := range map[Store]string{
		{Location: "testdata/keys.jks", Password: "s3cret"}:                           "testdata/keys.jks: the password is wrong",
		{Location: "testdata/keys.jks", Password: "storepass", KeyPassword: "s3cret"}: `"broker": the key password is wrong`,
		{Location: "testdata/keytool.p12", Password: "s3cret"}:                        "the password is wrong",
		{Location: "testdata/3des.pem", KeyPassword: "s3cret"}:                        "key password is wrong",
		{Location: "testdata/aes.pem"}:                                                "key password is wrong or missing",
		{Location: "testdata/no-mac.p12", Password: "s3cret"}:                         "the password is wrong",
		{Location: "testdata/rc2.p12", Password: "s3cret"}:                            "the password is wrong",
		{Location: "testdata/dsa.jks", Password: "storepass"}:                         "DSA is not among them",
		{Location: "testdata/negative.pem"}:                                           `"CN=negative" with serial number -5 cannot be used`,
		{Location: "testdata/trust.pem"}:                                              "no RSA, ECDSA or Ed25519 private key",
		{Location: "testdata/generate.sh"}:                                            "not PEM, PKCS12 or JKS",
		{Location: "testdata"}:                                                        "not a plain file",
		{PEM: "-----BEGIN PRIVATE KEY----- s3cret! -----END PRIVATE KEY-----"}:        "not base64",
	} {
		if _, err := store.Identities(); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	if _, err := (TLS{Keys: keys}).Server("required"); err == nil {
		t.Error("clients' certificates would be checked against the public authorities")
	}
}

func TestTheServerIsChecked(t *testing.T) {
	for _, c := range []struct {
		client     TLS
		host, want string
	}{
		{TLS{Trust: trust}, "elsewhere", "not elsewhere"},
		{TLS{Trust: trust}, "127.0.0.1", "IP SANs"},
		{TLS{Trust: trust, AnyHost: true}, "elsewhere", "<nil>"},
		{TLS{AnyHost: true}, "localhost", "x509: "},
	} {
		if _, err := meet(t, TLS{Keys: keys}, c.client, c.host); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: want %q, got %v", c.host, c.want, err)
		}
	}
}

func TestNothingIsSpokenThatTheSettingsLeaveOut(t *testing.T) {
	const suite = "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"
	for given, want := range map[[2]string]string{
		{"", ""}:                                 "TLS 1.3",
		{"TLSv1.1,TLSv1.2", ""}:                  "TLS 1.2",
		{"", "TLS_AES_256_GCM_SHA384, " + suite}: "TLS 1.2 " + suite,
		{"TLSv1.1", ""}:                          "must include TLSv1.2",
		{"", "TLS_AES_256_GCM_SHA384"}:           "leaves nothing",
	} {
		state, err := meet(t, TLS{Keys: keys, Protocols: given[0], CipherSuites: given[1]}, TLS{Trust: trust}, "localhost")
		if got := fmt.Sprintln(tls.VersionName(state.Version), tls.CipherSuiteName(state.CipherSuite), err); !strings.Contains(got, want) {
			t.Errorf("%q: want %q, got %s", given, want, got)
		}
	}
}

func TestAClientsFile(t *testing.T) {
	const login = "sasl.jaas.config=" + mechanism.ScramModule + " required \\\r\n  username=\"a\" password=\"b\";\r\n"
	for content, want := range map[string]string{
		"": "false <nil>",
		"security.protocol=sasl_ssl\nsasl.mechanism=SCRAM-SHA-512\n" + login: "true SCRAM-SHA-512",
		"security.protocol=SASL_PLAINTEXT\n" + login:                         "GSSAPI, which is the default mechanism, needs",
		"security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN":             "with username and password",
		"security.protocol=TLS":                                              "security.protocol must be",
		"sasl.login.callback.handler.class=a.B":                              "cannot load Java classes",
	} {
		path := filepath.Join(t.TempDir(), "client.properties")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		get, _ := ReadClientFile(path, nil)
		client, err := NewClient(get)
		got := fmt.Sprintln(client.Encrypt != nil, err)
		if client.Login != nil {
			got = fmt.Sprintln(client.Encrypt != nil, client.Login.Name())
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: want %q, got %s", content, want, got)
		}
	}
}
