package kerberos

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana"
	"github.com/jcmturner/gokrb5/v8/iana/asnAppTag"
	"github.com/jcmturner/gokrb5/v8/iana/chksumtype"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/iana/msgtype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/trouble"
)

// Acceptor is the server's half of GSSAPI on one listener.
type Acceptor struct {
	options Options
	config  *config
	keytab  *keytabFile
	rules   rules
	replays *ReplayCache
	trouble trouble.Reporter
	logger  zerolog.Logger
}

// NewAcceptor reads krb5.conf and the keytab. nameRules is sasl.kerberos.principal.to.local.rules.
func NewAcceptor(o Options, nameRules string, replays *ReplayCache, report trouble.Reporter, logger zerolog.Logger) (a *Acceptor, err error) {
	if !o.UseKeytab || o.Principal == "" {
		return nil, errors.New("to check clients' tickets, the Krb5LoginModule needs useKeyTab=true, keyTab and principal")
	}
	a = &Acceptor{options: o, replays: replays, trouble: report, logger: logger}
	if a.rules, err = parseRules(nameRules); err != nil {
		return nil, err
	}
	if a.config, err = readConfig(o); err != nil {
		return nil, err
	}
	if a.keytab, err = newKeytabFile(o, a.config); err != nil {
		return nil, err
	}
	if _, err = a.keytab.load(trouble.Reporter{}); err != nil { // the settings may only be under trial
		return nil, err
	}
	return a, nil
}

func (a *Acceptor) keys() *keyring {
	ring, err := a.keytab.load(a.trouble)
	if err != nil {
		a.logger.Error().Err(err).Msg("cannot load a changed keytab; the keys that it had stay in use")
	}
	return ring
}

// Maintain notices a changed keytab before a login does.
func (a *Acceptor) Maintain() { a.keys() }

// Stop withdraws the reports of the keytab.
func (a *Acceptor) Stop() { a.trouble.Clear(a.keytab.String()) }

// Begin starts one login.
func (a *Acceptor) Begin() *ServerExchange { return &ServerExchange{acceptor: a} }

// ServerExchange is the server's half of one login. It takes a ticket, proves itself if the client asks it
// to, and offers no security layer. The client's signed answer to that ends the login.
type ServerExchange struct {
	acceptor *Acceptor
	client   name
	context  *securityContext // nil until the ticket has been accepted
	offered  bool
}

// Step answers the client's next message. It returns a user once the client has authenticated.
func (e *ServerExchange) Step(message []byte) (reply []byte, user string, err error) {
	switch {
	case e.context == nil:
		if reply, err = e.accept(message); err != nil || reply != nil {
			return reply, "", err
		}
	case e.offered:
		if err := e.context.checkLayer(message); err != nil {
			return nil, "", fmt.Errorf("%s: %w", e.client, err)
		}
		user, err = e.acceptor.rules.userOf(e.client, e.acceptor.config.defaultRealm)
		return nil, user, err
	case len(message) > 0:
		return nil, "", errMalformed
	}
	e.offered = true
	reply, err = e.context.wrapLayer()
	return reply, "", err
}

// accept checks a request as RFC 4120, section 3.2.3 prescribes. It returns a reply only to a client that
// wants one. As in Java, the addresses and authorization data in a ticket, such as a PAC, count for nothing.
func (e *ServerExchange) accept(token []byte) (reply []byte, err error) {
	a := e.acceptor
	r, err := parseRequest(token)
	if err != nil {
		return nil, err
	}
	ticket, err := a.openTicket(r)
	if err != nil {
		return nil, err
	}
	e.client = name{ticket.CName, ticket.CRealm}
	proof, err := a.openAuthenticator(r, ticket)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e.client, err)
	}
	context := &securityContext{key: ticket.Key, acceptor: true, sequence: uint32(proof.SeqNumber)}
	if proof.SubKey.KeyType != 0 {
		context.key = proof.SubKey
	}
	if binary.LittleEndian.Uint32(proof.Cksum.Checksum[checksumFlagsAt:])&mutualFlag != 0 {
		if reply, err = answer(proof, ticket.Key, context); err != nil {
			return nil, err
		}
	}
	if err := a.checkTimes(e.client, r, ticket, proof, context.acceptorKey); err != nil {
		return nil, fmt.Errorf("%s: %w", e.client, err)
	}
	e.context = context
	return reply, nil
}

// openTicket goes by the key alone, as Java does: Active Directory has one key for all of an account's
// service names, in any letter case.
func (a *Acceptor) openTicket(r request) (*messages.EncTicketPart, error) {
	if err := a.config.checkEnctype(r.ticket.EType, "the ticket"); err != nil {
		return nil, err
	}
	ring, version := a.keys(), uint32(r.ticket.KVNO)
	for _, k := range ring.candidates(r.ticket.EType, version) {
		if plain := decrypt(r.ticket, k.key, keyusage.KDC_REP_TICKET); plain != nil {
			ticket := new(messages.EncTicketPart)
			return ticket, decode(ticket.Unmarshal, plain)
		}
	}
	own, newest := a.keytab.owner, ring.keys[0].version
	switch {
	case !strings.EqualFold(r.service.text(), own.text()):
		return nil, fmt.Errorf("the ticket is for %s, but this listener is %s", r.service, own)
	case version < newest:
		return nil, fmt.Errorf("the ticket is for version %d of the key of %s, which %s no longer has", version, own, a.keytab)
	}
	err := fmt.Errorf("no key of %s, whose newest has version %d, opens a client's ticket for version %d in %s", own, newest, version, enctypeName(r.ticket.EType))
	a.trouble.Report(trouble.Refused, a.keytab.String(), err)
	return nil, fmt.Errorf("%s may be stale: %w", a.keytab, err)
}

