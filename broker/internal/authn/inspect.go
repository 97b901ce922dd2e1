package authn

import (
	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/security"
)

// Stores returns the listener's keys and trusted certificates, or nil if it has no TLS.
func (l *Listener) Stores() *security.Stores { return l.current().stores }

// PlainUsers returns the password of each user of PLAIN.
func (l *Listener) PlainUsers() (map[string]string, error) {
	modules, err := l.modules(l.Settings(), "PLAIN")
	return mechanism.PlainPasswords(modules), err
}
