// Package security turns Kafka's security settings into what Go needs: key and trust stores into TLS,
// JAAS text into logins, and both into a way to reach a broker or ZooKeeper. The broker and klamm's
// commands share it.
//
// No error holds a password, a key or a piece of JAAS text. Everything is safe for concurrent use. The
// package is not a public API.
package security

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

// maxFileBytes is far above a trust store with every public authority in it.
const maxFileBytes = 4 << 20

var (
	jksMagic   = []byte{0xfe, 0xed, 0xfe, 0xed}
	jceksMagic = []byte{0xce, 0xce, 0xce, 0xce}
)

// Store is a key store or a trust store. Its format, PEM, PKCS12 or JKS, is told
// from its content, because keytool writes PKCS12 into files named .jks.
type Store struct {
	// Location is a file. PEM is the content itself, and is used if Location is empty.
	Location, PEM string
	// Password opens the store. KeyPassword opens the key in it, if that differs.
	Password, KeyPassword string
}

func (s Store) isSet() bool { return s.Location != "" || s.PEM != "" }

// contents is what a store of any format holds.
type contents struct {
	key          crypto.PrivateKey
	certificates []*x509.Certificate
}

// Identity returns the store's private key with its chain of certificates.
func (s Store) Identity() (tls.Certificate, error) {
	c, err := s.read(true)
	if err == nil {
		var identity tls.Certificate
		identity, err = c.identity()
		if err == nil {
			return identity, nil
		}
	}
	return tls.Certificate{}, fmt.Errorf("key store %s: %w", cmp.Or(s.Location, "in the settings"), err)
}

// Trusted returns the store's certificates.
func (s Store) Trusted() (*x509.CertPool, error) {
	c, err := s.read(false)
	if err == nil && len(c.certificates) == 0 {
		err = errors.New("it holds no certificate")
	}
	if err != nil {
		return nil, fmt.Errorf("trust store %s: %w", cmp.Or(s.Location, "in the settings"), err)
	}
	pool := x509.NewCertPool()
	for _, certificate := range c.certificates {
		pool.AddCert(certificate)
	}
	return pool, nil
}

func (s Store) read(withKey bool) (c contents, err error) {
	data := []byte(s.PEM)
	if s.Location != "" {
		if data, err = readFile(s.Location); err != nil {
			return c, err
		}
	}
	switch {
	case bytes.HasPrefix(data, jksMagic):
		return s.readJKS(data, withKey)
	case bytes.HasPrefix(data, jceksMagic):
		return c, errors.New("it is a JCEKS store; convert it with keytool -importkeystore -deststoretype PKCS12")
	case bytes.Contains(data, []byte("-----BEGIN ")):
		return readPEM(data, cmp.Or(s.KeyPassword, s.Password), withKey)
	case len(data) > 0 && data[0] == 0x30: // any DER sequence
		return s.readPKCS12(data, withKey)
	}
	return c, errors.New("it is not PEM, PKCS12 or JKS")
}

// readFile refuses what could block or never end, since a dynamic setting can name any path.
func readFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return nil, fmt.Errorf("%s is not a plain file of at most %d bytes", path, maxFileBytes)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, maxFileBytes))
}

func (s Store) readPKCS12(data []byte, withKey bool) (c contents, err error) {
	if !withKey {
		c.certificates, err = pkcs12.DecodeTrustStore(data, s.Password)
		if err == nil {
			return c, nil
		}
	}
	key, first, rest, err := pkcs12.DecodeChain(data, s.Password)
	return contents{key, append([]*x509.Certificate{first}, rest...)}, err
}

func (s Store) readJKS(data []byte, withKey bool) (c contents, err error) {
	store := keystore.New(keystore.WithOrderedAliases())
	// The password only seals the whole, so Java reads a trust store without one. The seal is checked last.
	if err := store.Load(bytes.NewReader(data), []byte(s.Password)); err != nil && (withKey || s.Password != "" || len(store.Aliases()) == 0) {
		return c, fmt.Errorf("the password is wrong or the file is damaged: %w", err)
	}
	var found []keystore.Certificate
	for _, alias := range store.Aliases() {
		if trusted, err := store.GetTrustedCertificateEntry(alias); err == nil {
			found = append(found, trusted.Certificate)
			continue
		}
		chain, _ := store.GetPrivateKeyEntryCertificateChain(alias)
		if !withKey {
			found = append(found, chain[:min(1, len(chain))]...)
			continue
		}
		if c.key != nil {
			continue
		}
		entry, err := store.GetPrivateKeyEntry(alias, []byte(cmp.Or(s.KeyPassword, s.Password)))
		if err != nil {
			return c, fmt.Errorf("the key password does not open %s: %w", alias, err)
		}
		if c.key, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey); err != nil {
			return c, err
		}
		found = append(chain, found...)
	}
	for _, f := range found {
		certificate, err := x509.ParseCertificate(f.Content)
		if err != nil {
			return c, err
		}
		c.certificates = append(c.certificates, certificate)
	}
	return c, nil
}

// identity picks the key's certificate and its issuers out of whatever else the store holds.
func (c contents) identity() (tls.Certificate, error) {
	signer, ok := c.key.(crypto.Signer)
	if !ok {
		return tls.Certificate{}, errors.New("it holds no RSA, ECDSA or Ed25519 private key")
	}
	identity, rest := tls.Certificate{PrivateKey: signer}, slices.Clone(c.certificates)
	fits := func(certificate *x509.Certificate) bool {
		public, ok := certificate.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && public.Equal(signer.Public())
	}
	for i := slices.IndexFunc(rest, fits); i >= 0; i = slices.IndexFunc(rest, fits) {
		last := rest[i]
		identity.Leaf, identity.Certificate = cmp.Or(identity.Leaf, last), append(identity.Certificate, last.Raw)
		rest = slices.DeleteFunc(rest, last.Equal)
		fits = func(issuer *x509.Certificate) bool { return bytes.Equal(issuer.RawSubject, last.RawIssuer) }
	}
	if identity.Leaf == nil {
		return identity, errors.New("it holds no certificate for its private key")
	}
	return identity, nil
}
