package security

import (
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"unicode/utf16"
)

// keyEntry is a private key with its certificates, its own first.
type keyEntry struct {
	alias string
	key   any
	chain []certificate
}

// preferredTypes is the order in which Java's TLS asks for keys.
var preferredTypes = []x509.PublicKeyAlgorithm{x509.ECDSA, x509.Ed25519, x509.RSA}

// identities orders keys as Kafka's default key manager, SunX509, would try them: by type, and then as
// they lie in a HashMap of their aliases.
func identities(keys []keyEntry) (found []tls.Certificate, err error) {
	buckets := uint32(16)
	for len(keys) > int(buckets)*3/4 {
		buckets *= 2
	}
	bucket := func(e keyEntry) uint32 { return (hashCode(e.alias) ^ hashCode(e.alias)>>16) % buckets }
	slices.SortStableFunc(keys, func(a, b keyEntry) int { return cmp.Compare(bucket(a), bucket(b)) })
	for _, e := range keys {
		identity, fault := e.identity()
		if fault == nil {
			found = append(found, identity)
		}
		// Java may well serve a certificate that Go cannot read, and another key must not take its place unnoticed.
		if fault != nil && len(found) == 0 && slices.ContainsFunc(e.chain, func(c certificate) bool { return errors.Is(fault, c.fault) }) {
			return nil, fault
		}
		err = cmp.Or(err, fault)
	}
	if len(found) == 0 {
		return nil, cmp.Or(err, errors.New("it holds no RSA, ECDSA or Ed25519 private key"))
	}
	rank := func(c tls.Certificate) int { return slices.Index(preferredTypes, c.Leaf.PublicKeyAlgorithm) }
	slices.SortStableFunc(found, func(a, b tls.Certificate) int { return cmp.Compare(rank(a), rank(b)) })
	return found, nil
}

// hashCode is that of Java's String.
func hashCode(text string) (sum uint32) {
	for _, unit := range utf16.Encode([]rune(text)) {
		sum = 31*sum + uint32(unit)
	}
	return sum
}

func (e keyEntry) identity() (identity tls.Certificate, err error) {
	if _, signs := e.key.(crypto.Signer); !signs {
		return identity, errors.New("it holds no RSA, ECDSA or Ed25519 private key that klamm can use, and DSA is not among them: " +
			"make a new key with keytool -genkeypair -keyalg RSA")
	}
	for i, c := range e.chain {
		switch {
		case c.fault == nil:
			identity.Certificate = append(identity.Certificate, c.Raw)
		case i == 0 || !c.selfIssued(): // a root need not be sent
			return identity, c.fault
		}
	}
	if len(e.chain) == 0 || !e.chain[0].isFor(e.key) {
		return identity, errors.New("it holds no certificate for its private key")
	}
	identity.PrivateKey, identity.Leaf = e.key, e.chain[0].Certificate
	return identity, nil
}

// served returns the first identity of each type. Java serves no other, whatever host the client names.
func served(all []tls.Certificate) []tls.Certificate {
	return slices.CompactFunc(slices.Clone(all), func(a, b tls.Certificate) bool { return a.Leaf.PublicKeyAlgorithm == b.Leaf.PublicKeyAlgorithm })
}

// byClientsPreference chooses among a server's certificates as Java does, by the order of the client's
// signature schemes.
func byClientsPreference(config *tls.Config) func(*tls.ClientHelloInfo) (*tls.Config, error) {
	var choices []*tls.Config
	for _, identity := range config.Certificates {
		choice := config.Clone()
		choice.Certificates = []tls.Certificate{identity}
		choices = append(choices, choice)
	}
	return func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		const mostSchemes = 64
		narrowed := *hello
		narrowed.ServerName = ""
		for scheme := range slices.Chunk(hello.SignatureSchemes[:min(len(hello.SignatureSchemes), mostSchemes)], 1) {
			narrowed.SignatureSchemes = scheme
			for _, choice := range choices {
				if narrowed.SupportsCertificate(&choice.Certificates[0]) == nil {
					return choice, nil
				}
			}
		}
		return nil, nil
	}
}
