package kerberos

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/klamm/klamm/coordinator/trouble"
)

// ErrCannotLogIn says that a listener's principal can get no ticket for itself, by design.
var ErrCannotLogIn = errors.New("the principal has isInitiator=false, or names no host")

// Principal is the one whose tickets the listener takes, quoted.
func (a *Acceptor) Principal() string { return a.keytab.owner.String() }

// Check finds out whether the keytab opens the tickets that the KDC gives clients now.
func (a *Acceptor) Check(ctx context.Context) error {
	_, first, err := a.AsClient(ctx)
	if errors.Is(err, ErrCannotLogIn) {
		return nil
	} else if err == nil {
		_, _, err = a.Begin().Step(first)
	}
	return err
}

// AsClient starts a login to whoever serves this listener's principal, as that principal.
func (a *Acceptor) AsClient(ctx context.Context) (*ClientExchange, []byte, error) {
	own := a.keytab.owner
	if a.options.AcceptsOnly || len(own.NameString) != 2 {
		return nil, nil, ErrCannotLogIn
	}
	ctx, cancel := context.WithTimeout(ctx, ticketWait)
	defer cancel()
	k := kdcClient{a.config, net.DefaultResolver, trouble.Reporter{}}
	t, err := (&login{keytab: a.keytab}).withKeytab(ctx, k)
	if err != nil {
		return nil, nil, err
	}
	if t, err = k.serviceTicket(ctx, t, own); err != nil {
		return nil, nil, fmt.Errorf("asking for a ticket as a client would: %w", err)
	}
	return newClientExchange(t, func() {})
}
