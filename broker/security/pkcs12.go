package security

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"hash"
	"strconv"
	"strings"
)

// A PKCS12 file (RFC 7292) is a list of safes with an optional MAC. A safe, which may be encrypted, is a
// list of bags, and a bag holds a key or a certificate with its attributes.
const (
	oidData          = "1.2.840.113549.1.7.1"
	oidEncryptedData = "1.2.840.113549.1.7.6"
	oidKeyBag        = "1.2.840.113549.1.12.10.1.1"
	oidSealedKeyBag  = "1.2.840.113549.1.12.10.1.2"
	oidCertBag       = "1.2.840.113549.1.12.10.1.3"
	oidFriendlyName  = "1.2.840.113549.1.9.20"
	oidLocalKeyID    = "1.2.840.113549.1.9.21"
	oidTrustedByJava = "2.16.840.1.113894.746875.1.1"
	oidPBMAC1        = "1.2.840.113549.1.5.14"
)

var (
	errPKCS12Damaged = errors.New("it is not PKCS12, or it is damaged")

	macHashes = map[string]func() hash.Hash{
		"1.3.14.3.2.26": sha1.New, "2.16.840.1.101.3.4.2.1": sha256.New, "2.16.840.1.101.3.4.2.2": sha512.New384, "2.16.840.1.101.3.4.2.3": sha512.New,
		"2.16.840.1.101.3.4.2.4": sha256.New224, "2.16.840.1.101.3.4.2.5": sha512.New512_224, "2.16.840.1.101.3.4.2.6": sha512.New512_256,
	}
)

type pkcs12File struct {
	Version int
	Safes   typed
	MAC     pkcs12MAC `asn1:"optional"`
}

// typed is a value with the identifier of its type. Value.Bytes is the value's whole encoding.
type typed struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue `asn1:"tag:0"`
}

type pkcs12MAC struct {
	Digest struct {
		Algorithm pkix.AlgorithmIdentifier
		Sum       []byte
	}
	Salt       []byte
	Iterations int `asn1:"optional,default:1"`
}

type encryptedSafe struct {
	Version int
	Content struct {
		Type   asn1.ObjectIdentifier
		Scheme pkix.AlgorithmIdentifier
		Data   asn1.RawValue `asn1:"tag:0"`
	}
}

type encodedBag struct {
	Type       asn1.ObjectIdentifier
	Value      asn1.RawValue `asn1:"tag:0"`
	Attributes []struct {
		Type   asn1.ObjectIdentifier
		Values asn1.RawValue
	} `asn1:"optional,set"`
}

// bag holds a certificate or a key, in DER.
type bag struct {
	kind    string
	der     []byte
	alias   string
	keyID   []byte
	trusted bool
}

func (s Store) readPKCS12(data []byte, withKeys bool) (c contents, err error) {
	bags, err := readBags(data, s.Password)
	if err != nil {
		return c, err
	}
	var all []certificate
	ofKey := map[string]certificate{}
	for _, b := range bags {
		if b.kind != oidCertBag {
			continue
		}
		parsed := parseCertificate(b.der)
		all = append(all, parsed)
		if b.keyID != nil {
			ofKey[string(b.keyID)] = parsed
		}
		if b.trusted || b.keyID != nil {
			c.trusted = append(c.trusted, parsed)
		}
	}
	if !withKeys {
		if len(c.trusted) == 0 && len(all) > 0 {
			return c, errors.New("none of its certificates is marked as trusted: add them with keytool -importcert")
		}
		return c, nil
	}
	c.keys, err = s.openKeys(bags, all, ofKey)
	return c, err
}

// openKeys gives each key its chain. ofKey holds the certificates that name their key, by its id.
func (s Store) openKeys(bags []bag, all []certificate, ofKey map[string]certificate) (keys []keyEntry, err error) {
	unnamed := 0
	for _, b := range bags {
		if b.kind == oidCertBag {
			continue
		}
		e := keyEntry{alias: strings.ToLower(b.alias)}
		if e.alias == "" { // Java numbers them
			unnamed++
			e.alias = strconv.Itoa(unnamed)
		}
		if e.key, err = s.openKey(b); err != nil {
			return nil, fmt.Errorf("%.100q: %w", e.alias, err)
		}
		if leaf, ok := ofKey[string(b.keyID)]; ok && (leaf.fault != nil || leaf.isFor(e.key)) {
			e.chain = chainFrom(leaf, all)
		} else {
			e.chain = chainFor(e.key, all)
		}
		keys = append(keys, e)
	}
	return keys, nil
}

// openKey also tries the store's password, which keytool gives to the keys whatever -keypass says.
func (s Store) openKey(b bag) (any, error) {
	if b.kind == oidKeyBag {
		return parsePKCS8(b.der)
	}
	key, err := decryptKey(b.der, cmp.Or(s.KeyPassword, s.Password))
	if err != nil && s.KeyPassword != "" {
		return decryptKey(b.der, s.Password)
	}
	return key, err
}

