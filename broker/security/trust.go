package security

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Trust is a trust store that has been read. The zero Trust stands for the system's authorities.
//
// Go checks chains more strictly than Java: it heeds the dates of a trusted certificate, and takes no
// SHA-1 signature and no negative serial number. Those stay refused. Trust says which certificate is at
// fault, and what to do.
type Trust struct {
	pool    *x509.CertPool
	entries []certificate
}

func newTrust(entries []certificate) (Trust, error) {
	if len(entries) == 0 {
		return Trust{}, errors.New("it holds no certificate")
	}
	if !slices.ContainsFunc(entries, func(c certificate) bool { return c.fault == nil }) {
		return Trust{}, entries[0].fault
	}
	t := Trust{x509.NewCertPool(), entries}
	for _, c := range entries {
		if c.fault == nil {
			t.pool.AddCert(c.Certificate)
		}
	}
	return t, nil
}

// Subjects returns the encoded subject of every entry, usable or not.
func (t Trust) Subjects() (subjects [][]byte) {
	for _, c := range t.entries {
		subjects = append(subjects, c.RawSubject)
	}
	return subjects
}

// Unusable names, with the cure, each entry that Java honours and klamm does not. It leaves out those
// that a usable authority with the same name and key replaces.
func (t Trust) Unusable() (faults []error) {
	for _, c := range t.entries {
		fault := c.faultAsEntry()
		if fault != nil && !slices.ContainsFunc(t.entries, c.isRenewedBy) {
			faults = append(faults, fault)
		}
	}
	return faults
}

func (c certificate) isRenewedBy(other certificate) bool {
	return other.IsCA && bytes.Equal(other.RawSubject, c.RawSubject) &&
		bytes.Equal(other.RawSubjectPublicKeyInfo, c.RawSubjectPublicKeyInfo) && other.faultAsEntry() == nil
}

func (c certificate) faultAsEntry() error {
	if c.fault != nil {
		return c.fault
	}
	return CheckDates(c.Certificate)
}

// CheckDates returns an error for a certificate that is not valid now.
func CheckDates(c *x509.Certificate) error {
	switch now := time.Now(); {
	case now.After(c.NotAfter):
		return fmt.Errorf("%s expired at %s: renew it", Describe(c), c.NotAfter.UTC().Format(time.RFC3339))
	case now.Before(c.NotBefore):
		return fmt.Errorf("%s is not valid before %s: check the clock, or issue it again", Describe(c), c.NotBefore.UTC().Format(time.RFC3339))
	}
	return nil
}

func (t Trust) verify(chain []*x509.Certificate, usage x509.ExtKeyUsage) error {
	options := x509.VerifyOptions{Roots: t.pool, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}}
	for _, issuer := range chain[1:] {
		options.Intermediates.AddCert(issuer)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return t.explainChain(chain, err)
	}
	return nil
}

// Explain adds the certificate at fault, and the cure, to the error of a server's handshake.
func (t Trust) Explain(err error) error {
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && len(refused.UnverifiedCertificates) > 0 {
		return t.explainChain(refused.UnverifiedCertificates, refused.Err)
	}
	return explainUnreadable(err)
}

// explainUnreadable goes by the text, which is all that crypto/tls keeps of a certificate that it cannot parse.
func explainUnreadable(err error) error {
	if text := err.Error(); strings.Contains(text, "failed to parse") && strings.Contains(text, "certificate") {
		return fmt.Errorf("%w; find that certificate in the other end's key store and %s", err, cureOfUnreadable(err))
	}
	return err
}

// explainChain only words a refusal. It has no say in it.
func (t Trust) explainChain(presented []*x509.Certificate, refusal error) error {
	candidates := slices.Clone(t.entries)
	for _, c := range presented {
		candidates = append(candidates, certificate{Certificate: c})
	}
	chain := chainFrom(certificate{Certificate: presented[0]}, candidates)
	trusted := slices.IndexFunc(chain, func(c certificate) bool {
		return slices.ContainsFunc(t.entries, func(entry certificate) bool { return entry.Equal(c.Certificate) })
	})
	if trusted >= 0 {
		chain = chain[:trusted+1]
	}
	for i, c := range chain {
		fault := c.faultAsEntry()
		switch {
		case fault != nil:
		case i < len(chain)-1 && slices.Contains(brokenSignatures, c.SignatureAlgorithm):
			fault = fmt.Errorf("%s is signed with %s, which can be forged: issue it again with SHA-256", Describe(c.Certificate), c.SignatureAlgorithm)
		case i > 0 && c.Version >= 3 && !c.IsCA:
			fault = fmt.Errorf("%s is not an authority's: issue it again with basicConstraints=CA:true", Describe(c.Certificate))
		default:
			continue
		}
		if i > 0 {
			return fmt.Errorf("%s depends on an authority that klamm refuses: %w", Describe(presented[0]), fault)
		}
		return fault
	}
	cure := "issue it again"
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](refusal); ok && invalid.Reason == x509.IncompatibleUsage {
		cure = "issue it again with serverAuth for a server, clientAuth for a client, or both for a broker"
	} else if trusted < 0 {
		cure = fmt.Sprintf("add %s to the trust store", NameOf(chain[len(chain)-1].RawIssuer))
	}
	return fmt.Errorf("%s is refused (%w): %s", Describe(presented[0]), refusal, cure)
}

var brokenSignatures = []x509.SignatureAlgorithm{x509.MD5WithRSA, x509.SHA1WithRSA, x509.DSAWithSHA1, x509.ECDSAWithSHA1}
