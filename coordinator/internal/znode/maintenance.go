package znode

import "encoding/json"

// MaintenancePath lists the brokers that are in maintenance.
const MaintenancePath = "/klamm/maintenance"

type maintenanceJSON struct {
	Version int     `json:"version"`
	Brokers []int32 `json:"brokers"`
}

// EncodeMaintenance encodes MaintenancePath.
func EncodeMaintenance(brokers []int32) []byte {
	return encode(maintenanceJSON{1, append([]int32{}, brokers...)})
}

// DecodeMaintenance reads MaintenancePath.
func DecodeMaintenance(data []byte) ([]int32, error) {
	var j maintenanceJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return nil, err
	}
	return j.Brokers, nil
}

func explainMaintenance(data []byte) (string, error) {
	brokers, err := DecodeMaintenance(data)
	return "brokers in maintenance: " + listIDs(brokers), err
}
