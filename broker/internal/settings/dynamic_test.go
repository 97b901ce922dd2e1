package settings

import (
	"slices"
	"strings"
	"testing"
)

func allUsable(*Settings) []string { return nil }

const (
	tlsBeside = "listeners=PLAINTEXT://a:1,TLS://a:2 listener.security.protocol.map=PLAINTEXT:PLAINTEXT,TLS:SSL "
	mutual    = "listener.name.tls.ssl.client.auth=required "
)

func TestADynamicValueCountsOnlyWhereKafkaReadsIt(t *testing.T) {
	static := mustLoad(t, "listeners=PLAINTEXT://file:1")
	s, _ := static.WithDynamic(pairs(tlsBeside+mutual), pairs("ssl.keystore.location=x ssl.cipher.suites=y"))
	if s.Listeners()[0].Host != "file" || s.IsSetFor("TLS", SSLClientAuth) || s.ByName("ssl.keystore.location") != "" || s.ByName("ssl.cipher.suites") != "y" {
		t.Errorf("in force are %v", sortedNames(s.inForce))
	}
	s, warnings := static.WithDynamic(nil, pairs(tlsBeside+"listener.name.tls.ssl.principal.mapping.rules=RULE:^(.*)$/x/"))
	if want := []Listener{{"PLAINTEXT", "PLAINTEXT", "a", 1}, {"TLS", "SSL", "a", 2}}; !slices.Equal(s.AdvertisedListeners(), want) || !s.IsSetFor("TLS", SSLPrincipalMappingRules) {
		t.Errorf("it advertises %v, and warns %q", s.AdvertisedListeners(), warnings)
	}
	if len(BrokerRefusals(pairs("listener.name.a.plain.sasl.server.callback.handler.class=a.B"))) != 1 {
		t.Error("a listener's own check of logins would be ignored")
	}
}

func TestListenersThatDoNotFitStayAsTheyWere(t *testing.T) {
	static := mustLoad(t, "listeners=PLAINTEXT://file:1")
	running, _ := static.WithDynamic(nil, pairs(tlsBeside+mutual))
	for _, unusable := range []string{"listeners=nonsense", "listeners=PLAINTEXT://a:1,B://a:2", "listeners=SSL://a:1", "advertised.listeners=PLAINTEXT://0.0.0.0:1"} {
		for _, before := range []*Settings{static, running} {
			s, warnings := before.WithDynamic(nil, pairs(unusable+" num.replica.fetchers=2"))
			assertContains(t, strings.Join(warnings, "\n"), "The listeners stay as they were")
			if !slices.Equal(s.AdvertisedListeners(), before.AdvertisedListeners()) || s.IsSetFor("TLS", SSLClientAuth) != (before == running) || s.Int(NumReplicaFetchers) != 2 {
				t.Errorf("after %s it advertises %v, and in force are %v", unusable, s.AdvertisedListeners(), sortedNames(s.inForce))
			}
		}
	}
}

func TestOnlyWhatAChangeBringsIsHeldAgainstIt(t *testing.T) {
	s := mustLoad(t)
	const stored = "broker.id=7 log.segment.bytes=1MB listeners=B://a:1 listener.name.a.ssl.key.password=x max.connections.per.ip=0 "
	for change, want := range map[string]string{
		"leader.replication.throttled.rate=5": "no error",
		"log.segment.bytes=2MB":               `log.segment.bytes is "2MB"`,
		"listeners=B://a:2":                   "has B, which has no protocol",
		"listener.name.b.ssl.key.password=x":  "is not a password encrypted",
		"listeners=C://a:1":                   "has C, which has no protocol",
		"listeners=PLAINTEXT://a:1,SASL_SSL://a:2 listener.name.sasl_ssl.sasl.enabled.mechanisms=NTLM": "Choose among",
	} {
		assertContains(t, message(s.ValidateDynamic(DynamicChange{PerBroker: true, Before: pairs(stored), After: pairs(stored + change)}, allUsable)), want)
	}
}

func TestABrokenListenerFailsOnlyTheChangesThatAreMeantForIt(t *testing.T) {
	s := mustLoad(t, "password.encoder.secret=s3cret")
	config := func(more string) map[string]string {
		const name = "listener.name.tls.ssl.key.password"
		sealed, err := s.Seal(name, "changeit")
		if err != nil {
			t.Fatal(err)
		}
		config := pairs(tlsBeside + "listener.name.tls.ssl.keystore.location=x " + more)
		config[name] = sealed
		return config
	}
	const broken = "listener TLS: no such file"
	for _, c := range []struct {
		more, want string
		named      []string
	}{
		{more: "leader.replication.throttled.rate=5", want: "no error"},
		{more: "listener.name.plaintext.max.connections=5", want: "no error"},
		{more: mutual, want: broken},
		{want: broken},
		{named: []string{"listener.name.tls.ssl.keystore.location"}, want: broken},
		{named: []string{"leader.replication.throttled.rate"}, want: "no error"},
	} {
		change := DynamicChange{PerBroker: true, Before: config(""), After: config(c.more), Named: c.named}
		assertContains(t, message(s.ValidateDynamic(change, func(*Settings) []string { return []string{broken} })), c.want)
	}
}
