package security

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"testing"
	"time"
)

func TestExpiriesHoldTheOwnChainAndTheAuthoritiesThatEndFirst(t *testing.T) {
	lasts := func(hours int) func(*x509.Certificate) {
		return func(c *x509.Certificate) { c.NotAfter = time.Now().Add(time.Duration(hours) * time.Hour) }
	}
	root := issue(t, "root", nil, authority, lasts(1000))
	trusted := []*issued{issue(t, "gone", nil, authority, expired), root}
	for i := 3 * maxTrustedExpiries; i > 0; i-- {
		trusted = append(trusted, issue(t, fmt.Sprint(i), nil, authority, lasts(i)))
	}
	settings := TLS{Keys: issue(t, "broker", root).store()}
	for _, c := range trusted {
		settings.Trust.PEM += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw}))
	}
	for peers, want := range map[bool]string{
		false: "[CN=broker CN=root]",
		true:  "[CN=broker CN=root CN=1 CN=2 CN=3 CN=4 CN=5 CN=6 CN=7 CN=8 CN=9 CN=10]",
	} {
		var subjects []string
		for _, e := range load(t, settings).Expiries("a listener", peers) {
			subjects = append(subjects, e.Subject)
		}
		if got := fmt.Sprint(subjects); got != want {
			t.Errorf("with peers %v: got %s, want %s", peers, got, want)
		}
	}
}
