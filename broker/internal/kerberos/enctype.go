package kerberos

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/types"
)

type key = types.EncryptionKey

// enctype is an encryption type that klamm has.
type enctype struct {
	id       int32
	keyBytes int
	// names are those that krb5.conf may use for it or its family, the usual one first.
	names []string
}

// enctypes are in the order in which Java and MIT Kerberos prefer them.
var enctypes = []enctype{
	{etypeID.AES256_CTS_HMAC_SHA1_96, 32, []string{"aes256-cts-hmac-sha1-96", "aes256-cts", "aes256-sha1", "aes-sha1", "aes"}},
	{etypeID.AES128_CTS_HMAC_SHA1_96, 16, []string{"aes128-cts-hmac-sha1-96", "aes128-cts", "aes128-sha1", "aes-sha1", "aes"}},
	{etypeID.AES256_CTS_HMAC_SHA384_192, 32, []string{"aes256-cts-hmac-sha384-192", "aes256-sha2", "aes-sha2", "aes"}},
	{etypeID.AES128_CTS_HMAC_SHA256_128, 16, []string{"aes128-cts-hmac-sha256-128", "aes128-sha2", "aes-sha2", "aes"}},
	{etypeID.RC4_HMAC, 16, []string{"rc4-hmac", "arcfour-hmac", "arcfour-hmac-md5", "rc4"}},
}

var absentEnctypes = map[int32]string{
	etypeID.DES_CBC_CRC: "des-cbc-crc", etypeID.DES_CBC_MD4: "des-cbc-md4", etypeID.DES_CBC_MD5: "des-cbc-md5",
	etypeID.DES3_CBC_SHA1_KD: "des3-cbc-sha1", etypeID.RC4_HMAC_EXP: "rc4-hmac-exp",
	etypeID.CAMELLIA128_CTS_CMAC: "camellia128-cts-cmac", etypeID.CAMELLIA256_CTS_CMAC: "camellia256-cts-cmac",
}

func enctypeOf(id int32) (enctype, bool) {
	if i := slices.IndexFunc(enctypes, func(e enctype) bool { return e.id == id }); i >= 0 {
		return enctypes[i], true
	}
	return enctype{}, false
}

func enctypeName(id int32) string {
	if e, known := enctypeOf(id); known {
		return e.names[0]
	} else if name, known := absentEnctypes[id]; known {
		return name
	}
	return fmt.Sprint("encryption type ", id)
}

// chooseEnctypes reads the three lists. RC4 is broken (RFC 8429), so it is among the defaults only if
// krb5.conf allows it or names it somewhere.
func (c *config) chooseEnctypes() error {
	lists := []struct {
		tag string
		ids *[]int32
	}{{"permitted_enctypes", &c.permitted}, {"default_tkt_enctypes", &c.forLogin}, {"default_tgs_enctypes", &c.forServices}}
	rc4 := c.profile.flag("allow_weak_crypto", false)
	for _, list := range lists {
		rc4 = rc4 || slices.Contains(parseEnctypes(c.profile.first("libdefaults", list.tag), nil), etypeID.RC4_HMAC)
	}
	defaults := parseEnctypes("aes", nil)
	if c.profile.flag("allow_rc4", rc4) {
		defaults = append(defaults, etypeID.RC4_HMAC)
	}
	for i, list := range lists {
		if text := c.profile.first("libdefaults", list.tag); text != "" {
			*list.ids = parseEnctypes(text, defaults)
		} else if *list.ids = defaults; i > 0 {
			*list.ids = slices.Clone(c.permitted)
		}
		if !c.profile.flag("allow_rc4", true) {
			*list.ids = slices.DeleteFunc(*list.ids, func(id int32) bool { return id == etypeID.RC4_HMAC })
		}
		if len(*list.ids) == 0 {
			return fmt.Errorf("%s leaves no encryption type that klamm has: it has AES, and RC4 where that is allowed", list.tag)
		}
	}
	return nil
}

// parseEnctypes passes over the types that klamm lacks. A leading minus takes one out again.
func parseEnctypes(text string, defaults []int32) (ids []int32) {
	for _, word := range words(strings.ToLower(text)) {
		name := strings.TrimLeft(word, "+-")
		for _, e := range enctypes {
			switch named := slices.Contains(e.names, name) || name == "default" && slices.Contains(defaults, e.id); {
			case named && word[0] == '-':
				ids = slices.DeleteFunc(ids, func(id int32) bool { return id == e.id })
			case named && !slices.Contains(ids, e.id):
				ids = append(ids, e.id)
			}
		}
	}
	return ids
}

// checkEnctype says why something that is encrypted in this way is refused.
func (c *config) checkEnctype(id int32, what string) error {
	switch _, known := enctypeOf(id); {
	case slices.Contains(c.permitted, id):
		return nil
	case !known:
		return fmt.Errorf("%s uses %s, which klamm does not have: give the principals AES keys", what, enctypeName(id))
	case id == etypeID.RC4_HMAC:
		return fmt.Errorf("%s uses rc4-hmac: give the principals AES keys, or allow it in krb5.conf by allow_weak_crypto or permitted_enctypes", what)
	}
	return fmt.Errorf("%s uses %s, which permitted_enctypes in krb5.conf leaves out", what, enctypeName(id))
}

func isUsable(k key) bool {
	e, known := enctypeOf(k.KeyType)
	return known && len(k.KeyValue) == e.keyBytes
}

// checkKey is checkEnctype for a key that a peer has chosen.
func (c *config) checkKey(k key, what string) error {
	if err := c.checkEnctype(k.KeyType, what); err != nil || isUsable(k) {
		return err
	}
	return errMalformed
}

// newKeyLike returns a random key of the same type. The library's own would be too short for one type.
func newKeyLike(k key) key {
	return key{KeyType: k.KeyType, KeyValue: randomBytes(len(k.KeyValue))}
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return b
}

func encrypt(plain []byte, k key, usage uint32) (types.EncryptedData, error) {
	return crypto.GetEncryptedData(plain, k, usage, 0)
}

// decrypt returns nil unless the data was encrypted with that key and has not been changed.
func decrypt(data types.EncryptedData, k key, usage uint32) (plain []byte) {
	if data.EType != k.KeyType || !isUsable(k) {
		return nil
	}
	_ = decode(func(cipher []byte) (err error) { // plain stays nil
		plain, err = crypto.DecryptMessage(cipher, k, usage)
		return err
	}, data.Cipher)
	return plain
}
