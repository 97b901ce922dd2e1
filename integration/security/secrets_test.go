package security

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

// alter sets dynamic settings of one broker, each written "key=value".
func alter(t *testing.T, b *harness.Broker, settings ...string) (code int16, message string) {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: b.Settings["broker.id"]}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: &value})
	}
	response, err := b.Request(harness.Context(t), &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}})
	harness.Check(t, err)
	result := response.(*kmsg.IncrementalAlterConfigsResponse).Resources[0]
	if result.ErrorMessage != nil {
		message = *result.ErrorMessage
	}
	return result.ErrorCode, message
}

func certificatesChange(t *testing.T, l *locked) {
	shown := func() *x509.Certificate {
		conn, err := tls.Dial("tcp", l.ports[l.klamm]["MUTUAL"], l.Authority.TLS("alice"))
		harness.Check(t, err)
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0]
	}
	file, first := l.klamm.Settings["ssl.keystore.location"], shown()
	harness.Check(t, os.WriteFile(file, []byte("half written"), 0o600))
	if !shown().Equal(first) {
		t.Error("a damaged file changed the certificate")
	}
	l.klamm.WaitForLog("it is not PEM, PKCS12 or JKS")
	harness.Check(t, os.Rename(l.Authority.Issue(harness.Admin), file))
	second := shown()
	if second.Equal(first) {
		t.Error("a new file did not change the certificate")
	}

	const key = "listener.name.mutual.ssl.keystore.location="
	for want, setting := range map[string]string{"no such file": key + file + ".missing", "ssl.allow.dn.changes": key + l.Authority.Issue("another")} {
		if code, message := alter(t, l.klamm, setting); code != kerr.InvalidRequest.Code || !strings.Contains(message, want) {
			t.Errorf("want a refusal with %q, got %d: %s", want, code, message)
		}
	}
	if code, message := alter(t, l.klamm, key+l.Authority.Issue(harness.Admin)); code != 0 || shown().Equal(second) {
		t.Errorf("a dynamic setting did not change the certificate: %d %s", code, message)
	}
}

func secretsAreNotShown(t *testing.T, l *locked) {
	jaas := strings.TrimSuffix(harness.PlainJAAS(), ";") + ` user_erin="erin-s3cret";`
	if code, message := alter(t, l.klamm, "listener.name.login.plain.sasl.jaas.config="+jaas); code != 0 {
		t.Fatalf("%d: %s", code, message)
	}
	harness.Check(t, l.ping(t, l.klamm, attempt{listener: "LOGIN", mechanism: "PLAIN", user: "erin", password: "erin-s3cret"}))
	code, refusal := alter(t, l.klamm, `listener.name.login.plain.sasl.jaas.config=a.B required password="open-s3cret`)
	if code == 0 {
		t.Error("malformed JAAS text was accepted")
	}
	// The commonest slip is a password where the name belongs.
	harness.Check(t, wantRefusal(l.ping(t, l.klamm, attempt{listener: "LOGIN", mechanism: "PLAIN", user: "typed-s3cret", password: "x"})))

	response, err := l.klamm.Request(harness.Context(t), &kmsg.DescribeConfigsRequest{
		IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"}},
	})
	harness.Check(t, err)
	described, err := json.Marshal(response)
	harness.Check(t, err)
	journals, _ := filepath.Glob(filepath.Join(l.Dir, "zookeeper-0", "data", "version-2", "log.*"))
	journal, err := os.ReadFile(journals[0])
	harness.Check(t, err)
	for where, shown := range map[string]struct{ text, proof string }{
		"DescribeConfigs":  {string(described), "listener.name.login.plain.sasl.jaas.config"},
		"an error":         {refusal, "closing quote"},
		"the log":          {l.klamm.Log(), "authentication failed"},
		"ZooKeeper's data": {string(journal), "encryptedPassword:"},
	} {
		if !strings.Contains(shown.text, shown.proof) {
			t.Errorf("%s lacks %q", where, shown.proof)
		}
		if at := strings.Index(shown.text, secretMark); at >= 0 {
			t.Errorf("%s shows a secret: %q", where, shown.text[max(0, at-100):at])
		}
	}
}
