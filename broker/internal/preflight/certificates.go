package preflight

import (
	"crypto/tls"

	"github.com/klamm/klamm/broker/security"
)

// CheckOwnCertificates checks the broker's chains against its own trust store on the listeners between
// brokers, as Kafka does at start. A broker that fails this could not even reach itself as controller.
func (r *Report) CheckOwnCertificates(s *Successor) {
	for _, l := range s.betweenBrokers() {
		if own := s.Secured[l.Name]; l.Encrypts() {
			if err := own.Stores().CheckOwnChains(own.Security().TLS.ClientAuth != tls.NoClientCert); err != nil {
				r.Block(TLS, "brokers could not connect to each other on listener %s: %v", l.Name, err)
			}
		}
	}
}

// checkCertificates names the certificates that Java takes and klamm does not.
func (r *Report) checkCertificates(s *Successor) {
	for _, l := range s.betweenBrokers() {
		if l.Encrypts() {
			if err := s.Secured[l.Name].Stores().CheckOwnHost(l.Host); err != nil {
				r.Block(TLS, "brokers could not connect to this one on listener %s: %v", l.Name, err)
			}
		}
	}
	for _, l := range s.Settings.Listeners() {
		if !l.Encrypts() {
			continue
		}
		own := s.Secured[l.Name]
		for _, leaf := range own.Stores().Served() {
			if err := security.CheckDates(leaf); err != nil {
				r.Note(TLS, "listener %s: %v", l.Name, err)
			}
		}
		if own.Security().TLS.ClientAuth == tls.NoClientCert {
			continue
		}
		for _, fault := range own.Stores().Trust.Unusable() {
			r.Block(TLS, "listener %s would refuse the clients that depend on an entry of its trust store, which Kafka lets in: %v, or remove it if no client needs it", l.Name, fault)
		}
		r.Note(TLS, "listener %s asks for certificates, and preflight cannot see those of its clients: "+
			"klamm refuses one that is signed with SHA-1 or has a negative serial number in its chain", l.Name)
	}
}
