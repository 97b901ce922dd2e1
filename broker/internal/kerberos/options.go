package kerberos

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Module is the JAAS login module of Kerberos.
const Module = "com.sun.security.auth.module.Krb5LoginModule"

// Options say who a broker or command is, and where its files are. Equal Options stand for the same login.
type Options struct {
	// ConfigFiles is a list like KRB5_CONFIG. Realm and KDCs, if set, count for more than those files.
	ConfigFiles, Realm, KDCs string

	// These are the options of the login module.
	Principal, Keytab, TicketCache string
	UseKeytab, UseTicketCache      bool
	// AcceptsOnly is isInitiator=false.
	AcceptsOnly bool

	// A ticket is replaced after RenewFactor of its life, plus at most RenewJitter.
	RenewFactor, RenewJitter float64
	// MinTimeBeforeRelogin is how long a keytab that the KDC has refused is left alone.
	MinTimeBeforeRelogin time.Duration
}

// ReadOptions takes the options of a Krb5LoginModule, and the settings of a broker or client. As in Java,
// options that it does not know have no effect.
func ReadOptions(module map[string]string, setting func(name string) string) (o Options, err error) {
	isTrue := func(option string) bool { return strings.EqualFold(module[option], "true") }
	number := func(name, fallback string) float64 {
		n, invalid := strconv.ParseFloat(cmp.Or(setting(name), fallback), 64)
		if invalid != nil || !(n >= 0) {
			err = fmt.Errorf("%s must be a number, and not negative", name)
		}
		return n
	}
	o = Options{
		ConfigFiles: setting("klamm.kerberos.config"), Realm: setting("klamm.kerberos.realm"), KDCs: setting("klamm.kerberos.kdc"),
		Principal: module["principal"], Keytab: module["keyTab"], TicketCache: cmp.Or(module["ticketCache"], setting("klamm.kerberos.ticket.cache")),
		UseKeytab: isTrue("useKeyTab"), UseTicketCache: isTrue("useTicketCache"), AcceptsOnly: module["isInitiator"] != "" && !isTrue("isInitiator"),
		RenewFactor: number("sasl.kerberos.ticket.renew.window.factor", "0.8"), RenewJitter: number("sasl.kerberos.ticket.renew.jitter", "0.05"),
		MinTimeBeforeRelogin: time.Duration(min(number("sasl.kerberos.min.time.before.relogin", "60000"), 1<<40)) * time.Millisecond,
	}
	switch {
	case !o.UseKeytab && o.Keytab != "":
		return o, errors.New("the Krb5LoginModule has keyTab, but not useKeyTab=true")
	case !o.UseTicketCache && module["ticketCache"] != "":
		return o, errors.New("the Krb5LoginModule has ticketCache, but not useTicketCache=true")
	case !o.UseKeytab && !o.UseTicketCache:
		return o, errors.New("the Krb5LoginModule needs useKeyTab=true or useTicketCache=true, since nobody can be asked for a password")
	case o.Principal == "*" || o.Principal == "" && !o.UseTicketCache:
		return o, errors.New(`the Krb5LoginModule needs one principal, such as principal="kafka/host.example.com@EXAMPLE.COM"`)
	}
	return o, err
}

// ServiceName returns the first part of the brokers' principals.
func ServiceName(module map[string]string, setting func(name string) string) (string, error) {
	switch inModule, inSettings := module["serviceName"], setting("sasl.kerberos.service.name"); {
	case inModule == "" && inSettings == "":
		return "", errors.New("logging in by GSSAPI needs sasl.kerberos.service.name, which is usually kafka")
	case inModule != "" && inSettings != "" && inModule != inSettings:
		return "", fmt.Errorf("sasl.kerberos.service.name is %.100q, but the Krb5LoginModule has serviceName=%.100q", inSettings, inModule)
	default:
		return cmp.Or(inModule, inSettings), nil
	}
}
