package preflight

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm/klamm/broker/internal/authn"
	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/coordinator"
)

// differs adds an obstacle for a difference from the running broker.
func (r *Report) differs(format string, args ...any) {
	r.Block(Predecessor, format+": use that broker's files and environment, or if the change is meant, restart it with the change first", args...)
}

// compareWithPredecessor finds where clients would meet another broker than the Java one that is running.
func (r *Report) compareWithPredecessor(ctx context.Context, s *Successor, running coordinator.Broker) {
	var ours []coordinator.Endpoint
	for _, l := range s.Settings.AdvertisedListeners() {
		e := coordinator.Endpoint{Listener: l.Name, Protocol: l.Protocol, Host: l.Host, Port: int32(l.Port)}
		if theirs, found := endpointOf(running, l.Name); found && l.Port == 0 {
			e.Port = theirs.Port
		}
		ours = append(ours, e)
	}
	if !slices.EqualFunc(spell(ours), spell(running.Endpoints), strings.EqualFold) {
		r.differs("the running broker advertises %s, and klamm would advertise %s", some(spell(running.Endpoints)), some(spell(ours)))
		return // the rest would follow from that
	}
	if rack := s.Settings.String(settings.BrokerRack); rack != running.Rack {
		r.differs("the running broker is in rack %q, and klamm would be in %q", running.Rack, rack)
	}
	for _, l := range s.Settings.Listeners() {
		own := s.Secured[l.Name]
		if own == nil && l.Name != s.Settings.InterBrokerListener() {
			continue
		}
		address, err := findListener(ctx, l, running)
		if err == nil && own != nil {
			err = r.compareListener(ctx, own, address)
		}
		if err == nil && l.Name == s.Settings.InterBrokerListener() {
			err = r.compareSettings(ctx, s, address)
		}
		switch {
		case err == nil, errors.Is(err, security.ErrOtherCertificate):
		case isDown(err):
			r.Note(Predecessor, "the running broker does not answer on listener %s, so not all could be compared: %v", l.Name, err)
		default:
			r.differs("the running broker turns these settings away on listener %s (%v)", l.Name, err)
		}
	}
}

// spell returns endpoints in order, as NAME://host:port with any other protocol than the name's.
func spell(endpoints []coordinator.Endpoint) (texts []string) {
	for _, e := range endpoints {
		text := strings.ToUpper(e.Listener) + "://" + hostPort(e.Host, e.Port)
		if !strings.EqualFold(e.Listener, e.Protocol) {
			text += " (" + e.Protocol + ")"
		}
		texts = append(texts, text)
	}
	slices.Sort(texts)
	return texts
}

// findListener prefers the address that is bound. The advertised one may be a proxy's, or out of reach from here.
func findListener(ctx context.Context, l settings.Listener, running coordinator.Broker) (address string, err error) {
	addresses := []string{hostPort(l.Host, l.Port)} // Go dials this machine for a wildcard
	if e, found := endpointOf(running, l.Name); found {
		addresses = append(addresses, hostPort(e.Host, e.Port))
	}
	dialer := net.Dialer{Timeout: answerTimeout}
	for _, address := range addresses {
		var conn net.Conn
		if conn, err = dialer.DialContext(ctx, "tcp", address); err == nil {
			return address, conn.Close()
		}
	}
	return "", err
}

// compareListener returns the error that kept it from seeing more.
func (r *Report) compareListener(ctx context.Context, l *authn.Listener, address string) error {
	var how security.Client
	if l.Encrypts() {
		if err := r.compareTLS(ctx, l, address); err != nil {
			return err
		}
		how.Encrypt = l.Stores().Twin(new(security.Sighting), true)
	}
	if !l.UsesSASL() {
		return nil
	}
	var ours []string
	for _, m := range l.Security().Mechanisms {
		ours = append(ours, m.Name)
	}
	response, err := ask[*kmsg.SASLHandshakeResponse](ctx, address, how, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: ours[0]})
	if err != nil && !l.InterBroker && l.Encrypts() && l.Security().TLS.ClientAuth != tls.NoClientCert {
		r.Note(Predecessor, "listener %s does not take the broker's own certificate from a client, so its mechanisms and users could not be compared: %v", l.Name, err)
		return nil
	} else if err != nil {
		return err
	}
	theirs := response.SupportedMechanisms
	if len(missingFrom(ours, theirs))+len(missingFrom(theirs, ours)) > 0 {
		r.differs("on listener %s the running broker offers %s, and klamm would offer %s", l.Name, some(theirs), some(ours))
	}
	if slices.Contains(theirs, mechanism.GSSAPI) {
		if err := r.comparePrincipals(ctx, l, address, how); err != nil {
			return err
		}
	}
	if slices.Contains(ours, "PLAIN") && slices.Contains(theirs, "PLAIN") {
		return r.comparePlainUsers(ctx, l, address, how)
	}
	return nil
}

