package preflight

import (
	"context"
	"crypto/hmac"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/token"
	"github.com/klamm/klamm/coordinator"
)

// CheckTokens checks that the cluster's delegation tokens could be used.
func (r *Report) CheckTokens(s *settings.Settings, cluster coordinator.ClusterInfo) {
	if r.hasTokens = cluster.DelegationTokens > 0; r.hasTokens && s.DelegationTokenSecret() == "" {
		r.Block(ZooKeeper, "the cluster has delegation tokens (%d), and this broker would not let their holders in: "+
			"set delegation.token.secret.key as on the other brokers, or if none has it any more, delete the znodes under /delegation_token/tokens", cluster.DelegationTokens)
	}
}

// compareTokenSecrets asks a few brokers for their tokens, first the one to be replaced. No broker tells its
// secret, but any one HMAC shows whether it is this one's.
func (r *Report) compareTokenSecrets(ctx context.Context, s *Successor, registered []coordinator.Broker) {
	const mostAsked = 3
	secret, listener := s.Settings.DelegationTokenSecret(), s.Settings.InterBrokerListener()
	if secret == "" || !r.hasTokens {
		return
	}
	asked := slices.Clone(registered)
	if at := slices.IndexFunc(asked, func(b coordinator.Broker) bool { return b.ID == r.BrokerID }); at > 0 {
		asked[0], asked[at] = asked[at], asked[0]
	}
	asked = asked[:min(len(asked), mostAsked)]
	shown := make([][]kmsg.DescribeDelegationTokenResponseTokenDetail, len(asked))
	var asking sync.WaitGroup
	for i, b := range asked {
		if e, found := endpointOf(b, listener); found {
			asking.Go(func() {
				if response, err := ask[*kmsg.DescribeDelegationTokenResponse](ctx, hostPort(e.Host, e.Port), s.client(listener), &kmsg.DescribeDelegationTokenRequest{Version: 1}); err == nil {
					shown[i] = response.TokenDetails
				}
			})
		}
	}
	asking.Wait()
	at := slices.IndexFunc(shown, func(tokens []kmsg.DescribeDelegationTokenResponseTokenDetail) bool { return len(tokens) > 0 })
	if at < 0 {
		r.Note(Peers, "no broker shows this one a delegation token, so see for yourself that delegation.token.secret.key is the same as theirs")
	} else if t := shown[at][0]; !hmac.Equal(t.HMAC, token.HMAC(secret, t.TokenID)) {
		r.Block(Peers, `delegation.token.secret.key is not that of broker %d, so its tokens would not log in here: use the same, with \uXXXX for what is not ASCII`, asked[at].ID)
	}
}
