package security

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"math/big"
	"slices"
	"strings"
)

// certificate is one of a store's certificates. Java reads some that Go does not, such as those with a
// negative serial number. Such a one has a fault, and only enough fields to be named and placed in a chain.
type certificate struct {
	*x509.Certificate
	fault error
}

func parseCertificate(der []byte) certificate {
	parsed, fault := x509.ParseCertificate(der)
	if fault == nil {
		return certificate{Certificate: parsed}
	}
	var outline struct {
		Signed struct {
			Version                              int `asn1:"optional,explicit,tag:0"`
			Serial                               *big.Int
			Algorithm, Issuer, Validity, Subject asn1.RawValue
		}
	}
	unmarshal(der, &outline) // what it cannot read stays empty
	signed := outline.Signed
	c := &x509.Certificate{Raw: der, SerialNumber: signed.Serial, RawIssuer: signed.Issuer.FullBytes, RawSubject: signed.Subject.FullBytes}
	return certificate{c, fmt.Errorf("%s cannot be used (%w): %s", Describe(c), fault, cureOfUnreadable(fault))}
}

func cureOfUnreadable(fault error) string {
	if strings.Contains(fault.Error(), "negative serial") {
		return "issue it again with a positive serial number"
	}
	return "issue it again as RFC 5280 prescribes"
}

// Describe names a certificate as keytool -list -v would show it.
func Describe(c *x509.Certificate) string {
	return fmt.Sprintf("the certificate of %s with serial number %.64s", NameOf(c.RawSubject), c.SerialNumber.Text(16))
}

// NameOf quotes an encoded subject or issuer, and cuts it short if it is long.
func NameOf(der []byte) string {
	var name pkix.RDNSequence
	unmarshal(der, &name) // what it cannot read stays empty
	return fmt.Sprintf("%.200q", name.String())
}

func (c certificate) selfIssued() bool { return bytes.Equal(c.RawSubject, c.RawIssuer) }

// issued goes by names and key identifiers, not by the signature.
func (c certificate) issued(child certificate) bool {
	return bytes.Equal(c.RawSubject, child.RawIssuer) &&
		(len(c.SubjectKeyId) == 0 || len(child.AuthorityKeyId) == 0 || bytes.Equal(c.SubjectKeyId, child.AuthorityKeyId))
}

func (c certificate) isFor(key any) bool {
	signer, signs := key.(crypto.Signer)
	public, compares := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	return signs && compares && public.Equal(signer.Public())
}

// chainFor picks a key's certificate and its issuers out of whatever else a store holds.
func chainFor(key any, all []certificate) []certificate {
	at := slices.IndexFunc(all, func(c certificate) bool { return c.isFor(key) })
	if at < 0 { // it may be one whose key could not be read
		at = slices.IndexFunc(all, func(c certificate) bool { return c.fault != nil })
	}
	if at < 0 {
		return nil
	}
	return chainFrom(all[at], all)
}

// chainFrom follows a certificate's issuers as far as they are among the candidates.
func chainFrom(leaf certificate, candidates []certificate) []certificate {
	const longest = 20
	chain := []certificate{leaf}
	for last := leaf; !last.selfIssued() && len(chain) < longest; chain = append(chain, last) {
		at := slices.IndexFunc(candidates, func(c certificate) bool {
			return c.issued(last) && !slices.ContainsFunc(chain, func(used certificate) bool { return used.Equal(c.Certificate) })
		})
		if at < 0 {
			break
		}
		last = candidates[at]
	}
	return chain
}
