package security

import (
	"cmp"
	"crypto/sha1"
	"crypto/subtle"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/crypto/cryptobyte"
)

// A JKS file has a magic number, a version and a count; then that many entries; then a SHA-1 digest of
// the password, jksPhrase and all that came before.
const (
	jksPhrase                    = "Mighty Aphrodite"
	jksKeyEntry, jksTrustedEntry = 1, 2
)

var errJKSDamaged = errors.New("the JKS file is damaged")

// jksEntry has a sealed key and its chain, or only a trusted certificate.
type jksEntry struct {
	alias     string
	sealedKey []byte
	chain     []certificate
}

func (s Store) readJKS(data []byte, withKeys bool) (c contents, err error) {
	r := jksReader{rest: data[len(jksMagic):]}
	entries := r.entries()
	if r.certificates > maxCertificates || r.keys > maxSealed {
		return c, errTooMany
	}
	if r.damaged || len(r.rest) < sha1.Size {
		return c, errJKSDamaged
	}
	// The password only seals the whole, so Java reads a store without one.
	digest := sha1.Sum(slices.Concat(wide(s.Password), []byte(jksPhrase), data[:len(data)-len(r.rest)]))
	if s.Password != "" && subtle.ConstantTimeCompare(digest[:], r.rest[:sha1.Size]) != 1 {
		return c, errStorePassword
	}
	sortAsHashtable(entries)
	for _, e := range entries {
		c.trusted = append(c.trusted, e.chain[:min(1, len(e.chain))]...)
		if withKeys && e.sealedKey != nil {
			key, err := unsealJKSKey(e.sealedKey, cmp.Or(s.KeyPassword, s.Password))
			if err != nil {
				return c, fmt.Errorf("%.100q: %w", e.alias, err)
			}
			c.keys = append(c.keys, keyEntry{e.alias, key, e.chain})
		}
	}
	return c, nil
}

// sortAsHashtable puts entries in the order in which Java lists them: from the last bucket of a
// Hashtable to the first, and in each the latest entry first.
func sortAsHashtable(entries []jksEntry) {
	buckets := uint32(11)
	for len(entries) > int(buckets)*3/4 {
		buckets = 2*buckets + 1
	}
	bucket := func(e jksEntry) uint32 { return hashCode(e.alias) & math.MaxInt32 % buckets }
	slices.SortStableFunc(entries, func(a, b jksEntry) int { return cmp.Compare(bucket(a), bucket(b)) })
	slices.Reverse(entries)
}

// unsealJKSKey takes a salt, the key XORed with a chain of SHA-1 digests, and a digest to check it by.
func unsealJKSKey(der []byte, password string) (any, error) {
	var sealed encrypted
	if !unmarshal(der, &sealed) || len(sealed.Data) < 2*sha1.Size {
		return nil, errJKSDamaged
	}
	secret, end := wide(password), len(sealed.Data)-sha1.Size
	pad, plain := [sha1.Size]byte(sealed.Data), slices.Clone(sealed.Data[sha1.Size:end])
	for chunk := range slices.Chunk(plain, sha1.Size) {
		pad = sha1.Sum(slices.Concat(secret, pad[:]))
		subtle.XORBytes(chunk, chunk, pad[:])
	}
	if check := sha1.Sum(slices.Concat(secret, plain)); subtle.ConstantTimeCompare(check[:], sealed.Data[end:]) != 1 {
		return nil, errKeyPassword
	}
	return parsePKCS8(plain)
}

// jksReader stops at damage, or at too many entries. What it has returned is then of no use.
type jksReader struct {
	rest               cryptobyte.String
	damaged            bool
	keys, certificates int
}

func (r *jksReader) check(ok bool) { r.damaged = r.damaged || !ok }

func (r *jksReader) number() (n uint32) {
	r.check(r.rest.ReadUint32(&n))
	return n
}

func (r *jksReader) text() string {
	var text cryptobyte.String
	r.check(r.rest.ReadUint16LengthPrefixed(&text))
	return string(text)
}

func (r *jksReader) bytes() (b []byte) {
	r.check(r.rest.ReadBytes(&b, int(r.number())))
	return b
}

func (r *jksReader) entries() (entries []jksEntry) {
	const timestampBytes = 8
	version := r.number()
	r.check(version == 1 || version == 2)
	for left := r.number(); left > 0 && !r.damaged; left-- {
		kind, e, certificates := r.number(), jksEntry{alias: r.text()}, uint32(1)
		r.check(r.rest.Skip(timestampBytes) && (kind == jksKeyEntry || kind == jksTrustedEntry))
		if kind == jksKeyEntry {
			e.sealedKey, certificates = r.bytes(), r.number()
			r.keys++
			r.check(r.keys <= maxSealed)
		}
		for ; certificates > 0 && !r.damaged; certificates-- {
			if version > 1 {
				r.text() // its type, which is X.509
			}
			der := r.bytes()
			r.certificates++
			r.check(len(der) > 0 && r.certificates <= maxCertificates)
			e.chain = append(e.chain, parseCertificate(der))
		}
		entries = append(entries, e)
	}
	return entries
}
