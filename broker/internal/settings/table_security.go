package settings

import (
	"slices"
	"strings"

	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/internal/oauth"
)

const ofListener = dynamic | oneBroker | byListener

var (
	storeType = rule{
		words: "JKS, PKCS12 or PEM",
		accept: func(v value) bool {
			return slices.Contains([]string{"JKS", "PKCS12", "PEM", ""}, strings.ToUpper(v.text))
		},
	}
	hostCheck = rule{
		words:  "https, or empty",
		accept: func(v value) bool { return v.text == "" || strings.EqualFold(v.text, "https") },
	}
	hostLimits = rule{
		words:  "a comma-separated list of host:count",
		accept: func(v value) bool { _, ok := parseHostLimits(v.text); return ok },
	}
)

const listenerNote = "Each can be set for one listener as `listener.name.<listener in lower case>.<setting>`. In that form even those that are not marked can be dynamic, for one broker. See [Security](security.md)."

var tlsSection = &section{title: "TLS", support: honoured, note: listenerNote}

// The settings under "TLS" in docs/settings.md.
var (
	_                        = tlsSection.add(row{"ssl.keystore.location", text, none, anything, ofListener | needsPrefix, "A PEM, PKCS12 or JKS file with the broker's key and certificates. It is read again when it changes."})
	_                        = tlsSection.add(row{"ssl.keystore.password", password, none, anything, ofListener | needsPrefix, "The password of that file."})
	_                        = tlsSection.add(row{"ssl.key.password", password, none, anything, ofListener | needsPrefix, "The password of the key in it, if that differs."})
	_                        = tlsSection.add(row{"ssl.keystore.key", password, none, anything, ofListener | needsPrefix, "The key as PEM text, in place of a file."})
	_                        = tlsSection.add(row{"ssl.keystore.certificate.chain", password, none, anything, ofListener | needsPrefix, "Its certificates as PEM text."})
	_                        = tlsSection.add(row{"ssl.truststore.location", text, none, anything, ofListener | needsPrefix, "A PEM, PKCS12 or JKS file with the certificates to trust. It is read again when it changes."})
	_                        = tlsSection.add(row{"ssl.truststore.password", password, none, anything, ofListener | needsPrefix, "The password of that file."})
	_                        = tlsSection.add(row{"ssl.truststore.certificates", password, none, anything, ofListener | needsPrefix, "The certificates to trust as PEM text, in place of a file."})
	SSLClientAuth            = Text{tlsSection.add(row{"ssl.client.auth", text, "none", oneOf("required", "requested", "none"), ofListener, "Whether clients show a certificate. A SASL_SSL listener heeds only its own form of this."})}
	SSLPrincipalMappingRules = Text{tlsSection.add(row{"ssl.principal.mapping.rules", text, "DEFAULT", anything, byListener, "How a certificate's subject becomes a user's name."})}
	_                        = tlsSection.add(row{"ssl.enabled.protocols", list, "TLSv1.2,TLSv1.3", anything, ofListener, "The versions of TLS to allow. None before TLSv1.2 is ever offered."})
	_                        = tlsSection.add(row{"ssl.cipher.suites", list, "", anything, ofListener, "The cipher suites to allow. TLSv1.3 is offered only if the list is empty or has all three of its suites."})
	_                        = tlsSection.add(row{"ssl.endpoint.identification.algorithm", text, "https", hostCheck, ofListener, "Empty lets another broker's certificate be for any host."})
	SSLAllowDNChanges        = Flag{tlsSection.add(row{"ssl.allow.dn.changes", boolean, "false", anything, static, "Whether a dynamic setting may bring in a certificate with another subject."})}
	SSLAllowSANChanges       = Flag{tlsSection.add(row{"ssl.allow.san.changes", boolean, "false", anything, static, "Whether a dynamic setting may bring in a certificate that lacks one of the present one's hosts."})}
)

var saslSection = &section{title: "SASL", support: honoured, note: listenerNote}

// The settings under "SASL" in docs/settings.md.
var (
	SASLEnabledMechanisms               = List{saslSection.add(row{"sasl.enabled.mechanisms", list, "GSSAPI", anything, ofListener, "What clients may log in by. klamm has " + mechanism.NamesInProse() + "."})}
	SASLMechanismInterBrokerProtocol    = Text{saslSection.add(row{"sasl.mechanism.inter.broker.protocol", text, "GSSAPI", anything, ofListener, "Which of those the brokers use."})}
	SASLJAASConfig                      = Text{saslSection.add(row{"sasl.jaas.config", password, none, anything, ofListener, "The users of PLAIN, and the broker's own login. It counts only as `listener.name.<listener>.<mechanism>.sasl.jaas.config`."})}
	ConnectionsMaxReauth                = Span{saslSection.add(row{"connections.max.reauth.ms", long, "0", anything, byListener, "How soon a client must log in again; 0 is never. A mechanism's name may follow the listener's."})}
	ConnectionFailedAuthenticationDelay = Span{saslSection.add(row{"connection.failed.authentication.delay.ms", integer, "100", atLeast(0), byListener, "How long a failed login waits for its answer."})}
	SASLServerMaxReceiveSize            = Number{saslSection.add(row{"sasl.server.max.receive.size", integer, "524288", atLeast(1), byListener, "The largest request before a client has logged in. klamm never allows more than 16 KiB, or 128 KiB for GSSAPI and OAUTHBEARER."})}
)

var secretsSection = &section{title: "Secrets and ZooKeeper's security", support: honoured}

