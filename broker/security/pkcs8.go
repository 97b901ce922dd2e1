package security

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/des"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"hash"
	"slices"
	"unicode/utf16"
)

const (
	oidSHA1And3DES = "1.2.840.113549.1.12.1.3"
	oidPBES2       = "1.2.840.113549.1.5.13"
	oidPBKDF2      = "1.2.840.113549.1.5.12"

	// maxIterations is Java's limit. It keeps a store from holding up a listener for long.
	maxIterations = 5_000_000
)

var (
	errCipher = errors.New("it is encrypted with neither PBES2 (PBKDF2 and AES-CBC) nor PBE-SHA1-3DES; convert it with openssl or keytool -importkeystore")

	aesKeyBytes = map[string]int{"2.16.840.1.101.3.4.1.2": 16, "2.16.840.1.101.3.4.1.22": 24, "2.16.840.1.101.3.4.1.42": 32}
	hmacHashes  = map[string]func() hash.Hash{
		"": sha1.New, "1.2.840.113549.2.7": sha1.New, "1.2.840.113549.2.8": sha256.New224, "1.2.840.113549.2.9": sha256.New,
		"1.2.840.113549.2.10": sha512.New384, "1.2.840.113549.2.11": sha512.New,
	}
)

// kdfParameters holds the parameters with which either scheme makes a key of a password.
type kdfParameters struct {
	Salt       []byte
	Iterations int
	KeyBytes   int                      `asn1:"optional"`
	Hash       pkix.AlgorithmIdentifier `asn1:"optional"`
}

// encrypted is an encrypted PKCS #8 key, or the like.
type encrypted struct {
	Scheme pkix.AlgorithmIdentifier
	Data   []byte
}

// foreignKey stands for a private key that Go cannot use, such as one for DSA.
type foreignKey struct{}

// parsePKCS8 returns an error only for what is no private key at all.
func parsePKCS8(der []byte) (any, error) {
	var shape struct {
		Version   int
		Algorithm pkix.AlgorithmIdentifier
		Key       []byte
	}
	if !unmarshal(der, &shape) {
		return nil, errors.New("the private key is malformed")
	}
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return key, nil
	}
	return foreignKey{}, nil
}

// decryptKey opens an encrypted PKCS #8 key.
func decryptKey(der []byte, password string) (any, error) {
	var sealed encrypted
	if !unmarshal(der, &sealed) {
		return nil, errCipher
	}
	plain, err := sealed.decrypt(password)
	if err != nil {
		return nil, err
	}
	key, err := parsePKCS8(plain)
	if err != nil {
		return nil, errKeyPassword
	}
	return key, nil
}

// decrypt knows OpenSSL's default scheme, and the older one that Java reads best. It leaves the padding,
// which an ASN.1 parser passes over. A wrong password gives noise.
func (e encrypted) decrypt(password string) ([]byte, error) {
	open := map[string]func([]byte, string) (cipher.Block, []byte, error){oidPBES2: openPBES2, oidSHA1And3DES: open3DES}[e.Scheme.Algorithm.String()]
	if open == nil {
		return nil, errCipher
	}
	block, iv, err := open(e.Scheme.Parameters.FullBytes, password)
	if err != nil || len(iv) != block.BlockSize() || len(e.Data)%len(iv) != 0 {
		return nil, errCipher
	}
	plain := make([]byte, len(e.Data))
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(plain, e.Data)
	return plain, nil
}

func unmarshal(der []byte, into any) bool {
	_, err := asn1.Unmarshal(der, into)
	return err == nil
}

// pbes2Parameters name a way to derive a key, and the cipher or MAC that uses it (RFC 8018).
type pbes2Parameters struct{ Derivation, Use pkix.AlgorithmIdentifier }

// key derives a key of that size, or with 0 of the size that the parameters give.
func (p pbes2Parameters) key(password string, size int) ([]byte, error) {
	const maxKeyBytes = 64
	var s kdfParameters
	if p.Derivation.Algorithm.String() != oidPBKDF2 || !unmarshal(p.Derivation.Parameters.FullBytes, &s) {
		return nil, errCipher
	}
	newHash := hmacHashes[s.Hash.Algorithm.String()]
	if newHash == nil || s.Iterations > maxIterations || s.KeyBytes > maxKeyBytes {
		return nil, errCipher
	}
	return pbkdf2.Key(newHash, password, s.Salt, s.Iterations, cmp.Or(size, s.KeyBytes))
}

func openPBES2(parameters []byte, password string) (block cipher.Block, iv []byte, err error) {
	var p pbes2Parameters
	if !unmarshal(parameters, &p) || !unmarshal(p.Use.Parameters.FullBytes, &iv) || aesKeyBytes[p.Use.Algorithm.String()] == 0 {
		return nil, nil, errCipher
	}
	key, err := p.key(password, aesKeyBytes[p.Use.Algorithm.String()])
	if err == nil {
		block, err = aes.NewCipher(key)
	}
	return block, iv, err
}

func open3DES(parameters []byte, password string) (block cipher.Block, iv []byte, err error) {
	var s kdfParameters
	if !unmarshal(parameters, &s) || s.Iterations > maxIterations {
		return nil, nil, errCipher
	}
	block, err = des.NewTripleDESCipher(s.derive(sha1.New(), password, forKey, 24))
	return block, s.derive(sha1.New(), password, forIV, des.BlockSize), err
}

// The purposes for which RFC 7292 derives bytes.
const (
	forKey = 1 + iota
	forIV
	forMAC
)

// derive is the function of RFC 7292, appendix B.
func (s kdfParameters) derive(h hash.Hash, password string, purpose byte, size int) (out []byte) {
	v := h.BlockSize()
	fill := func(b []byte) []byte { return bytes.Repeat(b, v/max(len(b), 1)+2)[:(len(b)+v-1)/v*v] }
	input := slices.Concat(fill(s.Salt), fill(wide(password+"\x00")))
	for len(out) < size {
		sum := slices.Concat(fill([]byte{purpose}), input)
		for range max(s.Iterations, 1) {
			h.Reset()
			h.Write(sum)
			sum = h.Sum(sum[:0])
		}
		out = append(out, sum...)
		addend := fill(sum)
		for block := range slices.Chunk(input, v) {
			for i, carry := v-1, 1; i >= 0; i-- {
				carry += int(block[i]) + int(addend[i])
				block[i], carry = byte(carry), carry>>8
			}
		}
	}
	return out[:size]
}

// wide returns text in big-endian UTF-16.
func wide(text string) (out []byte) {
	for _, unit := range utf16.Encode([]rune(text)) {
		out = binary.BigEndian.AppendUint16(out, unit)
	}
	return out
}
