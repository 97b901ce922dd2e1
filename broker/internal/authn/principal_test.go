package authn

import (
	"crypto/x509"
	"encoding/hex"
	"testing"
)

// What these tests want is what Java 17 and Kafka 3.9 printed for the same input.

func TestSubjectsAreSpeltAsInJava(t *testing.T) {
	for encoded, want := range map[string]string{
		"3053310b3009060355040613024445310a30080603550408130173310a3008060355040713016c3110300e060355040a0c07c3a92b3d3c233b310c300a060355040b1303782c79310c300a06035504031303612062":             `CN=a b,OU=x\,y,O=é\+\=\<\#\;,L=l,ST=s,C=DE`,
		"3041310d300b060355040c1304626f7373310a30080603550405130137310e300c0603550403130520706164203114301206092a864886f70d01090116056140622e63":                                                 `1.2.840.113549.1.9.1=#16056140622e63,CN=\ pad\ ,2.5.4.5=#130137,2.5.4.12=#1304626f7373`,
		"3059310c300a06035504090c0322715c31133011060a0992268993f22c6401191603636f6d31173015060a0992268993f22c64011916076578616d706c65311b30080603550403130161300f060a0992268993f22c640101130175": `CN=a+UID=u,DC=example,DC=com,STREET=\"q\\`,
		"300e310c300a06035504031403616263": `CN=abc`,
	} {
		subject, _ := hex.DecodeString(encoded)
		if got := distinguishedName(&x509.Certificate{RawSubject: subject}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestRulesMapAsInKafka(t *testing.T) {
	for _, c := range []struct{ rules, subject, want string }{
		{`RULE:^CN=(.*?),OU=Users.*$/$1/L,DEFAULT`, "CN=Ann,OU=Users,O=x", `ann`},
		{`RULE:^CN=(.*?),OU=Users.*$/$1/L, DEFAULT`, "CN=Ann,O=x", `CN=Ann,O=x`},
		{`RULE:^CN=(.*?),O=(.*)$/$1_x@$2/U`, "CN=a,O=b", `A_X@B`},
		{`RULE:CN=(.*)/$12\/$3/`, "CN=a", `a2/$3`},
		{`RULE:^CN=a\/(b)$/\$$1/`, "CN=a/b", `$b`},
		{`RULE:^.*[Cc][Nn]=([a-zA-Z0-9.]*).*$/$1/L`, "O=x,cn=A.b,C=DE", `a.b`},
		{`RULE:CN=a/b/`, "CN=ab", ``},
		{`RULE:.*/all/`, "CN=a", `allall`},
		{`RULE:^CN=(a{1,2})$/$1/,RULE:^CN=(.*)$/x$1/`, "CN=aaa", `xaaa`},
	} {
		rules, err := parseRules(c.rules)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := rules.apply(c.subject); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s makes %q of %s, want %q: %v", c.rules, got, c.subject, c.want, err)
		}
	}
}

func TestRulesThatCannotBeFollowedAreRefused(t *testing.T) {
	for _, text := range []string{"RULE:a/b", "DEFAULT,x", "RULE:(?=a)/b/", "RULE:a/b/X", `RULE:(a)\1/b/`} {
		if _, err := parseRules(text); err == nil {
			t.Errorf("%s passed", text)
		}
	}
}