// The settings under "Secrets and ZooKeeper's security" in docs/settings.md.
var (
	JAASFile                    = Text{secretsSection.add(row{"klamm.jaas.file", text, none, anything, unlisted, "The JAAS file. Unset, it is the one that `-Djava.security.auth.login.config` names in `KAFKA_OPTS`."})}
	passwordEncoderSecretKey    = Text{secretsSection.add(row{"password.encoder.secret", password, none, anything, static, "Encrypts the passwords among the dynamic settings. Without it none can be set."})}
	passwordEncoderOldSecretKey = Text{secretsSection.add(row{"password.encoder.old.secret", password, none, anything, static, "An earlier secret, for reading only."})}
	_                           = secretsSection.add(row{"klamm.zookeeper.jaas.section", text, "Client", anything, unlisted, "The section of the JAAS file with the login for ZooKeeper, by SASL DIGEST-MD5 or Kerberos. Empty is none."})
	_                           = secretsSection.add(row{"klamm.zookeeper.jaas.config", password, none, anything, unlisted, "That login as one entry, written like `sasl.jaas.config`, in place of the section."})
	_                           = secretsSection.add(row{"klamm.zookeeper.digest", password, none, anything, unlisted, "`user:password` for ZooKeeper's `digest` scheme, which a Java broker cannot use."})
	ZooKeeperSetACL             = Flag{secretsSection.add(row{"zookeeper.set.acl", boolean, "false", anything, static, "Whether new znodes can be changed only by this broker's identity. Those with credentials are then hidden too."})}
	_                           = secretsSection.add(row{"zookeeper.ssl.client.enable", boolean, "false", anything, static, "Whether to reach ZooKeeper over TLS."})
	_                           = secretsSection.add(row{"zookeeper.ssl.keystore.location", text, none, anything, static, "The key and certificates to show ZooKeeper."})
	_                           = secretsSection.add(row{"zookeeper.ssl.keystore.password", password, none, anything, static, "The password of that file."})
	_                           = secretsSection.add(row{"klamm.zookeeper.ssl.keystore.pem", password, none, anything, unlisted, "The key and its certificates as PEM text, in place of a file."})
	_                           = secretsSection.add(row{"zookeeper.ssl.truststore.location", text, none, anything, static, "The certificates to check ZooKeeper's against."})
	_                           = secretsSection.add(row{"zookeeper.ssl.truststore.password", password, none, anything, static, "The password of that file."})
	_                           = secretsSection.add(row{"zookeeper.ssl.enabled.protocols", list, none, anything, static, "As `ssl.enabled.protocols`."})
	_                           = secretsSection.add(row{"zookeeper.ssl.cipher.suites", list, none, anything, static, "As `ssl.cipher.suites`."})
	_                           = secretsSection.add(row{"zookeeper.ssl.endpoint.identification.algorithm", text, "HTTPS", hostCheck, static, "Empty lets ZooKeeper's certificate be for any host."})
)

const noPlugIns = "klamm cannot load Java classes, so this would have no say in who gets in."

var refusedSecurityRows = []row{
	{"security.providers", text, none, anything, static, "klamm cannot load Java classes, so other cryptography would be used than is asked for."},
	{"ssl.engine.factory.class", class, none, anything, dynamic | oneBroker, noPlugIns},
	{"sasl.server.callback.handler.class", class, none, oauthHandlers(oauth.Validators), static, onlyOAuthHandlers},
	{"sasl.client.callback.handler.class", class, none, anything, static, noPlugIns},
	{"sasl.login.callback.handler.class", class, none, oauthHandlers(oauth.Logins), static, onlyOAuthHandlers},
	{"sasl.login.class", class, none, anything, static, noPlugIns},
	{"zookeeper.ssl.crl.enable", boolean, "false", anything, static, "klamm does not look up revoked certificates."},
	{"zookeeper.ssl.ocsp.enable", boolean, "false", anything, static, "klamm does not look up revoked certificates."},
}

var inertSecuritySections = []*section{
	inertKerberosSection,
	{title: "Details of TLS", support: inert, note: "klamm tells a store's format from its content, and has one implementation of TLS.", rows: []row{
		{"ssl.keymanager.algorithm", text, "SunX509", anything, dynamic | oneBroker, ""},
		{"ssl.keystore.type", text, "JKS", storeType, dynamic | oneBroker | needsPrefix, ""},
		{"ssl.protocol", text, "TLSv1.3", anything, dynamic | oneBroker, ""},
		{"ssl.provider", text, none, anything, dynamic | oneBroker | warnIfSet, ""},
		{"ssl.secure.random.implementation", text, none, anything, dynamic | oneBroker, ""},
		{"ssl.trustmanager.algorithm", text, "PKIX", anything, dynamic | oneBroker, ""},
		{"ssl.truststore.type", text, "JKS", storeType, dynamic | oneBroker | needsPrefix, ""},
		{"zookeeper.clientCnxnSocket", text, none, anything, static, ""},
		{"zookeeper.ssl.keystore.type", text, none, storeType, static, ""},
		{"zookeeper.ssl.protocol", text, "TLSv1.2", anything, static, ""},
		{"zookeeper.ssl.truststore.type", text, none, storeType, static, ""},
	}},
	{title: "Details of dynamic passwords", support: inert, note: "klamm encrypts as Kafka does by default, and reads the parameters of a stored password from that password.", rows: []row{
		{"password.encoder.cipher.algorithm", text, passwordCipher, oneOf(passwordCipher), static, ""},
		{"password.encoder.iterations", integer, "4096", atLeast(1024), warnIfSet, ""},
		{"password.encoder.key.length", integer, "128", atLeast(8), warnIfSet, ""},
		{"password.encoder.keyfactory.algorithm", text, none, anything, warnIfSet, ""},
	}},
}
