package kerberos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/iana"
	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/iana/msgtype"
	"github.com/jcmturner/gokrb5/v8/iana/patype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/klamm/klamm/coordinator/trouble"
)

// maxReferrals bounds the realms on the way to a service.
const maxReferrals = 10

// errRefused marks a login that a KDC has turned down, as opposed to one that none has answered.
var errRefused = errors.New("the login is refused")

func (k kdcClient) newRequest(kind int, server name, enctypes []int32, options ...int) messages.KDCReqFields {
	body := messages.KDCReqBody{
		KDCOptions: types.NewKrbFlags(), Realm: server.realm, SName: server.PrincipalName,
		Till: time.Now().UTC().Add(k.ticketLifetime), Nonce: int(random31()), EType: enctypes,
	}
	types.SetFlags(&body.KDCOptions, options)
	return messages.KDCReqFields{PVNO: iana.PVNO, MsgType: kind, ReqBody: body}
}

// logIn gets a ticket-granting ticket with a keytab (RFC 4120, section 3.1).
func (k kdcClient) logIn(ctx context.Context, client name, ring *keyring) (*ticket, error) {
	enctypes := slices.DeleteFunc(slices.Clone(k.forLogin), func(id int32) bool { return len(ring.ofType(id)) == 0 })
	if len(enctypes) == 0 {
		return nil, fmt.Errorf("%w: the keytab's keys, such as that for %s, are of no type that krb5.conf allows", errRefused, enctypeName(ring.keys[0].KeyType))
	}
	// A KDC picks the first type that it has. If that were one which only an old version has, it would be the wrong key.
	slices.SortStableFunc(enctypes, func(a, b int32) int { return int(ring.ofType(b)[0].version) - int(ring.ofType(a)[0].version) })
	request := messages.ASReq{KDCReqFields: k.newRequest(msgtype.KRB_AS_REQ, ticketGranter(client.realm, client.realm), enctypes)}
	request.ReqBody.CName = client.PrincipalName
	encoded, err := k.send(ctx, client.realm, request.Marshal)
	if demand, ok := errors.AsType[*kdcError](err); ok && demand.ErrorCode == errorcode.KDC_ERR_PREAUTH_REQUIRED {
		// The newest key may have been put in the keytab ahead of its time, so the one before it is tried too.
		keys := ring.ofType(preferredEnctype(demand, enctypes))
		for _, key := range keys[:min(len(keys), 2)] {
			if request.PAData, err = encryptedTimestamp(key.key); err == nil {
				encoded, err = k.send(ctx, client.realm, request.Marshal)
			}
			if !hasCode(err, errorcode.KDC_ERR_PREAUTH_FAILED) {
				break
			}
		}
	}
	var reply messages.ASRep
	if _, refused := errors.AsType[*kdcError](err); refused && !hasCode(err, errorcode.KRB_AP_ERR_SKEW) {
		return nil, fmt.Errorf("%w: %w", errRefused, err)
	} else if err != nil {
		return nil, err
	} else if err := decode(reply.Unmarshal, encoded); err != nil {
		return nil, err
	}
	for _, key := range ring.ofType(reply.EncPart.EType) {
		if plain := decrypt(reply.EncPart, key.key, keyusage.AS_REP_ENCPART); plain != nil {
			return k.ticketIn(&reply.KDCRepFields, plain, request.ReqBody)
		}
	}
	return nil, fmt.Errorf("%w: no key in the keytab opens the reply", errRefused)
}

func (k kdcClient) send(ctx context.Context, realm string, marshal func() ([]byte, error)) ([]byte, error) {
	request, err := marshal()
	if err != nil {
		return nil, err
	}
	return k.ask(ctx, realm, request)
}

// preferredEnctype returns the first of ours that the KDC names in its demand for pre-authentication.
func preferredEnctype(demand *kdcError, ours []int32) int32 {
	var methods types.PADataSequence
	_ = decode(methods.Unmarshal, demand.EData) // the hint is optional
	for _, method := range methods {
		var hints types.ETypeInfo2
		if method.PADataType == patype.PA_ETYPE_INFO2 && decode(hints.Unmarshal, method.PADataValue) == nil {
			if i := slices.IndexFunc(hints, func(hint types.ETypeInfo2Entry) bool { return slices.Contains(ours, hint.EType) }); i >= 0 {
				return hints[i].EType
			}
		}
	}
	return ours[0]
}

func encryptedTimestamp(k key) (types.PADataSequence, error) {
	now, err := types.GetPAEncTSEncAsnMarshalled()
	if err != nil {
		return nil, err
	}
	data, err := encrypt(now, k, keyusage.AS_REQ_PA_ENC_TIMESTAMP)
	if err != nil {
		return nil, err
	}
	value, err := data.Marshal()
	return types.PADataSequence{{PADataType: patype.PA_ENC_TIMESTAMP, PADataValue: value}}, err
}

