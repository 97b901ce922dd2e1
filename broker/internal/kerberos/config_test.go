package kerberos

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const estateConfig = `Managed by the platform team.
includedir DIR/conf.d/

[logging]
 default = FILE:/var/log/krb5libs.log
[LibDefaults]
	default_realm = HADOOP.EXAMPLE.COM   # the cluster's own
	; ticket_lifetime = 1d
	ticket_lifetime = 10h 30m
	clockskew = "120"
	default_tgs_enctypes = aes128-cts, des3-cbc-sha1,rc4-hmac
	default_ccache_name = KEYRING:persistent:%{uid}
	rdns = false
	default_realm = SECOND.COM
[realms]
	HADOOP.EXAMPLE.COM = {
		kdc = kdc1.example.com
		kdc = kdc2.example.com:750 [2001:db8::1]
		auth_to_local = RULE:[1:$1@$0](.{1,8}@CORP)s/@.*//
		auth_to_local_names = {
			root = admin
		}
	}*
	CORP.EXAMPLE.COM =
	{
		kdc* = tcp/dc.corp.example.com
	}
include DIR/more
	CLOUD = {
		kdc = https://proxy.example.com/KdcProxy
	}
[domain_realm]
	.example.com = HADOOP.EXAMPLE.COM
	corp.example.com = CORP.EXAMPLE.COM
	odd.corp.example.com = ODD
[capaths]
	HADOOP.EXAMPLE.COM = {
		FAR = NEARER
		NEARER = CORP.EXAMPLE.COM
		CORP.EXAMPLE.COM = .
	}
`

// fakeDNS maps a name to its address, an address to its name, and a service to its host.
type fakeDNS map[string]string

func (d fakeDNS) LookupHost(_ context.Context, host string) ([]string, error) {
	if answer := d[strings.TrimSuffix(host, ".")]; answer != "" {
		return []string{answer}, nil
	}
	return nil, errors.New("no such host")
}

func (d fakeDNS) LookupAddr(ctx context.Context, address string) ([]string, error) {
	return d.LookupHost(ctx, address)
}

func (d fakeDNS) LookupSRV(ctx context.Context, service, protocol, domain string) (_ string, records []*net.SRV, err error) {
	hosts, err := d.LookupHost(ctx, "_"+service+"._"+protocol+"."+domain)
	for _, host := range hosts {
		records = append(records, &net.SRV{Target: host, Port: 88})
	}
	return "", records, err
}

func TestAnEstatesConfig(t *testing.T) {
	dir := t.TempDir()
	replace(t, filepath.Join(dir, "conf.d", "crypto-policies"), []byte("[libdefaults]\npermitted_enctypes = aes256-cts-hmac-sha384-192 camellia256-cts-cmac aes-sha1 -aes128-cts\n"))
	replace(t, filepath.Join(dir, "conf.d", "old.conf.rpmsave"), []byte("[libdefaults]\ndefault_realm = OLD\n"))
	replace(t, filepath.Join(dir, "more"), []byte("[domain_realm]\n.far = FAR\ninclude "+filepath.Join(dir, "krb5.conf")))
	text := strings.ReplaceAll(estateConfig, "DIR", dir)
	dns := fakeDNS{"_kerberos._tcp.FAR": "dc.far."}
	for form, saved := range map[string]string{
		"plain": text, "Windows": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16": must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)),
	} {
		c, err := readConfig(Options{ConfigFiles: filepath.Join(dir, "absent") + ":" + replace(t, filepath.Join(dir, "krb5.conf"), []byte(saved))})
		if err != nil {
			t.Fatalf("%s: %v", form, err)
		}
		routes := func(realm string) string { return fmt.Sprint(c.routesTo(t.Context(), dns, realm)) }
		for got, want := range map[string]string{
			fmt.Sprintln(c.defaultRealm, c.ticketLifetime, c.skew, c.permitted, c.forLogin, c.forServices):                                                               "HADOOP.EXAMPLE.COM 10h30m0s 2m0s [20 18] [20 18] [17 23]\n",
			fmt.Sprintln(c.realmOf("a.b.example.com"), c.realmOf("a.corp.example.com"), c.realmOf("odd.corp.example.com"), c.realmOf("a.far"), c.realmOf("example.com")): "HADOOP.EXAMPLE.COM CORP.EXAMPLE.COM ODD FAR \n",
			fmt.Sprint(c.realmsTowards("HADOOP.EXAMPLE.COM", "FAR"), c.realmsTowards("A", "B")):                                                                          "[CORP.EXAMPLE.COM NEARER FAR] [B]",
			routes("HADOOP.EXAMPLE.COM"): "[{tcp kdc1.example.com:88} {tcp kdc2.example.com:750} {tcp [2001:db8::1]:88} {udp kdc1.example.com:88} ",
			routes("CORP.EXAMPLE.COM"):   "[{tcp dc.corp.example.com:88}] <nil>",
			routes("FAR"):                "[{tcp dc.far.:88}] <nil>",
			routes("CLOUD"):              "[] it cannot be found: krb5.conf names only proxies",
			routes("UNKNOWN"):            "[] it cannot be found: krb5.conf names none, and neither does DNS",
		} {
			if !strings.HasPrefix(got, want) {
				t.Errorf("%s: got %q, want %q", form, got, want)
			}
		}
	}
}

func configOf(t *testing.T, text string) (*config, error) {
	return readConfig(Options{ConfigFiles: replace(t, filepath.Join(t.TempDir(), "krb5.conf"), []byte(text))})
}

func TestFaultsInAConfigAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"[realms]\nA = {\nkdc = a":                    "a { is not closed",
		"[realms]\nA = {\n[libdefaults]":              "krb5.conf:3: a section begins before",
		"[realms]\n}":                                 "krb5.conf:2: expected name = value",
		"[realms]\nA = { kdc = a }":                   "krb5.conf:2: expected the line to end",
		"[libdefaults\n":                              "krb5.conf:1: expected only a section's name",
		"includedir /no/such/folder":                  "krb5.conf:1: open /no/such/folder",
		"[libdefaults]\nclockskew = soon":             `clockskew is "soon"`,
		"[libdefaults]\ndns_lookup_realm = yes":       "default_realm is not set",
		"[libdefaults]\npermitted_enctypes = des3":    "permitted_enctypes leaves no encryption type",
		"[realms]\n" + strings.Repeat("a = {\n", 100): "too deep",
		string(encodeKeytab(broker, testKey(18, 1))):  "not a text file",
	} {
		_, err := configOf(t, text)
		wantError(t, err, want)
	}
	_, err := readConfig(Options{ConfigFiles: filepath.Join(t.TempDir(), "absent")})
	wantError(t, err, "no such file")
}

func TestRC4NeedsAWordInTheConfig(t *testing.T) {
	for lines, want := range map[string]string{
		"":                                    "[18 17 20 19]",
		"allow_weak_crypto = true":            "[18 17 20 19 23]",
		"default_tkt_enctypes = arcfour-hmac": "[18 17 20 19 23]",
		"permitted_enctypes = DEFAULT -aes128-sha2 +rc4":              "[18 17 20 23]",
		"allow_weak_crypto = true\npermitted_enctypes = DEFAULT -rc4": "[18 17 20 19]",
		"allow_rc4 = false\npermitted_enctypes = aes256-cts rc4-hmac": "[18]",
	} {
		if got := fmt.Sprint(must(configOf(t, "[libdefaults]\n"+lines)).permitted); got != want {
			t.Errorf("%q permits %s, want %s", lines, got, want)
		}
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"300": 5 * time.Minute, "10:30": 630 * time.Minute, "0:01:05": 65 * time.Second, "1d 2h3m 4s": 93784 * time.Second, "24hr": 24 * time.Hour, "5 minutes": 5 * time.Minute,
	} {
		if got, err := (profile{"libdefaults\nx": {text}}).duration("x", 0); got != want {
			t.Errorf("%s is %v, %v", text, got, err)
		}
	}
}

func TestJavasFlagsNameTheRealmAndItsKDCs(t *testing.T) {
	o := testOptions(t, "udp_preference_limit = 1")
	o.Realm, o.KDCs = "FLAG", "a.example.com:10.0.0.1:750:c"
	c := must(readConfig(o))
	if got := fmt.Sprint(must(c.routesTo(t.Context(), fakeDNS{}, c.defaultRealm))); got != "[{tcp a.example.com:88} {tcp 10.0.0.1:750} {tcp c:88}]" {
		t.Errorf("got %s", got)
	}
}

func TestServersAreNamedAsJavaNamesThem(t *testing.T) {
	dns := fakeDNS{
		"one": "10.0.0.1", "one.example.com": "10.0.0.1", "alias.example.com": "10.0.0.1", "10.0.0.1": "one.example.com.",
		"10.0.0.2": "one.example.com.", // which does not lead back
	}
	for _, c := range []struct {
		conf   string
		target Target
		want   string
	}{
		{"", Target{Host: "One.Example.COM."}, "k/one.example.com@MAPPED"},
		{"", Target{Host: "one"}, "k/one.example.com@MAPPED k/one@DEFAULT"},
		{"dns_canonicalize_hostname = false", Target{Host: "one"}, "k/one@DEFAULT"},
		{"", Target{Host: "alias.example.com"}, "k/alias.example.com@MAPPED"},
		{"rdns = false", Target{Host: "10.0.0.1"}, "k/one.example.com@MAPPED k/10.0.0.1@DEFAULT"},
		{"", Target{Host: "10.0.0.2"}, "k/10.0.0.2@DEFAULT"},
		{"", Target{Host: "alias.example.com", Address: "10.0.0.1"}, "k/one.example.com@MAPPED k/alias.example.com@MAPPED"},
		{"", Target{Host: "alias.example.com", Address: "10.0.0.9"}, "k/alias.example.com@MAPPED"},
	} {
		var got []string
		c.target.Service = "k"
		for _, n := range must(configOf(t, "[domain_realm]\n.example.com=MAPPED\n[libdefaults]\ndefault_realm=DEFAULT\n"+c.conf)).principalsOf(t.Context(), dns, c.target, "OWN") {
			got = append(got, n.text())
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestOptionsThatCannotWorkAreNamed(t *testing.T) {
	for options, want := range map[string]string{
		"useKeyTab=TRUE principal=a renewTicket=true": "",
		"useTicketCache=true":                         "",
		"keyTab=k principal=a":                        "not useKeyTab=true",
		"useKeyTab=true principal=a ticketCache=c":    "not useTicketCache=true",
		"principal=a":                                 "nobody can be asked for a password",
		"useKeyTab=true":                              "needs one principal",
		"useKeyTab=true principal=*":                  "needs one principal",
	} {
		module := map[string]string{}
		for option := range strings.FieldsSeq(options) {
			name, value, _ := strings.Cut(option, "=")
			module[name] = value
		}
		_, err := ReadOptions(module, func(string) string { return "" })
		wantError(t, err, want)
	}
	_, err := ServiceName(map[string]string{"serviceName": "a"}, func(string) string { return "b" })
	wantError(t, err, `is "b", but`)
}
