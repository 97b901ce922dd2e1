package kerberos

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/nametype"

	"github.com/klamm/klamm/coordinator/trouble"
)

const dnsTimeout = 5 * time.Second

// resolver is a net.Resolver, except in tests.
type resolver interface {
	LookupHost(ctx context.Context, host string) ([]string, error)
	LookupAddr(ctx context.Context, address string) ([]string, error)
	LookupSRV(ctx context.Context, service, protocol, domain string) (string, []*net.SRV, error)
}

// Target is a server to log in to.
type Target struct {
	// Service and Host are the two parts of its principal, before DNS has had its say.
	Service, Host string
	// Address, if set, is the IP address whose name takes the place of Host, as in ZooKeeper's client.
	Address string
}

func (t Target) String() string { return t.Service + "/" + t.Host }

func (t Target) peer() string { return trouble.Service + t.String() }

// principalsOf returns the name that Java would ask for, and after it the name as given, if that differs.
// Java names an IP address by reverse look-up, whatever rdns says, and lets DNS only lengthen a host's name.
func (c *config) principalsOf(ctx context.Context, dns resolver, t Target, clientRealm string) (names []name) {
	ctx, cancel := context.WithTimeout(ctx, dnsTimeout)
	defer cancel()
	host := normalHost(t.Host)
	if address := cmp.Or(t.Address, host); isAddress(address) {
		host = cmp.Or(nameOfAddress(ctx, dns, address), host)
	}
	if c.canonicalize && !isAddress(host) {
		if addresses, _ := dns.LookupHost(ctx, host); len(addresses) > 0 { // otherwise the name stays as it is
			if longer := nameOfAddress(ctx, dns, addresses[0]); strings.HasPrefix(longer, host+".") {
				host = longer
			}
		}
	}
	for _, host := range slices.Compact([]string{host, normalHost(t.Host)}) {
		names = append(names, newName(nametype.KRB_NT_SRV_HST, cmp.Or(c.realmOf(host), c.defaultRealm, clientRealm), t.Service, host))
	}
	return names
}

func normalHost(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) }

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// nameOfAddress returns "" unless the name leads back to the address.
func nameOfAddress(ctx context.Context, dns resolver, address string) string {
	names, _ := dns.LookupAddr(ctx, address)
	if len(names) == 0 {
		return ""
	}
	addresses, _ := dns.LookupHost(ctx, names[0])
	if !slices.ContainsFunc(addresses, func(other string) bool { return net.ParseIP(other).Equal(net.ParseIP(address)) }) {
		return ""
	}
	return normalHost(names[0])
}

// route is one way to one KDC.
type route struct{ network, address string }

// routesTo lists a realm's KDCs in the order in which to try them. TCP comes first, since a ticket with a
// PAC does not fit a datagram.
func (c *config) routesTo(ctx context.Context, dns resolver, realm string) (routes []route, err error) {
	ctx, cancel := context.WithTimeout(ctx, dnsTimeout)
	defer cancel()
	listed := words(c.profile.all("realms", realm, "kdc")...)
	why := "krb5.conf names none, and dns_lookup_kdc is off"
	for _, network := range []string{"tcp", "udp"} {
		if network == "udp" && !c.udp {
			break
		}
		for _, entry := range listed {
			why = "krb5.conf names only proxies (MS-KKDCP), which neither Java nor klamm uses"
			if address := strings.TrimSuffix(strings.TrimPrefix(entry, network+"/"), "*"); !strings.Contains(address, "/") {
				routes = append(routes, route{network, withPort(address)})
			}
		}
		if len(listed) == 0 && c.lookUpKDCs {
			_, records, err := dns.LookupSRV(ctx, "kerberos", network, realm+".")
			why = fmt.Sprintf("krb5.conf names none, and neither does DNS (%v)", err)
			for _, record := range records {
				routes = append(routes, route{network, net.JoinHostPort(record.Target, strconv.Itoa(int(record.Port)))})
			}
		}
	}
	if len(routes) == 0 {
		return nil, fmt.Errorf("it cannot be found: %s", why)
	}
	return routes, nil
}

func withPort(address string) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), "88")
}
