package settings

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// How Kafka encrypts a dynamic password by default.
const (
	passwordCipher     = "AES/CBC/PKCS5Padding"
	passwordKeyFactory = "PBKDF2WithHmacSHA512"
	passwordIterations = 4096
	passwordKeyBits    = 128
	// maxPasswordIterations keeps a znode from holding up every change of settings.
	maxPasswordIterations = 1 << 20
)

var keyFactories = map[string]func() hash.Hash{"PBKDF2WithHmacSHA1": sha1.New, "PBKDF2WithHmacSHA256": sha256.New, passwordKeyFactory: sha512.New}

// Seal returns what to store in ZooKeeper for a dynamic setting: the value itself,
// unless it is a password.
func (s *Settings) Seal(name, value string) (string, error) {
	if d := lookup(name); d == nil || d.kind != password {
		return value, nil
	}
	secret := s.String(passwordEncoderSecretKey)
	if secret == "" {
		return "", fmt.Errorf("%s can be set dynamically only on a broker with password.encoder.secret, or ZooKeeper would hold it unencrypted", name)
	}
	salt, iv := make([]byte, 256), make([]byte, aes.BlockSize)
	_, _ = rand.Read(salt) // it never fails
	_, _ = rand.Read(iv)
	block, err := passwordKey(sha512.New, secret, salt, passwordIterations, passwordKeyBits)
	if err != nil {
		return "", err
	}
	padding := aes.BlockSize - len(value)%aes.BlockSize
	data := append([]byte(value), bytes.Repeat([]byte{byte(padding)}, padding)...)
	cipher.NewCBCEncrypter(block, iv).CryptBlocks(data, data)
	encode := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("encryptedPassword:%s,keyLength:%d,cipherAlgorithm:%s,initializationVector:%s,keyFactoryAlgorithm:%s,salt:%s,iterations:%d,passwordLength:%d",
		encode(data), passwordKeyBits, passwordCipher, encode(iv), passwordKeyFactory, encode(salt), passwordIterations, javaLength(value)), nil
}

func javaLength(text string) int { return len(utf16.Encode([]rune(text))) }

func passwordKey(newHash func() hash.Hash, secret string, salt []byte, iterations, bits int) (cipher.Block, error) {
	key, err := pbkdf2.Key(newHash, secret, salt, iterations, bits/8)
	if err != nil {
		return nil, err
	}
	return aes.NewCipher(key)
}

// unseal decrypts a password that a broker of either kind has stored.
func (s *Settings) unseal(name, stored string) (string, error) {
	fields := map[string]string{}
	for field := range strings.SplitSeq(stored, ",") {
		key, value, _ := strings.Cut(strings.TrimSpace(field), ":")
		fields[key] = value
	}
	var malformed error
	decode := func(key string) []byte {
		data, err := base64.StdEncoding.DecodeString(fields[key])
		malformed = errors.Join(malformed, err)
		return data
	}
	number := func(key string, most int) int {
		n, err := strconv.Atoi(fields[key])
		if err != nil || n < 0 || n > most {
			malformed = errors.Join(malformed, strconv.ErrRange)
		}
		return n
	}
	data, salt, iv := decode("encryptedPassword"), decode("salt"), decode("initializationVector")
	iterations, bits, length := number("iterations", maxPasswordIterations), number("keyLength", 256), number("passwordLength", len(data))
	newHash := keyFactories[fields["keyFactoryAlgorithm"]]
	if malformed != nil || newHash == nil || fields["cipherAlgorithm"] != passwordCipher || len(iv) != aes.BlockSize || len(data) == 0 || len(data)%aes.BlockSize != 0 {
		return "", fmt.Errorf("%s is not a password encrypted with %s", name, passwordCipher)
	}
	for _, secret := range []string{s.String(passwordEncoderSecretKey), s.String(passwordEncoderOldSecretKey)} {
		if secret == "" {
			continue
		}
		block, err := passwordKey(newHash, secret, salt, iterations, bits)
		if err != nil {
			break
		}
		plain := make([]byte, len(data))
		cipher.NewCBCDecrypter(block, iv).CryptBlocks(plain, data)
		padding := plain[len(plain)-1]
		plain, padded := bytes.CutSuffix(plain, bytes.Repeat([]byte{padding}, int(padding)))
		if padded && padding > 0 && utf8.Valid(plain) && javaLength(string(plain)) == length {
			return string(plain), nil
		}
	}
	return "", fmt.Errorf("%s cannot be decrypted with password.encoder.secret", name)
}
