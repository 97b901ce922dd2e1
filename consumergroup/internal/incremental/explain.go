package incremental

// Progress is a member's progress record, for display.
type Progress struct {
	Epoch    int32              `json:"epoch"`
	Assigned map[string][]int32 `json:"assigned"`
	Revoking map[string][]int32 `json:"revoking,omitempty"`
	Waiting  bool               `json:"waiting,omitempty"`
	Paused   bool               `json:"paused,omitempty"`
}

// ExplainProgress decodes a progress record. topicName names a topic's id.
func ExplainProgress(value []byte, topicName func([16]byte) string) (*Progress, error) {
	var p progress
	if err := p.decode(value); err != nil {
		return nil, err
	}
	named := func(partitions []Partition) map[string][]int32 {
		topics := map[string][]int32{}
		for id, indexes := range byTopic(partitions) {
			topics[topicName(id)] = indexes
		}
		return topics
	}
	return &Progress{p.epoch, named(p.assigned), named(p.revoking), p.waiting, p.paused}, nil
}

// Profile is a member's profile record, for display.
type Profile struct {
	Member    string   `json:"member"`
	Instance  *string  `json:"instance,omitempty"`
	ClientID  string   `json:"client_id"`
	Host      string   `json:"host"`
	Principal string   `json:"principal"`
	Rack      *string  `json:"rack,omitempty"`
	Assignor  string   `json:"assignor,omitempty"`
	Topics    []string `json:"topics"`
	Pattern   string   `json:"pattern,omitempty"`
	// Classic is set for a member that speaks the classic protocol.
	Classic bool `json:"classic,omitempty"`
}

// ExplainProfile decodes a profile record.
func ExplainProfile(value []byte) (*Profile, error) {
	var p profile
	if err := p.decode(value, &Group{}); err != nil {
		return nil, err
	}
	return &Profile{
		p.id, p.instanceID, p.client.ID, p.client.Host, p.client.Principal, p.rackID, p.assignor,
		p.subscription.names, p.subscription.pattern, p.classic != nil,
	}, nil
}
