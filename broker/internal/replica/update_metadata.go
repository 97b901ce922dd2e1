package replica

import "github.com/twmb/franz-go/pkg/kmsg"

// UpdateMetadata updates the metadata cache, from which clients' Metadata requests are answered.
func (m *Manager) UpdateMetadata(request *kmsg.UpdateMetadataRequest) *kmsg.UpdateMetadataResponse {
	m.stateChangeMu.Lock()
	defer m.stateChangeMu.Unlock()
	response := kmsg.NewPtrUpdateMetadataResponse()
	requestErr := m.checkAndRecordRequest(request.ControllerID, request.ControllerEpoch, request.BrokerEpoch, &request.UnknownTags, false)
	if requestErr != nil {
		response.ErrorCode = requestErr.Code
		return response
	}
	if deleted := m.options.Metadata.Update(request); len(deleted) > 0 {
		m.announceDeletions(request)
		for _, o := range m.observers {
			o.Deleted(deleted)
		}
	}
	if !m.hasMetadata && m.options.MayHaveLostWrites {
		m.findAbsentLogs()
	}
	m.hasMetadata = true
	return response
}
