package kerberos

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const defaultConfigFile = "/etc/krb5.conf"

// config is what klamm takes from krb5.conf.
type config struct {
	profile      profile
	defaultRealm string
	// skew is how far two clocks may differ.
	skew, ticketLifetime time.Duration
	// permitted are the encryption types that may be used at all. The other two are asked of the KDC.
	permitted, forLogin, forServices []int32
	lookUpKDCs, canonicalize, udp    bool
}

// readConfig reads the files that the options name. As in KRB5_CONFIG, one of several is enough.
func readConfig(o Options) (*config, error) {
	r := newProfileReader()
	var missing error
	for _, path := range filepath.SplitList(cmp.Or(o.ConfigFiles, defaultConfigFile)) {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			missing = err
		} else if err := r.include(path); err != nil {
			return nil, fmt.Errorf("krb5.conf: %w", err)
		}
	}
	if len(r.read) == 0 && o.ConfigFiles != "" {
		return nil, fmt.Errorf("krb5.conf: %w", missing)
	}
	if (o.Realm == "") != (o.KDCs == "") {
		return nil, errors.New("klamm.kerberos.realm and klamm.kerberos.kdc, or -Djava.security.krb5.realm and .kdc, must be set together")
	}
	if o.Realm != "" {
		r.profile["libdefaults\ndefault_realm"] = []string{o.Realm}
		r.profile["realms\n"+o.Realm+"\nkdc"] = []string{nextKDC.ReplaceAllString(o.KDCs, " $1")}
	}
	c, err := newConfig(r.profile)
	if err != nil {
		return nil, fmt.Errorf("krb5.conf (%s): %w", strings.Join(r.read, ", "), err)
	}
	return c, nil
}

// nextKDC matches a colon that separates two hosts, as in Java's flag, and not a host from its port.
var nextKDC = regexp.MustCompile(`:(\d*[a-zA-Z.])`)

func newConfig(p profile) (c *config, err error) {
	c = &config{profile: p, defaultRealm: p.first("libdefaults", "default_realm")}
	fallBackOnDNS := p.flag("dns_fallback", true)
	c.lookUpKDCs, c.canonicalize = p.flag("dns_lookup_kdc", fallBackOnDNS), p.flag("dns_canonicalize_hostname", true)
	c.udp = !slices.Contains([]string{"0", "1"}, p.first("libdefaults", "udp_preference_limit"))
	if c.defaultRealm == "" && p.flag("dns_lookup_realm", false) {
		return nil, errors.New("default_realm is not set, and klamm does not ask DNS for it, since it decides whom the name rule DEFAULT lets in")
	}
	if c.skew, err = p.duration("clockskew", 5*time.Minute); err != nil {
		return nil, err
	}
	if c.ticketLifetime, err = p.duration("ticket_lifetime", 24*time.Hour); err != nil {
		return nil, err
	}
	return c, c.chooseEnctypes()
}

// flag returns one of libdefaults. As in Java, a value that is neither true nor false counts as none.
func (p profile) flag(tag string, fallback bool) bool {
	switch strings.ToLower(p.first("libdefaults", tag)) {
	case "true", "yes", "y", "t", "1", "on":
		return true
	case "false", "no", "n", "nil", "0", "off":
		return false
	}
	return fallback
}

var (
	clockDuration = regexp.MustCompile(`^()(\d{1,6}):(\d\d?)(?::(\d\d?))?$`)
	unitDuration  = regexp.MustCompile(`^(?i:(?:(\d{1,4})\s*d[a-z]*)?\s*(?:(\d{1,6})\s*h[a-z]*)?\s*(?:(\d{1,7})\s*m(?:in[a-z]*)?)?\s*(?:(\d{1,9})\s*(?:s[a-z]*)?)?)$`)
)

// duration returns one of libdefaults, which is written as 36000, 10:00 or 10h 0m.
func (p profile) duration(tag string, fallback time.Duration) (sum time.Duration, err error) {
	text := p.first("libdefaults", tag)
	parts := clockDuration.FindStringSubmatch(text)
	if parts == nil {
		parts = unitDuration.FindStringSubmatch(text)
	}
	if parts == nil {
		return 0, fmt.Errorf("%s is %.40q, which is no length of time such as 300, 10:00 or 1d 12h", tag, text)
	}
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		n, _ := strconv.Atoi(parts[i+1]) // 0 for a part that is left out
		sum += time.Duration(n) * unit
	}
	return cmp.Or(sum, fallback), nil
}

func words(values ...string) []string {
	return strings.FieldsFunc(strings.Join(values, " "), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// realmOf returns the realm that domain_realm gives a host or the nearest of its domains, or "".
func (c *config) realmOf(host string) string {
	for rest, more := host, true; more; {
		realm := c.profile.first("domain_realm", rest)
		if _, rest, more = strings.Cut(rest, "."); realm == "" && more {
			realm = c.profile.first("domain_realm", "."+rest)
		}
		if realm != "" {
			return realm
		}
	}
	return ""
}

// realmsTowards lists the realms to get tickets for, from the one after the client's to the server's.
// Without capaths that is the server's alone, and each KDC points the way.
func (c *config) realmsTowards(client, server string) []string {
	path := []string{server}
	for len(path) < maxReferrals {
		before := slices.DeleteFunc(words(c.profile.all("capaths", client, path[0])...), func(realm string) bool {
			return realm == "." || realm == client || slices.Contains(path, realm)
		})
		if len(before) == 0 {
			break
		}
		path = append(before, path...)
	}
	return path
}
