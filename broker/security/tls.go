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
	stores, err := t.Load()
	if err != nil {
		return nil, err
	}
	return stores.Server(clientAuth)
}

// Client loads the stores for the end that dials. Without a trust store it trusts the system's authorities.
func (t TLS) Client() (Encrypt, error) {
	stores, err := t.Load()
	if err != nil {
		return nil, err
	}
	return stores.Encrypt, nil
}

// Stores is a TLS whose stores have been read.
type Stores struct {
	Trust    Trust
	settings TLS
	shared   *tls.Config
}

// Load reads the stores that are set.
func (t TLS) Load() (s *Stores, err error) {
	// Small first records suit web pages, and would only cost system calls here.
	s = &Stores{settings: t, shared: &tls.Config{DynamicRecordSizingDisabled: true}}
	if err := t.restrict(s.shared); err != nil {
		return nil, err
	}
	if t.Keys.isSet() {
		if s.shared.Certificates, err = t.Keys.Identities(); err != nil {
			return nil, err
		}
	}
	if t.Trust.isSet() {
		if s.Trust, err = t.Trust.trust(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Server configures the end that accepts. clientAuth is a value of ssl.client.auth.
func (s *Stores) Server(clientAuth string) (*tls.Config, error) {
	asks := map[string]tls.ClientAuthType{"required": tls.RequireAndVerifyClientCert, "requested": tls.VerifyClientCertIfGiven}[clientAuth]
	switch {
	case !s.settings.Keys.isSet():
		return nil, errors.New("TLS needs a key: set ssl.keystore.location, or ssl.keystore.key and ssl.keystore.certificate.chain")
	case asks != tls.NoClientCert && !s.settings.Trust.isSet():
		return nil, errors.New("ssl.client.auth needs ssl.truststore.location or ssl.truststore.certificates, or any public certificate would pass")
	}
	config := s.shared.Clone()
	config.ClientAuth, config.ClientCAs, config.Certificates = asks, s.Trust.pool, served(config.Certificates)
	if len(config.Certificates) > 1 {
		config.GetConfigForClient = byClientsPreference(config)
	}
	return config, nil
}

// Encrypt begins TLS on a connection that was dialled to address, and returns what to read and write in its place.
type Encrypt func(ctx context.Context, conn net.Conn, address string) (net.Conn, error)

// Encrypt is the end that dials a broker.
func (s *Stores) Encrypt(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
	return s.encrypt(ctx, conn, address, checkHost)
}

func (s *Stores) encrypt(ctx context.Context, conn net.Conn, address string, checkHost func(*x509.Certificate, string) error) (net.Conn, error) {
	return handshake(ctx, conn, address, s.dialling(checkHost))
}

// dialling configures the end that dials. Its ServerName is yet to be set.
func (s *Stores) dialling(checkHost func(*x509.Certificate, string) error) *tls.Config {
	config := s.shared.Clone()
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := s.Trust.verify(state.PeerCertificates, x509.ExtKeyUsageServerAuth); err != nil || s.settings.AnyHost {
			return err
		}
		return checkHost(state.PeerCertificates[0], config.ServerName)
	}
	return config
}

// HTTPS loads the stores that the ssl.* settings name, for net/http to reach one host. As in handshake,
// all checks are in VerifyConnection.
func HTTPS(get func(string) string, host string) (*tls.Config, error) {
	stores, err := ReadTLS(get).Load()
	if err != nil {
		return nil, err
	}
	config := stores.dialling(checkHost)
	config.ServerName, config.InsecureSkipVerify = host, true
	return config, nil
}

// handshake leaves all checks to config.VerifyConnection, because Go's own can neither leave out the
// host nor fall back on the common name.
func handshake(ctx context.Context, conn net.Conn, address string, config *tls.Config) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	config.ServerName, config.InsecureSkipVerify = host, true
	encrypted := tls.Client(conn, config)
	if err := encrypted.HandshakeContext(ctx); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", explainUnreadable(err))
	}
	return encrypted, nil
}

func checkHost(certificate *x509.Certificate, host string) error {
	leaf := *certificate
	if len(leaf.DNSNames) == 0 { // as in Java
		leaf.DNSNames = []string{leaf.Subject.CommonName}
	}
	if err := leaf.VerifyHostname(host); err != nil {
		return fmt.Errorf("%s is for another host (%w): issue it again with %s among its alternative names", Describe(certificate), err, host)
	}
	return nil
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