// readBags returns the keys and certificates. Without a password it does as Java does: it checks no
// MAC, and passes over the safes that it cannot open.
func readBags(data []byte, password string) (bags []bag, err error) {
	var file pkcs12File
	var content []byte
	var safes []typed
	if !unmarshalBER(data, &file) || file.Safes.Type.String() != oidData || !unmarshal(file.Safes.Value.Bytes, &content) || !unmarshalBER(content, &safes) {
		return nil, errPKCS12Damaged
	}
	if password != "" && file.MAC.Digest.Algorithm.Algorithm != nil {
		sum, err := file.MAC.sum(content, password)
		if err != nil {
			return nil, err
		}
		if !hmac.Equal(sum, file.MAC.Digest.Sum) {
			return nil, errStorePassword
		}
	}
	if len(safes) > maxSealed {
		return nil, errTooMany
	}
	var locked error
	for _, safe := range safes {
		found, err := openSafe(safe, password)
		if password == "" && errors.Is(err, errStorePassword) {
			locked = err
		} else if err != nil {
			return nil, err
		}
		bags = append(bags, found...)
	}
	certificates := 0
	for _, b := range bags {
		if b.kind == oidCertBag {
			certificates++
		}
	}
	switch {
	case certificates > maxCertificates || len(bags)-certificates > maxSealed:
		return nil, errTooMany
	case certificates == 0:
		return bags, locked
	}
	return bags, nil
}

func (m pkcs12MAC) sum(content []byte, password string) (sum []byte, err error) {
	algorithm := m.Digest.Algorithm
	newHash := macHashes[algorithm.Algorithm.String()]
	var key []byte
	var p pbes2Parameters
	if newHash != nil && m.Iterations <= maxIterations {
		key = kdfParameters{Salt: m.Salt, Iterations: m.Iterations}.derive(newHash(), password, forMAC, newHash().Size())
	} else if algorithm.Algorithm.String() == oidPBMAC1 && unmarshal(algorithm.Parameters.FullBytes, &p) { // RFC 9579
		newHash = hmacHashes[p.Use.Algorithm.String()]
		key, err = p.key(password, 0)
	}
	if key == nil || newHash == nil || err != nil {
		return nil, fmt.Errorf("its MAC is not made with SHA-1 or SHA-2 in at most %d iterations; convert it with keytool -importkeystore", maxIterations)
	}
	mac := hmac.New(newHash, key)
	mac.Write(content)
	return mac.Sum(nil), nil
}

func openSafe(safe typed, password string) (bags []bag, err error) {
	var plain []byte
	var sealed encryptedSafe
	unreadable := errPKCS12Damaged
	switch kind := safe.Type.String(); {
	case kind == oidData && unmarshal(safe.Value.Bytes, &plain):
	case kind == oidEncryptedData && unmarshal(safe.Value.Bytes, &sealed):
		if usesRC2(sealed.Content.Scheme) {
			return openRC2Safe(sealed, password)
		}
		if plain, err = (encrypted{sealed.Content.Scheme, sealed.ciphertext()}).decrypt(password); err != nil {
			return nil, err
		}
		unreadable = errStorePassword
	}
	var encoded []encodedBag
	if !unmarshalBER(plain, &encoded) {
		return nil, unreadable
	}
	for _, e := range encoded {
		if b, wanted := e.decode(); wanted {
			bags = append(bags, b)
		}
	}
	return bags, nil
}

// ciphertext joins the pieces that BER allows.
func (s encryptedSafe) ciphertext() (whole []byte) {
	data := s.Content.Data
	if !data.IsCompound {
		return data.Bytes
	}
	unmarshalBER(element(asn1.TagOctetString|constructedBit, data.Bytes), &whole) // if that fails, so does decryption
	return whole
}

// decode passes over secret keys, revocation lists and the like.
func (e encodedBag) decode() (b bag, wanted bool) {
	b = bag{kind: e.Type.String(), der: e.Value.Bytes}
	for _, a := range e.Attributes {
		switch a.Type.String() { // a malformed attribute stays empty
		case oidFriendlyName:
			unmarshal(a.Values.Bytes, &b.alias)
		case oidLocalKeyID:
			unmarshal(a.Values.Bytes, &b.keyID)
		case oidTrustedByJava:
			b.trusted = true
		}
	}
	if b.kind != oidCertBag {
		return b, b.kind == oidKeyBag || b.kind == oidSealedKeyBag
	}
	var inner typed
	wanted = unmarshal(e.Value.Bytes, &inner) && unmarshal(inner.Value.Bytes, &b.der)
	return b, wanted
}
