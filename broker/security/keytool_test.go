package security

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"software.sslmate.com/src/go-pkcs12"
)

func fixture(name string) Store { return Store{Location: "testdata/" + name, Password: "storepass"} }

func TestKeyStoresThatKeytoolOpens(t *testing.T) {
	for name, password := range map[string]string{
		"no-mac.p12": "storepass", "sha384.p12": "storepass", "with-secret.p12": "storepass", "ber.p12": "storepass",
		"rc2.p12": "storepass", "rc2-with-root.p12": "storepass",
		"latin1.jks": "pässwörd", "cyrillic.jks": "пароль-ключ", "misread.jks": "pässwörd",
	} {
		if _, err := meet(t, TLS{Keys: Store{Location: "testdata/" + name, Password: password}}, TLS{Trust: trust}, "localhost"); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAStoreWithPBMAC1(t *testing.T) {
	own := issue(t, "localhost", nil)
	data, err := pkcs12.Modern2026.Encode(own.key, own.Certificate, nil, "storepass")
	if err != nil {
		t.Fatal(err)
	}
	for password, want := range map[string]string{"storepass": "<nil>", "other": "the password is wrong"} {
		if _, err := (TLS{Keys: Store{PEM: string(data), Password: password}}).Client(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: want %q, got %v", password, want, err)
		}
	}
}

func TestAStoreWithAnEmptyPassword(t *testing.T) {
	own := issue(t, "localhost", nil)
	for name, encoder := range map[string]*pkcs12.Encoder{"RC2": pkcs12.LegacyRC2, "3DES": pkcs12.LegacyDES, "AES": pkcs12.Modern2023, "none": pkcs12.Passwordless} {
		data, err := encoder.Encode(own.key, own.Certificate, nil, "")
		if err != nil {
			t.Fatal(err)
		}
		store := Store{PEM: string(data)}
		if _, err := meet(t, TLS{Keys: store}, TLS{Trust: store}, "localhost"); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAStoreIsBounded(t *testing.T) {
	own := issue(t, "localhost", nil)
	p12, err := pkcs12.Passwordless.Encode(own.key, own.Certificate, slices.Repeat([]*x509.Certificate{own.Certificate}, maxCertificates), "")
	if err != nil {
		t.Fatal(err)
	}
	// These entries have no alias. Each certificate and key is one byte.
	jks := func(entry string, n uint32) string {
		return string(binary.BigEndian.AppendUint32([]byte("\xfe\xed\xfe\xed\x00\x00\x00\x01"), n)) + strings.Repeat(entry, int(n))
	}
	const aliasAndTime, oneByte = "\x00\x00________", "\x00\x00\x00\x01x"
	for name, c := range map[string]struct{ content, want string }{
		"PKCS12":           {string(p12), "more than 10000 certificates"},
		"JKS certificates": {jks("\x00\x00\x00\x02"+aliasAndTime+oneByte, maxCertificates+1), "more than 10000 certificates"},
		"JKS keys":         {jks("\x00\x00\x00\x01"+aliasAndTime+oneByte+"\x00\x00\x00\x00", maxSealed+1), "more than 100 keys"},
		"PEM certificates": {strings.Repeat("-----BEGIN CERTIFICATE----------END ", maxCertificates+1), "more than 10000 certificates"},
		"PEM keys":         {strings.Repeat(own.store().PEM, maxSealed+1), "more than 100 keys"},
		"a long setting":   {strings.Repeat(" ", maxFileBytes+1), "longer than"},
		"deep nesting":     {strings.Repeat("\x30\x80", maxFileBytes/2), "damaged"},
	} {
		if _, err := (Store{PEM: c.content}).Identities(); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: want %q, got %v", name, c.want, err)
		}
	}
}

func TestTrustStoresThatKeytoolOpens(t *testing.T) {
	for _, store := range []Store{
		fixture("bundle.pem"), fixture("bundle.jks"), fixture("bundle.p12"), fixture("rc2-trust.p12"), fixture("rc2-with-root.p12"),
		{Location: "testdata/open-trust.p12"},
	} {
		if _, err := meet(t, TLS{Keys: keys}, TLS{Trust: store}, "localhost"); err != nil {
			t.Errorf("%s: %v", store.Location, err)
		}
	}
	for store, want := range map[Store]string{
		fixture("unmarked.p12"):          "keytool -importcert",
		{Location: "testdata/trust.p12"}: "password is wrong or missing",
	} {
		if _, err := (TLS{Trust: store}).Client(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: want %q, got %v", store.Location, want, err)
		}
	}
}

// Java trusts a key's own certificate, but not the authorities behind it.
func TestAKeysChainIsNotTrusted(t *testing.T) {
	for _, name := range []string{"openssl.p12", "rc2.p12", "keys.jks"} {
		config, err := TLS{Keys: keys, Trust: fixture(name)}.Server("required")
		if err != nil {
			t.Fatal(err)
		}
		//nolint:staticcheck // It is deprecated only for the system's pool.
		if got := config.ClientCAs.Subjects(); len(got) != 1 || !strings.Contains(string(got[0]), "localhost") {
			t.Errorf("%s trusts %q", name, got)
		}
	}
}

// The answers are those of Java 17's SunX509 key manager.
func TestTheKeyThatJavaWouldServe(t *testing.T) {
	for name, want := range map[string]string{
		"three.jks": "server", "three.p12": "server", "tie.jks": "a", "tie.p12": "a", "types.p12": "rsa",
	} {
		// Java pays no heed to the host, although another key's certificate names it.
		state, err := meet(t, TLS{Keys: fixture(name)}, TLS{Trust: fixture(name), AnyHost: true}, "broker")
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := state.PeerCertificates[0].Subject.CommonName; got != want {
			t.Errorf("%s serves %s, not %s", name, got, want)
		}
	}
}

func TestTheClientChoosesTheTypeOfKey(t *testing.T) {
	config, err := TLS{Keys: fixture("types.p12")}.Server("none")
	if err != nil {
		t.Fatal(err)
	}
	for want, schemes := range map[string][]tls.SignatureScheme{
		"ec":  {tls.ECDSAWithP256AndSHA256, tls.ECDSAWithP384AndSHA384, tls.PSSWithSHA256},
		"rsa": {tls.Ed25519, tls.PSSWithSHA256, tls.ECDSAWithP256AndSHA256},
	} {
		chosen, _ := config.GetConfigForClient(&tls.ClientHelloInfo{SupportedVersions: []uint16{tls.VersionTLS13}, SignatureSchemes: schemes})
		if got := chosen.Certificates[0].Leaf.Subject.CommonName; got != want {
			t.Errorf("%v gets %s", schemes, got)
		}
	}
}

func FuzzStore(f *testing.F) {
	for _, pattern := range []string{"testdata/*.jks", "testdata/*.p12", "testdata/*.pem"} {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			data, err := os.ReadFile(name)
			if err != nil {
				f.Fatal(err)
			}
			f.Add(data, "")
			f.Add(data[:len(data)/2], "storepass")
		}
	}
	f.Fuzz(func(_ *testing.T, data []byte, password string) {
		store := Store{PEM: string(data), Password: password, KeyPassword: "storepass"}
		if stores, err := (TLS{Keys: store}).Load(); err == nil {
			stores.Served()
		}
		if stores, err := (TLS{Trust: store}).Load(); err == nil {
			stores.Trust.Unusable()
		}
	})
}
