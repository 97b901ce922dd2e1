package harness

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Authority issues certificates that are good for clients and for servers on loopback.
type Authority struct {
	// File holds its own certificate as PEM.
	File string
	// Lifetime is that of the certificates that it issues from now on. Zero means a month.
	Lifetime time.Duration

	t    T
	dir  string
	self tls.Certificate
}

// NewAuthority makes an authority that nobody trusts yet, with its files in dir.
func NewAuthority(t T, dir string) *Authority {
	t.Helper()
	a := &Authority{t: t, dir: dir}
	a.self = a.sign(&x509.Certificate{Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	a.File = WriteFile(t, dir, "authority-*.pem", pemOf("CERTIFICATE", a.self.Leaf.Raw))
	return a
}

func (a *Authority) sign(template *x509.Certificate) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(a.t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(cmp.Or(a.Lifetime, 31*24*time.Hour))
	issuer, signer := a.self.Leaf, a.self.PrivateKey
	if issuer == nil {
		issuer, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), signer)
	Check(a.t, err)
	leaf, err := x509.ParseCertificate(der)
	Check(a.t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func (a *Authority) certify(name string) tls.Certificate {
	return a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	})
}

// Issue writes a new key and its certificate, for "CN=name", into one PEM file and returns the path.
func (a *Authority) Issue(name string) string {
	a.t.Helper()
	issued := a.certify(name)
	key, err := x509.MarshalPKCS8PrivateKey(issued.PrivateKey)
	Check(a.t, err)
	return WriteFile(a.t, a.dir, name+"-*.pem", pemOf("PRIVATE KEY", key)+pemOf("CERTIFICATE", issued.Leaf.Raw))
}

// TLS is for a client of loopback that trusts this authority and has a certificate for "CN=name".
func (a *Authority) TLS(name string) *tls.Config {
	config := &tls.Config{ServerName: "127.0.0.1", RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{a.certify(name)}}
	config.RootCAs.AddCert(a.self.Leaf)
	return config
}

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