// checksumFlagsAt is past the channel bindings, which Kafka does not use (RFC 4121, section 4.1.1).
const checksumFlagsAt, checksumBytes = 20, 24

func (a *Acceptor) openAuthenticator(r request, ticket *messages.EncTicketPart) (*types.Authenticator, error) {
	if err := a.config.checkKey(ticket.Key, "the session key"); err != nil {
		return nil, err
	}
	proof := new(types.Authenticator)
	plain := decrypt(r.authenticator, ticket.Key, keyusage.AP_REQ_AUTHENTICATOR)
	switch {
	case plain == nil:
		return nil, errors.New("the client does not have the ticket's session key")
	case decode(proof.Unmarshal, plain) != nil, proof.Cksum.CksumType != chksumtype.GSSAPI, len(proof.Cksum.Checksum) < checksumBytes:
		return nil, errMalformed
	case !(name{proof.CName, proof.CRealm}).equal(name{ticket.CName, ticket.CRealm}):
		return nil, fmt.Errorf("the client claims to be %s", name{proof.CName, proof.CRealm})
	case proof.SubKey.KeyType != 0:
		return proof, a.config.checkKey(proof.SubKey, "the client's subkey")
	}
	return proof, nil
}

func (a *Acceptor) checkTimes(client name, r request, ticket *messages.EncTicketPart, proof *types.Authenticator, proved bool) error {
	now, skew := time.Now(), a.config.skew
	stamp, start := proof.CTime.Add(time.Duration(proof.Cusec)*time.Microsecond), ticket.StartTime
	if start.IsZero() {
		start = ticket.AuthTime
	}
	skewed := func(err error) error {
		a.trouble.Report(trouble.ClockSkew, "the client "+client.String(), err)
		return err
	}
	switch {
	case stamp.Sub(now).Abs() > skew:
		return skewed(fmt.Errorf("its clock is %s, and clockskew is %v", offset(stamp, now), skew))
	case ticket.Flags.At(flags.Invalid) == 1:
		return errors.New("the ticket is postdated, and has not been validated")
	case start.Sub(now) > skew:
		return skewed(fmt.Errorf("its ticket is from a KDC whose clock is %s; %w", offset(start, now), ErrTransient))
	case now.Sub(ticket.EndTime) > skew:
		return fmt.Errorf("the ticket expired at %s", ticket.EndTime.UTC().Format(time.RFC3339))
	}
	err := a.replays.admit(client, r.authenticator.Cipher, stamp, skew, proved)
	if errors.Is(err, errForgotten) {
		if err = fmt.Errorf("its clock is %s, so %w", offset(stamp, now), err); now.Sub(stamp) > harmlessLag {
			return skewed(err)
		}
	}
	return err
}

// harmlessLag is how far a client's clock may be behind before its wait after a restart counts as trouble.
const harmlessLag = 10 * time.Second

// offset compares another clock with this one.
func offset(theirs, ours time.Time) string {
	d := theirs.Sub(ours)
	if d < 0 {
		return fmt.Sprintf("%v behind this machine's", d.Abs().Round(time.Second))
	}
	return fmt.Sprintf("%v ahead of this machine's", d.Round(time.Second))
}

// answer returns an AP-REP, and gives the context a new key. No recorded answer can be signed with that,
// so the exchange cannot be replayed. MIT's clients would ignore such a key for RC4.
func answer(proof *types.Authenticator, sessionKey key, context *securityContext) ([]byte, error) {
	context.sequence = random31()>>1 | 1 // old peers mishandle high numbers, and the encoder leaves out 0
	part := messages.EncAPRepPart{CTime: proof.CTime, Cusec: proof.Cusec, SequenceNumber: int64(context.sequence)}
	if context.key.KeyType != etypeID.RC4_HMAC {
		context.key, context.acceptorKey = newKeyLike(context.key), true
		part.Subkey = context.key
	}
	plain, err := marshal(part, asnAppTag.EncAPRepPart)
	if err != nil {
		return nil, errMalformed // the client's time cannot be written
	}
	reply := messages.APRep{PVNO: iana.PVNO, MsgType: msgtype.KRB_AP_REP}
	if reply.EncPart, err = encrypt(plain, sessionKey, keyusage.AP_REP_ENCPART); err != nil {
		return nil, err
	}
	encoded, err := marshal(reply, asnAppTag.APREP)
	return frame(replyToken, encoded), err
}

func random31() uint32 { return binary.BigEndian.Uint32(randomBytes(4)) >> 1 }
