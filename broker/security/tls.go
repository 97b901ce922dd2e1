package security

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
)

// Settings returns the value of one of Kafka's settings, or its default, or "".
type Settings func(key string) string

// TLS is one end's settings for TLS.
type TLS struct {
	Keys, Trust Store
	// Protocols and CipherSuites are comma-separated lists in Java's names. Empty means the usual ones.
	Protocols, CipherSuites string
	// AnyHost makes a client accept a trusted certificate that was made out to another host.
	AnyHost bool
}

// ReadTLS collects the ssl.* settings.
func ReadTLS(get Settings) TLS {
	return TLS{
		Keys: Store{
			Location: get("ssl.keystore.location"), Password: get("ssl.keystore.password"), KeyPassword: get("ssl.key.password"),
			PEM: get("ssl.keystore.key") + get("ssl.keystore.certificate.chain"),
		},
		Trust:     Store{Location: get("ssl.truststore.location"), Password: get("ssl.truststore.password"), PEM: get("ssl.truststore.certificates")},
		Protocols: get("ssl.enabled.protocols"), CipherSuites: get("ssl.cipher.suites"),
		AnyHost: get("ssl.endpoint.identification.algorithm") == "",
	}
}

// Files names the files that these settings read.
func (t TLS) Files() []string { return []string{t.Keys.Location, t.Trust.Location} }

// Server loads the stores for the end that accepts. clientAuth is a value of ssl.client.auth.
func (t TLS) Server(clientAuth string) (*tls.Config, error) {
	asks := map[string]tls.ClientAuthType{"required": tls.RequireAndVerifyClientCert, "requested": tls.VerifyClientCertIfGiven}[clientAuth]
	switch {
	case !t.Keys.isSet():
		return nil, errors.New("TLS needs a key: set ssl.keystore.location, or ssl.keystore.key and ssl.keystore.certificate.chain")
	case asks != tls.NoClientCert && !t.Trust.isSet():
		return nil, errors.New("ssl.client.auth needs ssl.truststore.location or ssl.truststore.certificates, or any public certificate would pass")
	}
	config, err := t.load()
	if err != nil {
		return nil, err
	}
	config.ClientAuth, config.ClientCAs = asks, config.RootCAs
	return config, nil
}

// Encrypt begins TLS on a connection that was dialled to address, and returns what to read and write in its place.
type Encrypt func(ctx context.Context, conn net.Conn, address string) (net.Conn, error)

// Client loads the stores for the end that dials. Without a trust store it trusts the system's authorities.
func (t TLS) Client() (Encrypt, error) {
	shared, err := t.load()
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		config := shared.Clone()
		// Go's own check can neither leave out the host nor fall back on the common name.
		config.ServerName, config.InsecureSkipVerify = host, true
		config.VerifyConnection = func(state tls.ConnectionState) error {
			return t.verifyServer(state.PeerCertificates, shared.RootCAs, host)
		}
		encrypted := tls.Client(conn, config)
		if err := encrypted.HandshakeContext(ctx); err != nil {
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
		return encrypted, nil
	}, nil
}

func (t TLS) verifyServer(chain []*x509.Certificate, roots *x509.CertPool, host string) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, issuer := range chain[1:] {
		options.Intermediates.AddCert(issuer)
	}
	if _, err := chain[0].Verify(options); err != nil || t.AnyHost {
		return err
	}
	leaf := *chain[0]
	if len(leaf.DNSNames) == 0 { // as in Java
		leaf.DNSNames = []string{leaf.Subject.CommonName}
	}
	return leaf.VerifyHostname(host)
}

func (t TLS) load() (config *tls.Config, err error) {
	// Small first records suit web pages, and would only cost system calls here.
	config = &tls.Config{DynamicRecordSizingDisabled: true}
	if err := t.restrict(config); err != nil {
		return nil, err
	}
	if t.Keys.isSet() {
		identity, err := t.Keys.Identity()
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{identity}
	}
	if t.Trust.isSet() {
		config.RootCAs, err = t.Trust.Trusted()
	}
	return config, err
}

// restrict allows nothing that the settings leave out. Go cannot choose among the
// suites of TLS 1.3, so a list that lacks one of them rules out that version.
func (t TLS) restrict(config *tls.Config) error {
	allows := func(list, name string) bool {
		return list == "" || slices.Contains(strings.Split(strings.ReplaceAll(list, " ", ""), ","), name)
	}
	v12, v13 := allows(t.Protocols, "TLSv1.2"), allows(t.Protocols, "TLSv1.3")
	if !v12 && !v13 {
		return fmt.Errorf("ssl.enabled.protocols is %q; it must include TLSv1.2 or TLSv1.3", t.Protocols)
	}
	if t.CipherSuites != "" {
		for _, suite := range tls.CipherSuites() {
			if slices.Contains(suite.SupportedVersions, tls.VersionTLS13) {
				v13 = v13 && allows(t.CipherSuites, suite.Name)
			} else if allows(t.CipherSuites, suite.Name) {
				config.CipherSuites = append(config.CipherSuites, suite.ID)
			}
		}
		v12 = v12 && len(config.CipherSuites) > 0
		if !v12 && !v13 {
			return errors.New("ssl.cipher.suites leaves nothing that klamm can offer: name an ECDHE suite for TLSv1.2, or all three suites of TLSv1.3")
		}
	}
	config.MinVersion, config.MaxVersion = tls.VersionTLS12, tls.VersionTLS13
	if !v12 {
		config.MinVersion = tls.VersionTLS13
	}
	if !v13 {
		config.MaxVersion = tls.VersionTLS12
	}
	return nil
}
