package trouble

// The peers that the doctor knows. BrokerAt is followed by the address that was dialled, Keytab by a path,
// and Service by a principal.
const (
	ZooKeeper   = "ZooKeeper"
	BrokerAt    = "the broker at "
	Keytab      = "the keytab "
	TicketCache = "the ticket cache"
	Service     = "the Kerberos service "
)

// Report is what a broker tells the doctor of its logins, in tagged.LoginTrouble.
type Report struct {
	Broker int32 `json:"broker"`
	// Listener is the one on which the broker was asked.
	Listener string  `json:"listener"`
	Entries  []Entry `json:"entries"`
	// TokenSecret is equal on brokers that have the same secret for delegation tokens, and empty on one that
	// has none. It is too short to confirm a guess of the secret.
	TokenSecret string `json:"token_secret"`
}
