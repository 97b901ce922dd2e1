package status

// Carried is the bytes of records that clients have written to and read from one replica since it was
// opened. Two readings give a partition's traffic.
type Carried struct {
	ID
	Produced int64 `json:"produced"`
	Consumed int64 `json:"consumed"`
}
