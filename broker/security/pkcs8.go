package security

import (
	"bytes"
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
)

var (
	errKeyCipher   = errors.New("the key is encrypted with neither PBES2 (PBKDF2 and AES-CBC) nor PBE-SHA1-3DES")
	errKeyPassword = errors.New("the key password is wrong or missing")

	aesKeyBytes = map[string]int{"2.16.840.1.101.3.4.1.2": 16, "2.16.840.1.101.3.4.1.22": 24, "2.16.840.1.101.3.4.1.42": 32}
	keyHashes   = map[string]func() hash.Hash{
		"": sha1.New, "1.2.840.113549.2.7": sha1.New, "1.2.840.113549.2.9": sha256.New, "1.2.840.113549.2.11": sha512.New,
	}
)

// kdfParameters holds the parameters with which either scheme makes a key of a password.
type kdfParameters struct {
	Salt       []byte
	Iterations int
	KeyBytes   int                      `asn1:"optional"`
	Hash       pkix.AlgorithmIdentifier `asn1:"optional"`
}

// decryptKey opens an encrypted PKCS #8 key, in OpenSSL's default scheme or the older one that Java reads best.
func decryptKey(der []byte, password string) (any, error) {
	var sealed struct {
		Scheme pkix.AlgorithmIdentifier
		Data   []byte
	}
	if !unmarshal(der, &sealed) {
		return nil, errKeyCipher
	}
	open := map[string]func([]byte, string) (cipher.Block, []byte, error){oidPBES2: openPBES2, oidSHA1And3DES: open3DES}[sealed.Scheme.Algorithm.String()]
	if open == nil {
		return nil, errKeyCipher
	}
	block, iv, err := open(sealed.Scheme.Parameters.FullBytes, password)
	if err != nil || len(iv) != block.BlockSize() || len(sealed.Data)%len(iv) != 0 {
		return nil, errKeyCipher
	}
	plain := make([]byte, len(sealed.Data))
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(plain, sealed.Data)
	key, err := x509.ParsePKCS8PrivateKey(plain) // it passes over the padding
	if err != nil {
		return nil, errKeyPassword
	}
	return key, nil
}

func unmarshal(der []byte, into any) bool {
	_, err := asn1.Unmarshal(der, into)
	return err == nil
}

func openPBES2(parameters []byte, password string) (block cipher.Block, iv []byte, err error) {
	var scheme struct{ Derivation, Cipher pkix.AlgorithmIdentifier }
	var s kdfParameters
	if !unmarshal(parameters, &scheme) || scheme.Derivation.Algorithm.String() != oidPBKDF2 ||
		!unmarshal(scheme.Derivation.Parameters.FullBytes, &s) || !unmarshal(scheme.Cipher.Parameters.FullBytes, &iv) {
		return nil, nil, errKeyCipher
	}
	newHash, size := keyHashes[s.Hash.Algorithm.String()], aesKeyBytes[scheme.Cipher.Algorithm.String()]
	if newHash == nil || size == 0 {
		return nil, nil, errKeyCipher
	}
	key, err := pbkdf2.Key(newHash, password, s.Salt, s.Iterations, size)
	if err == nil {
		block, err = aes.NewCipher(key)
	}
	return block, iv, err
}

func open3DES(parameters []byte, password string) (block cipher.Block, iv []byte, err error) {
	var s kdfParameters
	if !unmarshal(parameters, &s) || len(s.Salt) == 0 {
		return nil, nil, errKeyCipher
	}
	const forKey, forIV = 1, 2
	block, err = des.NewTripleDESCipher(s.derive(password, forKey, 24))
	return block, s.derive(password, forIV, des.BlockSize), err
}

// derive is the function of RFC 7292, appendix B, with SHA-1.
func (s kdfParameters) derive(password string, purpose byte, size int) (out []byte) {
	const v = sha1.BlockSize
	fill := func(b []byte) []byte { return bytes.Repeat(b, v)[:(len(b)+v-1)/v*v] }
	var wide []byte
	for _, unit := range utf16.Encode([]rune(password + "\x00")) {
		wide = binary.BigEndian.AppendUint16(wide, unit)
	}
	input := slices.Concat(fill(s.Salt), fill(wide))
	for len(out) < size {
		sum := sha1.Sum(slices.Concat(fill([]byte{purpose}), input))
		for range s.Iterations - 1 {
			sum = sha1.Sum(sum[:])
		}
		out = append(out, sum[:]...)
		addend := fill(sum[:])
		for block := range slices.Chunk(input, v) {
			for i, carry := v-1, 1; i >= 0; i-- {
				carry += int(block[i]) + int(addend[i])
				block[i], carry = byte(carry), carry>>8
			}
		}
	}
	return out[:size]
}
