package settings

import "strings"

var kerberosSection = &section{title: "Kerberos", support: honoured,
	note: "Those that begin with `sasl.` can be set for one listener as `listener.name.<listener>.<setting>`. See [Kerberos](kerberos.md)."}

var share = rule{words: "a number from 0 to 1", accept: func(v value) bool { return v.real >= 0 && v.real <= 1 }}

// The settings under "Kerberos" in docs/settings.md.
var (
	_ = kerberosSection.add(row{"sasl.kerberos.service.name", text, none, anything, ofListener, "The first part of the other brokers' principals, unless the JAAS entry has `serviceName`."})
	_ = kerberosSection.add(row{"sasl.kerberos.principal.to.local.rules", list, "DEFAULT", anything, ofListener, "How a principal becomes a user's name."})
	_ = kerberosSection.add(row{"sasl.kerberos.ticket.renew.window.factor", double, "0.8", share, ofListener, "The share of a ticket's life after which it is replaced."})
	_ = kerberosSection.add(row{"sasl.kerberos.ticket.renew.jitter", double, "0.05", share, ofListener, "The most that chance adds to that share. Together they count up to 0.95."})
	_ = kerberosSection.add(row{"sasl.kerberos.min.time.before.relogin", long, "60000", atLeast(0), ofListener, "How many milliseconds to wait after the KDC has refused the keytab, unless the file changes."})
	_ = kerberosSection.add(row{"klamm.kerberos.config", text, none, anything, unlisted, "The `krb5.conf`. Unset, it is `-Djava.security.krb5.conf`, or else `KRB5_CONFIG`, or else `/etc/krb5.conf`."})
	_ = kerberosSection.add(row{"klamm.kerberos.realm", text, none, anything, unlisted, "The default realm, in place of that file's. Unset, it is `-Djava.security.krb5.realm`."})
	_ = kerberosSection.add(row{"klamm.kerberos.kdc", text, none, anything, unlisted, "That realm's KDCs. Unset, it is `-Djava.security.krb5.kdc`."})
	_ = kerberosSection.add(row{"klamm.kerberos.ticket.cache", text, none, anything, unlisted, "The ticket cache of a JAAS entry that names none. Unset, it is `KRB5CCNAME`."})
	_ = kerberosSection.add(row{"klamm.zookeeper.kerberos.service.name", text, "zookeeper", anything, unlisted, "The first part of the ZooKeeper servers' principals. Unset, it is `-Dzookeeper.sasl.client.username`."})
	_ = kerberosSection.add(row{"klamm.zookeeper.kerberos.canonicalize", boolean, "true", anything, unlisted, "Whether their second part is the name of the address that was dialled, not the host as written. Unset, it is `-Dzookeeper.sasl.client.canonicalize.hostname`."})
	_ = kerberosSection.add(row{"klamm.zookeeper.kerberos.principal", text, none, anything, unlisted, "One `service/host` for all the servers, in place of those two. Unset, it is `-Dzookeeper.server.principal`."})
)

var inertKerberosSection = &section{title: "Details of Kerberos", support: inert, note: "klamm renews tickets itself, and never writes to a ticket cache.", rows: []row{
	{"sasl.kerberos.kinit.cmd", text, "/usr/bin/kinit", anything, dynamic | oneBroker | warnIfSet, ""},
}}

// kerberosVariables are those of MIT Kerberos, with the setting that each stands for.
var kerberosVariables = map[string]string{"KRB5_CONFIG": "klamm.kerberos.config", "KRB5CCNAME": "klamm.kerberos.ticket.cache"}

// readKerberosVariables comes before the JVM's flags, which are stronger.
func (s *sources) readKerberosVariables() {
	for _, variable := range sortedNames(kerberosVariables) {
		if raw := strings.TrimSpace(s.env[variable]); raw != "" {
			s.flags = append(s.flags, assignment{name: kerberosVariables[variable], raw: raw, origin: originOf(variable)})
		}
	}
}
