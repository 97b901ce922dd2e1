package settings

var tokensSection = &section{title: "Delegation tokens", support: honoured, note: "See [Security](security.md#delegation-tokens)."}

// The settings under "Delegation tokens" in docs/settings.md.
var (
	delegationTokenSecretKey           = Text{tokensSection.add(row{"delegation.token.secret.key", password, none, anything, static, "Switches delegation tokens on. It must be the same on every broker, and changing it voids every token."})}
	delegationTokenMasterKey           = Text{tokensSection.add(row{"delegation.token.master.key", password, none, anything, static, "Its name before Kafka 2.8, which counts only if the new one is unset."})}
	DelegationTokenMaxLifetime         = Span{tokensSection.add(row{"delegation.token.max.lifetime.ms", long, "604800000", atLeast(1), static, "How long a token can be kept alive by renewing it."})}
	DelegationTokenExpiryTime          = Span{tokensSection.add(row{"delegation.token.expiry.time.ms", long, "86400000", atLeast(1), static, "How long a token lasts from its creation, or from a renewal that names no period."})}
	DelegationTokenExpiryCheckInterval = Span{tokensSection.add(row{"delegation.token.expiry.check.interval.ms", long, "3600000", atLeast(1), static, "How often the controller removes the tokens that have run out. They are refused before that."})}
)

// DelegationTokenSecret returns the secret under either of its names, or "" if there are to be no tokens.
func (s *Settings) DelegationTokenSecret() string {
	if s.IsSet(delegationTokenSecretKey) {
		return s.String(delegationTokenSecretKey)
	}
	return s.String(delegationTokenMasterKey)
}

// isTokenSecret tells the passwords that must give the same bytes as on a Java broker, with nothing to show it
// at start-up if they do not.
func isTokenSecret(name string) bool {
	return name == delegationTokenSecretKey.name || name == delegationTokenMasterKey.name
}
