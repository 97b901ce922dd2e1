package broker

import (
	"context"

	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/token"
)

// loadTokens reads the delegation tokens, if the broker has a secret for them.
func (a *builder) loadTokens(ctx context.Context) (err error) {
	s := a.settings
	if secret := s.DelegationTokenSecret(); secret != "" {
		a.tokens, err = token.Open(ctx, token.Options{
			ZooKeeper: a.zooKeeper, Secret: secret, Logger: a.logger,
			MaxLifetime:   s.Duration(settings.DelegationTokenMaxLifetime),
			RenewPeriod:   s.Duration(settings.DelegationTokenExpiryTime),
			SweepInterval: s.Duration(settings.DelegationTokenExpiryCheckInterval),
		})
	}
	return err
}

func (a *builder) sweepTokens() {
	if a.tokens != nil {
		a.background(func(ctx context.Context) { a.tokens.Run(ctx, a.member.IsController) })
	}
}
