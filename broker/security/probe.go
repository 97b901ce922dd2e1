package security

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
)

// CheckOwnChains returns why a broker with these stores could not connect to itself, as the controller
// must. Kafka makes this check of its inter-broker listener at start.
func (s *Stores) CheckOwnChains(asksForCertificate bool) error {
	for _, identity := range served(s.shared.Certificates) {
		if err := s.verifyOwn(identity, x509.ExtKeyUsageServerAuth); err != nil {
			return err
		}
	}
	if !asksForCertificate {
		return nil
	}
	request := tls.CertificateRequestInfo{AcceptableCAs: s.Trust.Subjects(), Version: tls.VersionTLS13, SignatureSchemes: []tls.SignatureScheme{
		tls.ECDSAWithP256AndSHA256, tls.ECDSAWithP384AndSHA384, tls.ECDSAWithP521AndSHA512, tls.Ed25519, tls.PSSWithSHA256,
	}}
	return s.verifyOwn(s.shared.Certificates[max(0, s.answerTo(&request))], x509.ExtKeyUsageClientAuth)
}

// answerTo returns the index of the identity that a client would show, or -1.
func (s *Stores) answerTo(request *tls.CertificateRequestInfo) int {
	return slices.IndexFunc(s.shared.Certificates, func(c tls.Certificate) bool { return request.SupportsCertificate(&c) == nil })
}

func (s *Stores) verifyOwn(identity tls.Certificate, usage x509.ExtKeyUsage) error {
	chain, err := x509.ParseCertificates(bytes.Join(identity.Certificate, nil))
	if err != nil {
		return err
	}
	return s.Trust.verify(chain, usage)
}

// CheckOwnHost returns why a broker with these settings would not take this one for that host.
func (s *Stores) CheckOwnHost(host string) (err error) {
	if !s.settings.AnyHost {
		for _, leaf := range s.Served() {
			err = errors.Join(err, checkHost(leaf, host))
		}
	}
	return err
}

// Served returns the certificates that a server shows, one for each type of key.
func (s *Stores) Served() (leaves []*x509.Certificate) {
	for _, identity := range served(s.shared.Certificates) {
		leaves = append(leaves, identity.Leaf)
	}
	return leaves
}

// Sighting is what a server showed of itself in a handshake.
type Sighting struct {
	Leaf               *x509.Certificate
	AsksForCertificate bool
	// Authorities are the encoded subjects that it says it trusts. It may name none.
	Authorities [][]byte
}

// ErrOtherCertificate ends a handshake of Twin.
var ErrOtherCertificate = errors.New("the server has another certificate than the key store")

// Twin returns a client that goes on only with a server that has one of these stores' own certificates,
// whoever issued it, and so may be told what the settings hold. It records what it sees, and shows a
// certificate only if identified is set.
func (s *Stores) Twin(seen *Sighting, identified bool) Encrypt {
	config := s.shared.Clone()
	config.VerifyConnection = func(state tls.ConnectionState) error {
		seen.Leaf = state.PeerCertificates[0]
		if !slices.ContainsFunc(s.Served(), seen.Leaf.Equal) {
			return ErrOtherCertificate
		}
		return nil
	}
	config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		seen.AsksForCertificate, seen.Authorities = true, request.AcceptableCAs
		if at := s.answerTo(request); identified && at >= 0 {
			return &s.shared.Certificates[at], nil
		}
		return new(tls.Certificate), nil
	}
	return func(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
		return handshake(ctx, conn, address, config.Clone())
	}
}
