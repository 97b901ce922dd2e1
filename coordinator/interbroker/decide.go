package interbroker

// Record is what ZooKeeper keeps, so that the protocol is known while the Java brokers are down.
type Record struct {
	Protocol Protocol `json:"protocol"`
	// FirstShown is Evidence.AtLeast at the time when the record was created.
	FirstShown Protocol `json:"first_shown"`
}

// Evidence is what a starting broker can learn of the cluster's protocol.
type Evidence struct {
	// Recorded is nil until a klamm broker has started in the cluster.
	Recorded *Record
	// AtLeast and AtMost bound the protocol of the controllers that wrote /feature and the topics' znodes.
	AtLeast, AtMost Protocol
	// Setting is this broker's inter.broker.protocol.version, or nil.
	Setting *Protocol
	// Peers are the protocols that running Java brokers have reported. PeerSilent says that one has not.
	Peers      []Protocol
	PeerSilent bool
}

// Decide returns the cluster's protocol. In doubt it takes the older one, which every broker can speak.
//
// Latest is final. Any other protocol falls to that of an older Java broker, and rises only once a Java
// controller has left signs of a newer one. A setting counts only for the first klamm broker, so that a
// wrong file cannot end the migration.
func (e Evidence) Decide() Record {
	record := Record{Protocol: e.AtLeast, FirstShown: e.AtLeast}
	switch {
	case e.Recorded != nil && e.Recorded.Protocol == Latest:
		return *e.Recorded
	case e.Recorded != nil:
		if record = *e.Recorded; e.AtLeast > record.FirstShown && e.AtLeast < Latest {
			record.Protocol = max(record.Protocol, e.AtLeast)
		}
	case e.Setting != nil && *e.Setting <= e.AtMost:
		record.Protocol = *e.Setting
	case len(e.Peers) > 0 && !e.PeerSilent:
		record.Protocol = Latest
	}
	for _, peer := range e.Peers {
		record.Protocol = min(record.Protocol, peer)
	}
	return record
}
