package security

import (
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/hex"
	"errors"
	"fmt"

	"software.sslmate.com/src/go-pkcs12"
)

// usesRC2 is true of the certificates in a store from Java 8 or OpenSSL 1.
func usesRC2(scheme pkix.AlgorithmIdentifier) bool {
	const oid128Bits, oid40Bits = "1.2.840.113549.1.12.1.5", "1.2.840.113549.1.12.1.6"
	return scheme.Algorithm.String() == oid128Bits || scheme.Algorithm.String() == oid40Bits
}

// openRC2Safe returns a safe's certificates. Only go-pkcs12 has that cipher, and it takes whole files, so
// it is handed one of the shape that it expects, with this safe in it.
func openRC2Safe(sealed encryptedSafe, password string) (bags []bag, err error) {
	var parameters kdfParameters
	if !unmarshal(sealed.Content.Scheme.Parameters.FullBytes, &parameters) || parameters.Iterations > maxIterations {
		return nil, errCipher
	}
	file, err := fileAround(sealed, password)
	if err != nil {
		return nil, err
	}
	//nolint:staticcheck // It is deprecated for the way it labels keys, and nothing else returns attributes.
	if blocks, err := pkcs12.ToPEM(file.withoutKey, password); err == nil {
		for _, block := range blocks {
			if block.Type == "CERTIFICATE" {
				b := bag{kind: oidCertBag, der: block.Bytes}
				if id, ok := block.Headers["localKeyId"]; ok {
					b.keyID, _ = hex.DecodeString(id)
				}
				bags = append(bags, b)
			}
		}
		return bags, nil
	}
	// That fails on Java's mark of trust. This does not, but it cannot tell which certificates bear it.
	_, first, rest, err := pkcs12.DecodeChain(file.withKey, password)
	if errors.Is(err, pkcs12.ErrDecryption) {
		return nil, errStorePassword
	} else if err != nil {
		return nil, fmt.Errorf("klamm cannot pass over a bad entry in a store that is encrypted with RC2 (%w); convert it with keytool -importkeystore -deststoretype JKS", err)
	}
	for _, c := range append([]*x509.Certificate{first}, rest...) {
		bags = append(bags, bag{kind: oidCertBag, der: c.Raw, trusted: true})
	}
	return bags, nil
}

// rc2Files have two safes each: the encrypted one, and one that is empty or holds a key that nobody uses.
type rc2Files struct{ withoutKey, withKey []byte }

func fileAround(sealed encryptedSafe, password string) (files rc2Files, err error) {
	encode := func(value any) []byte {
		der, failure := asn1.Marshal(value)
		err = errors.Join(err, failure)
		return der
	}
	wrap := func(der []byte, kind ...int) typed {
		return typed{append(asn1.ObjectIdentifier{1, 2, 840, 113549, 1}, kind...), asn1.RawValue{Class: asn1.ClassContextSpecific, IsCompound: true, Bytes: der}}
	}
	asData := func(der []byte) typed { return wrap(encode(der), 7, 1) }
	sealed.Content.Data = asn1.RawValue{Class: asn1.ClassContextSpecific, Bytes: sealed.ciphertext()}
	with := func(bags ...typed) []byte {
		content := encode([]typed{wrap(encode(sealed), 7, 6), asData(encode(bags))})
		mac := pkcs12MAC{Salt: []byte{0}, Iterations: 1}
		mac.Digest.Algorithm.Algorithm = asn1.ObjectIdentifier{1, 3, 14, 3, 2, 26} // SHA-1
		mac.Digest.Sum, _ = mac.sum(content, password)                             // it fails only for other algorithms
		return encode(pkcs12File{Version: 3, Safes: asData(content), MAC: mac})
	}
	key, err := x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	files = rc2Files{withoutKey: with(), withKey: with(wrap(key, 12, 10, 1, 1))}
	return files, err
}
