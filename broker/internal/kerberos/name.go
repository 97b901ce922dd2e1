package kerberos

import (
	"fmt"
	"slices"

	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/types"
)

// name is a principal with its realm.
type name struct {
	types.PrincipalName
	realm string
}

func newName(kind int32, realm string, components ...string) name {
	return name{types.PrincipalName{NameType: kind, NameString: components}, realm}
}

// parseName reads "kafka/host@REALM", where the realm may be left to the default.
func parseName(text, defaultRealm string) (name, error) {
	principal, realm := types.ParseSPNString(text)
	switch {
	case slices.Contains(principal.NameString, ""):
		return name{}, fmt.Errorf("the principal %.200q has an empty part", text)
	case realm == "" && defaultRealm == "":
		return name{}, fmt.Errorf("the principal %.200q has no realm, and krb5.conf has no default_realm", text)
	case realm == "":
		realm = defaultRealm
	}
	return name{principal, realm}, nil
}

// ticketGranter names the service whose tickets, issued by one realm, are good at the KDC of another or the same.
func ticketGranter(of, issuer string) name {
	return newName(nametype.KRB_NT_SRV_INST, issuer, "krbtgt", of)
}

// grantsFor returns the realm at which a ticket for this service gets more tickets, or "" for an ordinary service.
func (n name) grantsFor() string {
	if len(n.NameString) == 2 && n.NameString[0] == "krbtgt" {
		return n.NameString[1]
	}
	return ""
}

func (n name) equal(other name) bool { return n.realm == other.realm && n.Equal(other.PrincipalName) }

func (n name) text() string { return n.PrincipalNameString() + "@" + n.realm }

// String is for messages. It quotes and shortens the name, which may come from anyone.
func (n name) String() string { return fmt.Sprintf("%.200q", n.text()) }
