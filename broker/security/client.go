package security

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/internal/oauth"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator/trouble"
)

// Client is how to connect to a broker. The zero Client speaks PLAINTEXT.
type Client struct {
	Encrypt Encrypt        // nil without TLS
	Login   sasl.Mechanism // nil without SASL
	// Trouble is told when a broker refuses this client. It may be left unset.
	Trouble trouble.Reporter
}

// Dial connects, through TLS if the client has it. Logging in is left to the caller.
func (c Client) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil || c.Encrypt == nil {
		return conn, err
	}
	encrypted, err := c.Encrypt(ctx, conn, address)
	if err != nil {
		_ = conn.Close()
	}
	return encrypted, err
}

var clientDefaults = map[string]string{
	"security.protocol":                               "PLAINTEXT",
	"sasl.mechanism":                                  "GSSAPI",
	"ssl.endpoint.identification.algorithm":           "https",
	"zookeeper.ssl.endpoint.identification.algorithm": "https",
	oauth.AllowUnsigned:                               "true", // whether to take such a token is the broker's matter
	"klamm.zookeeper.jaas.section":                    "Client",
}

// These name Java classes that would have a say in who the client is or whom it trusts.
var clientPlugIns = []string{"ssl.engine.factory.class", "sasl.client.callback.handler.class", "sasl.login.callback.handler.class", "sasl.login.class"}

// ReadClientFile reads a Kafka client's properties file, if path is not empty, over
// the JAAS file that KAFKA_OPTS in environ may name.
func ReadClientFile(path string, environ []string) (Settings, error) {
	given, err := settings.ReadClientFile(path, environ)
	return func(key string) string {
		if value, ok := given[key]; ok {
			return value
		}
		return clientDefaults[key]
	}, err
}

// NewClient follows a client's settings: security.protocol, ssl.*, sasl.mechanism and sasl.jaas.config.
func NewClient(get Settings) (c Client, err error) {
	protocol := strings.ToUpper(get("security.protocol"))
	if !slices.Contains([]string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, protocol) {
		return c, errors.New("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
	}
	for _, key := range clientPlugIns {
		if get(key) != "" && (key != oauth.LoginSetting || !slices.Contains(oauth.Logins, get(key))) {
			return c, fmt.Errorf("%s is set, but klamm cannot load Java classes", key)
		}
	}
	if strings.HasSuffix(protocol, "SSL") {
		if c.Encrypt, err = ReadTLS(get).Client(); err != nil {
			return c, err
		}
	}
	if strings.HasPrefix(protocol, "SASL") {
		modules, err := FindModules(get("sasl.jaas.config"), get("klamm.jaas.file"), "KafkaClient")
		if err != nil {
			return c, err
		}
		c.Login, err = NewLogin(get("sasl.mechanism"), mechanism.Setup{Modules: modules, Setting: get, Logger: zerolog.Nop(), JVM: settings.JVMOf(os.Environ()), TLS: HTTPS})
		return c, err
	}
	return c, nil
}

// FindModules returns the module in text, a value of sasl.jaas.config, or without
// text those of the first of the sections that the JAAS file has.
func FindModules(text, file string, sections ...string) ([]mechanism.Module, error) {
	if text != "" {
		module, err := ParseModule(text)
		if err != nil {
			return nil, fmt.Errorf("sasl.jaas.config: %w", err)
		}
		return []mechanism.Module{module}, nil
	}
	all, err := ReadJAAS(file)
	for _, name := range sections {
		if modules, ok := all[name]; ok {
			return modules, nil
		}
	}
	return nil, err
}

// NewLogin returns the client's half of a SASL mechanism.
func NewLogin(name string, setup mechanism.Setup) (sasl.Mechanism, error) {
	m, known := mechanism.Named(name)
	if !known {
		return nil, fmt.Errorf("klamm has no SASL mechanism %.40q, only %s", name, mechanism.NamesInProse())
	}
	return m.NewClient(setup)
}
