package feature

// Report is one broker's account of the features, for operators.
type Report struct {
	State
	// Obstacles has an entry for each feature that is off.
	Obstacles map[string]Obstacles `json:"obstacles"`
	// Problem says why the broker cannot keep the record current, if ZooKeeper refuses that.
	Problem string `json:"problem,omitempty"`
}
