package doctor

import (
	"testing"

	"github.com/klamm/klamm/coordinator/trouble"
)

func TestABrokerLogsInToPeersAndUsesFiles(t *testing.T) {
	for peer, want := range map[string]string{
		"the KDC of A": "broker 1 cannot log in to the KDC of A", "the keytab /k": "broker 1 cannot use the keytab /k", "the ticket cache": "broker 1 cannot use the ticket cache",
		"the Kerberos service a/b": "broker 1 gets no ticket for the Kerberos service a/b",
	} {
		if got := loginFinding(1, trouble.Entry{Kind: trouble.Refused, Peer: peer}).Problem; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
