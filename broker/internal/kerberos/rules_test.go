package kerberos

import "testing"

// ruleCases want what Kafka 3.9 printed for the same input, with EXAMPLE.COM as its default realm. It
// refused those that want nothing, except the one where it made an empty name.
var ruleCases = []struct{ rules, principal, want string }{
	{`DEFAULT`, "alice@EXAMPLE.COM", "alice"},
	{`DEFAULT`, "kafka/one@EXAMPLE.COM", "kafka"},
	{`DEFAULT`, "alice@OTHER.COM", ""},
	{`DEFAULT`, "alice@example.com", ""},
	{`DEFAULT`, "a/b/c@EXAMPLE.COM", ""},
	{`RULE:[1:$1@$0](.*@CORP\.COM)s/@.*//L , DEFAULT`, "Alice@CORP.COM", "alice"},
	{`RULE:[1:$1@$0](.*@CORP\.COM)s/@.*///L,DEFAULT`, "Alice@EXAMPLE.COM", "Alice"},
	{`RULE:[1:$1@$0](.*@CORP)s/@.*//`, "alice@CORP.COM", ""},
	{`RULE:[2:$1@$0]([nd]n@.*)s/.*/hdfs/`, "nn/one@X", "hdfs"},
	{`RULE:[2:$1]s/.*/hdfs/g`, "nn/one@X", "hdfshdfs"},
	{`RULE:[2:$2-$1]s/\./_/g/U`, "kafka/a.b.c@X", "A_B_C-KAFKA"},
	{`RULE:[2:$1;$2](.*;admin)s/(.*);(.*)/$2_$1/`, "bob/admin@X", "admin_bob"},
	{`RULE:[1:$1]/L`, "BOB@X", "bob"},
	{`RULE:[1:$1]`, "bob/admin@X", ""},
	{`RULE:[1:$1@$0],DEFAULT`, "bob@EXAMPLE.COM", ""},
	{`RULE:[3:$3],RULE:[0:x],DEFAULT`, "bob@EXAMPLE.COM", "bob"},
	{`RULE:[1:$1]s/.*//`, "bob@X", ""},
}

func TestRulesMapAsInKafka(t *testing.T) {
	for _, c := range ruleCases {
		got, err := must(parseRules(c.rules)).userOf(must(parseName(c.principal, "")), "EXAMPLE.COM")
		if got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s makes %q of %s, want %q: %v", c.rules, got, c.principal, c.want, err)
		}
	}
}

func TestOnePrincipalDoesNotPassForAnother(t *testing.T) {
	for _, client := range []name{newName(1, "EXAMPLE.COM", "kafka/one"), newName(1, "GUESTS", "admin@EXAMPLE.COM"), newName(1, "EXAMPLE.COM")} {
		_, err := must(parseRules(`RULE:[1:$1@$0](.*@EXAMPLE.COM.*)s/\W.*//`)).userOf(client, "EXAMPLE.COM")
		wantError(t, err, "is not of the form")
	}
}

func TestRulesThatCannotBeFollowedAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`RULE:[1:$1](a{1,2})`: "no comma", `default`: "neither DEFAULT", `RULE:[1:$2]`: "only $0 to $1", `RULE:[1:$]`: "only $0 to $1", `RULE:[1:$1]s/(?=a)//`: "look-around",
	} {
		_, err := parseRules(text)
		wantError(t, err, want)
	}
}
