package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/broker/show"
)

const day = 24 * time.Hour

// checkCertificates gives one finding for a certificate, however many brokers have it.
func (e *evidence) checkCertificates(context.Context) (found []Finding, _ error) {
	var due []security.Expiry
	holders := map[security.Expiry][]int32{}
	for _, broker := range e.answered() {
		for _, c := range e.disks[broker].Certificates {
			if time.Until(c.NotAfter).Hours() >= 24*float64(e.CertificateDays) {
				continue
			}
			c.NotAfter = c.NotAfter.UTC()
			if holders[c] == nil {
				due = append(due, c)
			}
			holders[c] = append(holders[c], broker)
		}
	}
	slices.SortStableFunc(due, func(a, b security.Expiry) int { return a.NotAfter.Compare(b.NotAfter) })
	for _, c := range due {
		f := Finding{
			Kind: "certificate-expiring", subject: fmt.Sprint(c), since: longAgo,
			Cause: fmt.Sprintf("It is valid until %s, and has the serial number %s. After that, new connections that depend on it fail.", c.NotAfter.Format(time.RFC3339), c.Serial),
			Cure:  "Replace it in the key store or trust store, or remove an authority that nobody needs. The next connection uses the new file, without a restart.",
		}
		left := time.Until(c.NotAfter)
		when := "expires in " + show.Count(int(left.Round(day)/day), "day")
		if left <= 0 {
			f.Kind, when = "certificate-expired", "has expired"
		} else if left < day {
			when = "expires in " + show.Age(left)
		}
		f.Problem = fmt.Sprintf("the certificate of %s %s, for %s of %s", c.Subject, when, c.Use, brokerNames(holders[c]))
		found = append(found, f)
	}
	return found, nil
}