func missingFrom(list, wanted []string) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(item string) bool { return slices.Contains(list, item) })
}

var clientAuthNames = map[tls.ClientAuthType]string{
	tls.NoClientCert: "none", tls.VerifyClientCertIfGiven: "requested", tls.RequireAndVerifyClientCert: "required",
}

// compareTLS connects without a certificate, which shows whether one is required.
func (r *Report) compareTLS(ctx context.Context, l *authn.Listener, address string) error {
	var seen security.Sighting
	_, err := ask[*kmsg.ApiVersionsResponse](ctx, address, security.Client{Encrypt: l.Stores().Twin(&seen, false)}, &kmsg.ApiVersionsRequest{})
	theirs := tls.NoClientCert
	switch {
	case errors.Is(err, security.ErrOtherCertificate):
		r.differs("on listener %s the running broker serves %s, and klamm would serve %s",
			l.Name, security.Describe(seen.Leaf), security.Describe(l.Stores().Served()[0]))
		return err
	case isDown(err), err != nil && !seen.AsksForCertificate:
		return err
	case err != nil:
		theirs = tls.RequireAndVerifyClientCert
	case seen.AsksForCertificate:
		theirs = tls.VerifyClientCertIfGiven
	}
	if ours := l.Security().TLS.ClientAuth; ours != theirs {
		r.differs("on listener %s the running broker has ssl.client.auth=%s, and klamm would have %s", l.Name, clientAuthNames[theirs], clientAuthNames[ours])
	} else if len(seen.Authorities) > 0 {
		ours := l.Stores().Trust.Subjects()
		if lost := namesMissingFrom(ours, seen.Authorities); len(lost) > 0 {
			r.differs("on listener %s the running broker trusts %s, and klamm would not", l.Name, some(lost))
		}
		if gained := namesMissingFrom(seen.Authorities, ours); len(gained) > 0 {
			r.differs("on listener %s klamm would trust %s, and the running broker does not", l.Name, some(gained))
		}
	}
	return nil
}

func namesMissingFrom(subjects, wanted [][]byte) (names []string) {
	for _, subject := range wanted {
		if !slices.ContainsFunc(subjects, func(other []byte) bool { return bytes.Equal(other, subject) }) {
			names = append(names, security.NameOf(subject))
		}
	}
	return names
}

// comparePlainUsers logs in as each user. Those of SCRAM need no such check, since they are in ZooKeeper.
func (r *Report) comparePlainUsers(ctx context.Context, l *authn.Listener, address string, how security.Client) error {
	const mostRefusals = 10 // Kafka delays and logs each
	passwords, err := l.PlainUsers()
	if err != nil {
		return err
	}
	users := slices.Sorted(maps.Keys(passwords))
	var refused []string
	for _, user := range users {
		if user == "" || passwords[user] == "" || len(refused) == mostRefusals {
			continue
		}
		how.Login = plain.Auth{User: user, Pass: passwords[user]}.AsMechanism()
		if _, err := ask[*kmsg.ApiVersionsResponse](ctx, address, how, &kmsg.ApiVersionsRequest{}); isDown(err) {
			return err
		} else if err != nil {
			refused = append(refused, user)
		}
	}
	if len(refused) > 0 {
		r.differs("on listener %s the running broker refuses the PLAIN passwords that these settings have for %s", l.Name, some(refused))
	} else {
		r.Note(Predecessor, "the running broker does not tell who its PLAIN users are; on listener %s klamm would let in only these: %s", l.Name, some(users))
	}
	return nil
}
