// Package oauth is SASL OAUTHBEARER (RFC 7628, KIP-255, KIP-768): the validation of tokens against an
// issuer's keys, and the fetching of a token to log in with. The names of Kafka's and Strimzi's callback
// handlers choose whose settings and rules apply.
//
// Building either half never waits for the network, and a login waits for the issuer only if it lacks
// the key or token that it needs. No error or log line holds a token, a secret, the credentials or query
// of a URL, or free text from an issuer's answer. Everything is safe for concurrent use.
package oauth

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/upkeep"
	"github.com/klamm/klamm/coordinator/trouble"
)

const kafkaPackage = "org.apache.kafka.common.security.oauthbearer."

// The Java classes that have a meaning here.
const (
	Module = kafkaPackage + "OAuthBearerLoginModule"

	kafkaValidator    = kafkaPackage + "OAuthBearerValidatorCallbackHandler"
	oldKafkaValidator = kafkaPackage + "secured.OAuthBearerValidatorCallbackHandler"
	unsignedValidator = kafkaPackage + "internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler"
	strimziValidator  = "io.strimzi.kafka.oauth.server.JaasServerOauthValidatorCallbackHandler"

	kafkaLogin    = kafkaPackage + "OAuthBearerLoginCallbackHandler"
	oldKafkaLogin = kafkaPackage + "secured.OAuthBearerLoginCallbackHandler"
	unsignedLogin = kafkaPackage + "internals.unsecured.OAuthBearerUnsecuredLoginCallbackHandler"
	strimziLogin  = "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler"

	// StrimziPrincipalBuilder names every client as Kafka's own builder does.
	StrimziPrincipalBuilder = "io.strimzi.kafka.oauth.server.OAuthKafkaPrincipalBuilder"
)

// The settings that name those classes.
const (
	ValidatorSetting = "sasl.server.callback.handler.class"
	LoginSetting     = "sasl.login.callback.handler.class"
)

// The values that those settings may have, the usual one first.
var (
	Validators = []string{kafkaValidator, strimziValidator, oldKafkaValidator, unsignedValidator}
	Logins     = []string{kafkaLogin, strimziLogin, oldKafkaLogin, unsignedLogin}
)

// ErrUndecided marks a token that can be neither accepted nor refused until the issuer answers.
var ErrUndecided = errors.New("the token's key is not known, and the issuer's keys cannot be had now")

// Setup is what either half is made from.
type Setup struct {
	// Options are those of the JAAS entry.
	Options map[string]string
	// Setting returns a setting by Kafka's name for it, or "".
	Setting func(name string) string
	// Properties and Variables are the system properties and the environment that a JVM would have.
	Properties, Variables map[string]string
	// TLS loads the stores that get names by Kafka's ssl.* settings, for a connection to host.
	TLS func(get func(string) string, host string) (*tls.Config, error)
	// IsUnknownURL, if set, reports whether a URL came from that setting dynamically, and is in no static one.
	IsUnknownURL func(setting, url string) bool
	Kept         *upkeep.Set
	Logger       zerolog.Logger
	Trouble      trouble.Reporter
}

// values reads settings or options, and keeps the first fault. It never quotes a value.
type values struct {
	lookUp func(name string) (value string, given bool)
	err    *error
}

func (s Setup) settings(err *error) values {
	return values{func(name string) (string, bool) { return s.Setting(name), true }, err}
}

func (s Setup) options(err *error) values {
	return values{func(name string) (string, bool) { value, given := s.Options[name]; return value, given }, err}
}

func (v values) fail(format string, args ...any) {
	if *v.err == nil {
		*v.err = fmt.Errorf(format, args...)
	}
}

func (v values) text(name string) string {
	value, _ := v.lookUp(name)
	return strings.TrimSpace(value)
}

// flag takes Strimzi's spellings, which include Kafka's.
func (v values) flag(name string, fallback bool) bool {
	switch strings.ToLower(v.text(name)) {
	case "true", "yes", "y", "1":
		return true
	case "false", "no", "n", "0":
		return false
	case "":
	default:
		v.fail("%s must be true or false", name)
	}
	return fallback
}

func (v values) number(name string, fallback float64) float64 {
	if v.text(name) == "" {
		return fallback
	}
	n, err := strconv.ParseFloat(v.text(name), 64)
	if err != nil || math.IsNaN(n) || n < 0 {
		v.fail("%s must be a number, and not below 0", name)
		return fallback
	}
	return n
}

// longest caps every length of time, so that sums cannot overflow, here or in a Java client (KAFKA-14604).
const longest = 10 * 365 * 24 * time.Hour

func (v values) span(name string, unit, fallback time.Duration) time.Duration {
	return time.Duration(min(v.number(name, float64(fallback)/float64(unit))*float64(unit), float64(longest)))
}

// oneOf checks the name of a class in Kafka's package, if one is given.
func (v values) oneOf(name string, classes ...string) {
	short, ours := strings.CutPrefix(v.text(name), kafkaPackage)
	if v.text(name) != "" && (!ours || !slices.Contains(classes, short)) {
		v.fail("klamm cannot load Java classes, so %s must be one of Kafka's own: %s", name, strings.Join(classes, ", "))
	}
}

// withPrefix returns the options whose names begin with prefix, by the rest of their names.
func withPrefix(options map[string]string, prefix string) map[string]string {
	found := map[string]string{}
	for name, value := range options {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			found[rest] = value
		}
	}
	return found
}
