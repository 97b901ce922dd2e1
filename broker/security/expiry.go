package security

import (
	"crypto/x509"
	"slices"
	"time"
)

// maxTrustedExpiries bounds the entries of a trust store that are watched. Those that expire first count.
const maxTrustedExpiries = 10

// Expiry says when a certificate on which a broker depends runs out.
type Expiry struct {
	// Use is where the broker needs it, such as "listener SSL".
	Use      string    `json:"use"`
	Subject  string    `json:"subject"`
	Serial   string    `json:"serial"`
	NotAfter time.Time `json:"not_after"`
}

// Expiries lists the certificates of the stores' own chains, with the authorities that the trust store adds to
// them. With peers it also lists the trusted certificates that are still valid. One that has been renewed is left out.
func (s *Stores) Expiries(use string, peers bool) (expiries []Expiry) {
	add := func(c certificate) {
		e := Expiry{use, NameOf(c.RawSubject), c.SerialNumber.Text(16), c.NotAfter}
		e.Subject, e.Serial = e.Subject[1:len(e.Subject)-1], e.Serial[:min(len(e.Serial), 64)]
		if !slices.ContainsFunc(expiries, func(other Expiry) bool { return other.Subject == e.Subject && other.Serial == e.Serial }) {
			expiries = append(expiries, e)
		}
	}
	latestFirst := func(a, b certificate) int { return b.NotAfter.Compare(a.NotAfter) }
	trusted := slices.DeleteFunc(slices.Clone(s.Trust.entries), func(c certificate) bool { return c.fault != nil })
	for _, identity := range served(s.shared.Certificates) {
		candidates := slices.Clone(trusted)
		for _, der := range identity.Certificate[1:] {
			if issuer, err := x509.ParseCertificate(der); err == nil {
				candidates = append(candidates, certificate{Certificate: issuer})
			}
		}
		slices.SortStableFunc(candidates, latestFirst)
		for _, c := range chainFrom(certificate{Certificate: identity.Leaf}, candidates) {
			add(c)
		}
	}
	if !peers {
		return expiries
	}
	slices.SortStableFunc(trusted, latestFirst)
	own := len(expiries)
	for i, c := range slices.Backward(trusted) {
		if len(expiries) < own+maxTrustedExpiries && time.Now().Before(c.NotAfter) && !slices.ContainsFunc(trusted[:i], c.isRenewedBy) {
			add(c)
		}
	}
	return expiries
}
