package security

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"

	"golang.org/x/text/encoding/charmap"

	"github.com/klamm/klamm/broker/internal/files"
)

const (
	// maxFileBytes and maxCertificates are far above a trust store with every public authority in it.
	maxFileBytes    = files.MaxBytes
	maxCertificates = 10_000
	// maxSealed limits a store's keys, and its safes. Each takes a key derivation to open.
	maxSealed = 100
)

var (
	jksMagic   = []byte{0xfe, 0xed, 0xfe, 0xed}
	jceksMagic = []byte{0xce, 0xce, 0xce, 0xce}

	errStorePassword = errors.New("the password is wrong or missing, or the file is damaged")
	errKeyPassword   = errors.New("the key password is wrong or missing")
	errTooMany       = fmt.Errorf("it holds more than %d certificates, or more than %d keys or encrypted parts", maxCertificates, maxSealed)
)

// Store is a key store or a trust store. Its format, PEM, PKCS12 or JKS, is told
// from its content, because keytool writes PKCS12 into files named .jks.
type Store struct {
	// Location is a file. PEM is the content itself, and is used if Location is empty.
	Location, PEM string
	// Password opens the store. KeyPassword opens the keys in it, if that differs.
	Password, KeyPassword string
}

func (s Store) isSet() bool { return s.Location != "" || s.PEM != "" }

func (s Store) name() string { return cmp.Or(s.Location, "in the settings") }

// contents is what a store of any format holds.
type contents struct {
	// keys are in the order in which Java's KeyStore lists them. A trust store's are not read.
	keys []keyEntry
	// trusted is what Java trusts in such a store: its trusted entries, and each key's own certificate.
	trusted []certificate
}

// Identities returns the store's private keys with their chains, the one that Java prefers first.
func (s Store) Identities() ([]tls.Certificate, error) {
	c, err := s.read(true)
	if err == nil {
		var found []tls.Certificate
		if found, err = identities(c.keys); err == nil {
			return found, nil
		}
	}
	return nil, fmt.Errorf("key store %s: %w", s.name(), err)
}

func (s Store) trust() (Trust, error) {
	c, err := s.read(false)
	if err == nil {
		var t Trust
		if t, err = newTrust(c.trusted); err == nil {
			return t, nil
		}
	}
	return Trust{}, fmt.Errorf("trust store %s: %w", s.name(), err)
}

func (s Store) read(withKeys bool) (c contents, err error) {
	data := []byte(s.PEM)
	if s.Location != "" {
		if data, err = files.Read(s.Location); err != nil {
			return c, err
		}
	} else if len(data) > maxFileBytes {
		return c, fmt.Errorf("it is longer than %d bytes", maxFileBytes)
	}
	c, err = s.decode(data, withKeys)
	if errors.Is(err, errStorePassword) || errors.Is(err, errKeyPassword) {
		// Kafka reads its settings as Latin-1, so it makes other characters of a password in UTF-8.
		misread := Store{Password: asLatin1(s.Password), KeyPassword: asLatin1(s.KeyPassword)}
		if misread.Password != s.Password || misread.KeyPassword != s.KeyPassword {
			if c, err := misread.decode(data, withKeys); err == nil {
				return c, nil
			}
		}
	}
	return c, err
}

func asLatin1(text string) string {
	decoded, _ := charmap.ISO8859_1.NewDecoder().String(text) // every byte is a character
	return decoded
}

func (s Store) decode(data []byte, withKeys bool) (contents, error) {
	switch {
	case bytes.HasPrefix(data, jksMagic):
		return s.readJKS(data, withKeys)
	case bytes.HasPrefix(data, jceksMagic):
		return contents{}, errors.New("it is a JCEKS store; convert it with keytool -importkeystore -deststoretype PKCS12")
	case bytes.Contains(data, []byte("-----BEGIN ")):
		return readPEM(data, cmp.Or(s.KeyPassword, s.Password), withKeys)
	case len(data) > 0 && data[0] == 0x30: // any ASN.1 sequence
		return s.readPKCS12(data, withKeys)
	}
	return contents{}, errors.New("it is not PEM, PKCS12 or JKS")
}
