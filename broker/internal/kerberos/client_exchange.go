package kerberos

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana"
	"github.com/jcmturner/gokrb5/v8/iana/chksumtype"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/iana/msgtype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

// ticket is one that this process holds. It never changes once it is shared.
type ticket struct {
	sealed         messages.Ticket
	key            key
	client, server name
	end, renewTill time.Time
}

// String keeps the key out of anything that prints a ticket.
func (t *ticket) String() string { return "a ticket for " + t.server.String() }

func (t *ticket) validAt(now time.Time) bool { return t != nil && now.Before(t.end) }

// present returns an AP-REQ.
func (t *ticket) present(proof *types.Authenticator, usage uint32, options ...int) ([]byte, error) {
	plain, err := proof.Marshal()
	if err != nil {
		return nil, err
	}
	r := messages.APReq{PVNO: iana.PVNO, MsgType: msgtype.KRB_AP_REQ, APOptions: types.NewKrbFlags(), Ticket: t.sealed}
	types.SetFlags(&r.APOptions, options)
	if r.EncryptedAuthenticator, err = encrypt(plain, t.key, usage); err != nil {
		return nil, err
	}
	return r.Marshal()
}

// ClientExchange is the client's half of one login. The server must prove that it has the service's key.
type ClientExchange struct {
	ticket *ticket
	proof  types.Authenticator
	// accepted is called once the server has done so.
	accepted func()
	context  *securityContext // nil until then
}

func newClientExchange(t *ticket, accepted func()) (e *ClientExchange, first []byte, err error) {
	e = &ClientExchange{ticket: t, accepted: accepted}
	if e.proof, err = types.NewAuthenticator(t.client.realm, t.client.PrincipalName); err != nil {
		return nil, nil, err
	}
	checksum := make([]byte, checksumFlagsAt)
	checksum[0] = 16 // the length of the channel bindings' hash, which is zero
	e.proof.Cksum = types.Checksum{CksumType: chksumtype.GSSAPI, Checksum: binary.LittleEndian.AppendUint32(checksum, mutualFlag|sequenceFlag|integrityFlag)}
	e.proof.SubKey = newKeyLike(t.key)
	first, err = t.present(&e.proof, keyusage.AP_REQ_AUTHENTICATOR, flags.APOptionMutualRequired)
	return e, frame(requestToken, first), err
}

// Challenge answers the server's next message. With done, the answer is the last, and must still be sent.
func (e *ClientExchange) Challenge(message []byte) (done bool, answer []byte, err error) {
	if e.context == nil {
		if err := e.checkReply(message); err != nil {
			return false, nil, fmt.Errorf("the server has not proved that it is %s: %w", e.ticket.server, err)
		}
		e.accepted()
		return false, []byte{}, nil
	}
	if err := e.context.checkLayer(message); err != nil {
		return false, nil, err
	}
	answer, err = e.context.wrapLayer()
	return err == nil, answer, err
}

func (e *ClientExchange) checkReply(token []byte) error {
	kind, body, err := unframe(token)
	var refusal messages.KRBError
	var reply messages.APRep
	var part messages.EncAPRepPart
	switch {
	case len(token) == 0:
		return errors.New("it does not take Kerberos, or not this ticket")
	case err != nil:
		return err
	case kind == errorToken && decode(refusal.Unmarshal, body) == nil:
		return &kdcError{KRBError: refusal}
	case kind != replyToken || decode(reply.Unmarshal, body) != nil:
		return errMalformed
	case decode(part.Unmarshal, decrypt(reply.EncPart, e.ticket.key, keyusage.AP_REP_ENCPART)) != nil:
		return errors.New("its reply is not encrypted with the session key")
	case part.CTime.Unix() != e.proof.CTime.Unix() || part.Cusec != e.proof.Cusec:
		return errors.New("its reply is to another request")
	case part.Subkey.KeyType != 0 && !isUsable(part.Subkey):
		return errMalformed
	}
	e.context = &securityContext{key: e.proof.SubKey, sequence: uint32(e.proof.SeqNumber)}
	if part.Subkey.KeyType != 0 {
		e.context.key, e.context.acceptorKey = part.Subkey, true
	}
	return nil
}