// ticketIn checks the decrypted part of a reply against its request.
func (k kdcClient) ticketIn(reply *messages.KDCRepFields, plain []byte, asked messages.KDCReqBody) (*ticket, error) {
	var part messages.EncKDCRepPart
	if err := decode(part.Unmarshal, plain); err != nil {
		return nil, err
	}
	t := &ticket{
		sealed: reply.Ticket, key: part.Key, client: name{reply.CName, reply.CRealm}, server: name{part.SName, part.SRealm},
		end: part.EndTime, renewTill: part.RenewTill,
	}
	now, issued, peer := time.Now(), part.StartTime, kdcOf(asked.Realm)
	if issued.IsZero() {
		issued = part.AuthTime
	}
	switch {
	case part.Nonce != asked.Nonce:
		return nil, errors.New("the reply is to another request")
	case !isUsable(t.key) || !slices.Contains(asked.EType, t.key.KeyType):
		return nil, fmt.Errorf("the session key is not of a type that was asked for, but %s", enctypeName(t.key.KeyType))
	case issued.Sub(now).Abs() > k.skew:
		err := fmt.Errorf("its clock is %s, and clockskew is %v", offset(issued, now), k.skew)
		k.trouble.Report(trouble.ClockSkew, peer, err)
		return nil, err
	}
	k.trouble.Clear(peer, trouble.ClockSkew)
	return t, nil
}

// exchange shows a ticket-granting ticket to the KDC that takes it, for a ticket to a service (RFC 4120, section 3.3).
func (k kdcClient) exchange(ctx context.Context, tgt *ticket, server name, options ...int) (*ticket, error) {
	server.realm = tgt.server.grantsFor()
	request := messages.TGSReq{KDCReqFields: k.newRequest(msgtype.KRB_TGS_REQ, server, k.forServices, options...)}
	encoded, err := k.send(ctx, server.realm, func() ([]byte, error) {
		presented, err := tgt.presentFor(&request.ReqBody)
		if err != nil {
			return nil, err
		}
		request.PAData = types.PADataSequence{{PADataType: patype.PA_TGS_REQ, PADataValue: presented}}
		return request.Marshal()
	})
	var reply messages.TGSRep
	if _, refused := errors.AsType[*kdcError](err); refused {
		return nil, fmt.Errorf("%s gives no ticket for %s: %w", kdcOf(server.realm), server, err)
	} else if err != nil {
		return nil, err
	} else if err := decode(reply.Unmarshal, encoded); err != nil {
		return nil, err
	}
	return k.ticketIn(&reply.KDCRepFields, decrypt(reply.EncPart, tgt.key, keyusage.TGS_REP_ENCPART_SESSION_KEY), request.ReqBody)
}

// presentFor returns an AP-REQ that signs the body of a request to the KDC.
func (t *ticket) presentFor(body *messages.KDCReqBody) ([]byte, error) {
	signed, err := body.Marshal()
	if err != nil {
		return nil, err
	}
	cipher, err := crypto.GetEtype(t.key.KeyType)
	if err != nil {
		return nil, err
	}
	proof, err := types.NewAuthenticator(t.client.realm, t.client.PrincipalName)
	if err != nil {
		return nil, err
	}
	proof.Cksum.CksumType = cipher.GetHashID()
	if proof.Cksum.Checksum, err = cipher.GetChecksumHash(t.key.KeyValue, signed, keyusage.TGS_REQ_PA_TGS_REQ_AP_REQ_AUTHENTICATOR_CHKSUM); err != nil {
		return nil, err
	}
	return t.present(&proof, keyusage.TGS_REQ_PA_TGS_REQ_AP_REQ_AUTHENTICATOR)
}

// serviceTicket first gets to the service's realm, and then follows any referral from there (RFC 6806).
func (k kdcClient) serviceTicket(ctx context.Context, tgt *ticket, service name) (t *ticket, err error) {
	path := k.realmsTowards(tgt.client.realm, service.realm)
	for range 2 * maxReferrals {
		if at := slices.Index(path, tgt.server.grantsFor()); at >= 0 {
			path = path[at+1:]
		}
		if len(path) > 0 {
			t, err = k.exchange(ctx, tgt, ticketGranter(path[0], ""))
		} else {
			t, err = k.exchange(ctx, tgt, service, flags.Canonicalize)
		}
		if err != nil || t.server.grantsFor() == "" {
			return t, err
		}
		tgt = t
	}
	return nil, fmt.Errorf("the KDCs refer to each other in a circle for %s", service)
}
