package wire

import "github.com/twmb/franz-go/pkg/kmsg"

// StopReplica v4 opens with controller id, KRaft flag, controller epoch. kmsg
// has the last two the other way round, and a Java broker accepts the garbled
// epoch and then refuses every controller, so the bytes are moved here.
const stopReplicaPrefixBytes = 9

func swapsStopReplicaFields(request kmsg.Request) bool {
	return request.Key() == kmsg.StopReplica.Int16() && request.GetVersion() >= 4
}

func stopReplicaFromKafka(body []byte) {
	flag := body[4]
	copy(body[4:8], body[5:9])
	body[8] = flag
}

func stopReplicaToKafka(body []byte) {
	flag := body[8]
	copy(body[5:9], body[4:8])
	body[4] = flag
}
