package kerberos

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/messages"

	"github.com/klamm/klamm/coordinator/trouble"
)

const (
	// kdcTimeout is how long a realm's KDCs have to answer one request, as in Java.
	kdcTimeout = 30 * time.Second
	// nextKDCAfter is how long one has before the next is asked as well.
	nextKDCAfter = time.Second
	// slowAfter is when the wait counts as trouble.
	slowAfter = 3 * time.Second
	// maxKDCReply is four times Active Directory's largest ticket.
	maxKDCReply = 256 << 10
)

var errAway = errors.New("is away")

// kdcError is a KRB-ERROR. Nothing in it is authenticated.
type kdcError struct{ messages.KRBError }

func (e *kdcError) Error() string {
	if e.ErrorCode == errorcode.KRB_AP_ERR_SKEW {
		return "its clock is " + offset(e.STime, time.Now())
	}
	return errorcode.Lookup(e.ErrorCode)
}

// hasCode reports whether a KDC has answered with that error.
func hasCode(err error, code int32) bool {
	refusal, ok := errors.AsType[*kdcError](err)
	return ok && refusal.ErrorCode == code
}

func kdcOf(realm string) string { return fmt.Sprintf("the KDC of %.100s", realm) }

// kdcClient talks to KDCs under one reading of krb5.conf.
type kdcClient struct {
	*config
	dns     resolver
	trouble trouble.Reporter
}

// ask returns the first reply of any of a realm's KDCs. A refusal comes as a *kdcError.
func (k kdcClient) ask(ctx context.Context, realm string, request []byte) (reply []byte, err error) {
	peer := kdcOf(realm)
	reported := make(chan struct{})
	slow := time.AfterFunc(slowAfter, func() {
		k.trouble.Report(trouble.Slow, peer, fmt.Errorf("it takes over %v to answer", slowAfter))
		close(reported)
	})
	routes, err := k.routesTo(ctx, k.dns, realm)
	if err == nil {
		reply, err = askInTurn(ctx, routes, request)
	}
	if slow.Stop() {
		k.trouble.Clear(peer, trouble.Slow)
	} else {
		<-reported
	}
	if _, refused := errors.AsType[*kdcError](err); err != nil && !refused {
		k.trouble.Clear(peer, trouble.Slow)
		if ctx.Err() == nil {
			k.trouble.Report(trouble.Away, peer, err)
		}
		return nil, fmt.Errorf("%s %w: %w", peer, errAway, err)
	}
	k.trouble.Clear(peer, trouble.Away)
	if hasCode(err, errorcode.KRB_AP_ERR_SKEW) {
		k.trouble.Report(trouble.ClockSkew, peer, err)
	}
	return reply, err
}

// askInTurn starts on the next route as soon as one has failed or is slow, and leaves no goroutine behind.
func askInTurn(ctx context.Context, routes []route, request []byte) ([]byte, error) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, kdcTimeout)
	defer cancel()
	type outcome struct {
		reply []byte
		err   error
	}
	outcomes := make(chan outcome, len(routes))
	var failures []string
	for started := 0; len(failures) < len(routes); {
		var next <-chan time.Time
		if started < len(routes) {
			r := routes[started]
			asking.Go(func() {
				reply, err := r.ask(ctx, request)
				outcomes <- outcome{reply, err}
			})
			started, next = started+1, time.After(nextKDCAfter)
		}
		select {
		case <-next:
		case o := <-outcomes:
			if _, refused := errors.AsType[*kdcError](o.err); o.err == nil || refused {
				return o.reply, o.err
			}
			failures = append(failures, o.err.Error())
		}
	}
	return nil, errors.New(strings.Join(failures[:min(len(failures), 4)], "; "))
}

// ask returns a *kdcError only for a refusal that another route would give too.
func (r route) ask(ctx context.Context, request []byte) ([]byte, error) {
	const asReply, tgsReply = 0x6b, 0x6d
	reply, err := r.exchange(ctx, request)
	var refusal kdcError
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("%s %s has not answered in time", r.network, r.address)
	case err != nil:
		return nil, fmt.Errorf("%s %s: %w", r.network, r.address, err)
	case len(reply) > 0 && (reply[0] == asReply || reply[0] == tgsReply):
		return reply, nil
	case decode(refusal.Unmarshal, reply) != nil:
		return nil, fmt.Errorf("%s %s does not speak Kerberos", r.network, r.address)
	case refusal.ErrorCode == errorcode.KRB_ERR_RESPONSE_TOO_BIG, refusal.ErrorCode == errorcode.KDC_ERR_SVC_UNAVAILABLE:
		return nil, fmt.Errorf("%s %s: %s", r.network, r.address, refusal.Error())
	}
	return nil, &refusal
}

// exchange sends and receives as RFC 4120, section 7.2 prescribes.
func (r route) exchange(ctx context.Context, request []byte) ([]byte, error) {
	conn, err := new(net.Dialer).DialContext(ctx, r.network, r.address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if r.network == "udp" {
		if _, err := conn.Write(request); err != nil {
			return nil, err
		}
		reply := make([]byte, 64<<10)
		n, err := conn.Read(reply)
		return reply[:n], err
	}
	if _, err := conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(request))), request...)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size > maxKDCReply {
		return nil, fmt.Errorf("it announces a reply of %d bytes", size)
	}
	reply := make([]byte, size)
	_, err = io.ReadFull(conn, reply)
	return reply, err
}
