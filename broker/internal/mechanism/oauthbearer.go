package mechanism

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm/klamm/broker/internal/oauth"
)

// OAuthBearer is the name of the mechanism of OAuth.
const OAuthBearer = "OAUTHBEARER"

var oauthBearerMechanism = Mechanism{Name: OAuthBearer, Module: oauth.Module, NewClient: newOAuthClient, NewServer: newOAuthServer}

func oauthSetup(setup Setup) (oauth.Setup, error) {
	own := slices.DeleteFunc(slices.Clone(setup.Modules), func(m Module) bool { return m.Class != oauth.Module })
	if len(own) != 1 {
		return oauth.Setup{}, fmt.Errorf("OAUTHBEARER needs exactly one %s, in the JAAS file or in sasl.jaas.config, "+
			"which on a broker is listener.name.<listener>.oauthbearer.sasl.jaas.config", oauth.Module)
	}
	return oauth.Setup{
		Options: own[0].Options, Setting: setup.Setting, Properties: setup.JVM.Properties, Variables: setup.JVM.Variables,
		IsUnknownURL: setup.IsUnknownURL, TLS: setup.TLS, Kept: setup.Kept, Logger: setup.Logger, Trouble: setup.Trouble,
	}, nil
}

func newOAuthClient(setup Setup) (sasl.Mechanism, error) {
	s, err := oauthSetup(setup)
	if err != nil {
		return nil, err
	}
	return oauth.NewLogin(s)
}

func newOAuthServer(setup Setup) (begin func() Exchange, err error) {
	s, err := oauthSetup(setup)
	if err != nil {
		return nil, err
	}
	validator, err := oauth.NewValidator(s)
	if err != nil {
		return nil, err
	}
	return func() Exchange { return &oauthExchange{validator: validator} }, nil
}

type oauthExchange struct {
	validator oauth.Validator
	refusal   error
}

// Step follows RFC 7628: a refusal is first a challenge, and an error only once the client has answered that.
func (e *oauthExchange) Step(ctx context.Context, message []byte) (reply []byte, who Identity, err error) {
	if e.refusal != nil {
		return nil, who, e.refusal
	}
	first, err := oauth.ParseMessage(message)
	if err != nil {
		return nil, who, err
	}
	grant, err := e.validator.Check(ctx, first)
	if errors.Is(err, oauth.ErrUndecided) {
		return nil, who, fmt.Errorf("%w: %w", ErrTryAgain, err)
	} else if err != nil {
		e.refusal = err
		return []byte(oauth.Refusal), who, nil
	}
	return nil, Identity{User: grant.User, Expires: grant.Expires}, nil
}
