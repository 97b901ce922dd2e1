package wire

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func frameOf(t testing.TB, request kmsg.Request) []byte {
	t.Helper()
	frame, err := AppendRequest(nil, 9, "c", request)
	if err != nil {
		t.Fatal(err)
	}
	return frame[SizeBytes:]
}

func TestStopReplicaHasKafkasLayout(t *testing.T) {
	want := []byte{
		0, 5, 0, 4, 0, 0, 0, 9, 0, 1, 'c', 0, // header
		0, 0, 0, 3, // controller id
		0,          // KRaft flag
		0, 0, 0, 7, // controller epoch
		0, 0, 0, 0, 0, 0, 0, 11, 1, 0,
	}
	got := frameOf(t, &kmsg.StopReplicaRequest{Version: 4, ControllerID: 3, ControllerEpoch: 7, BrokerEpoch: 11})
	if !bytes.Equal(got, want) {
		t.Fatalf("sent % x\nwant % x", got, want)
	}
	_, request, err := DecodeRequest(want)
	if r, _ := request.(*kmsg.StopReplicaRequest); err != nil || r.ControllerEpoch != 7 || r.IsKRaftController {
		t.Fatalf("decoded %+v, %v", request, err)
	}
}

func TestControlledShutdownV0HasNoClientID(t *testing.T) {
	_, request, err := DecodeRequest([]byte{0, 7, 0, 0, 0, 0, 0, 1, 0, 0, 0, 42})
	if r, _ := request.(*kmsg.ControlledShutdownRequest); err != nil || r.BrokerID != 42 {
		t.Fatalf("decoded %+v, %v", request, err)
	}
}

func TestALargeProduceIsCountedBeforeItIsDecoded(t *testing.T) {
	for version := range int16(12) {
		request := &kmsg.ProduceRequest{Version: version, TransactionID: new("t"), Topics: []kmsg.ProduceRequestTopic{
			{Topic: "a", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: make([]byte, 1<<20)}, {Partition: 1}}},
			{Topic: "b"},
		}}
		if _, _, err := DecodeRequest(frameOf(t, request)); err != nil {
			t.Fatalf("v%d: %v", version, err)
		}
		request.Topics[1].Partitions = make([]kmsg.ProduceRequestTopicPartition, maxProduceElements)
		if _, _, err := DecodeRequest(frameOf(t, request)); err == nil || !strings.Contains(err.Error(), "more than") {
			t.Fatalf("v%d: %v", version, err)
		}
	}
}

func TestASplicedFetchEqualsAPlainOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var frame FetchFrame
	for round := range 360 {
		response := &kmsg.FetchResponse{Version: int16(round % 18), SessionID: random.Int32()}
		var records [][]byte
		var lengths []int
		for range random.IntN(4) {
			topic := kmsg.FetchResponseTopic{Topic: "topic", TopicID: [16]byte{1, 0xff}}
			for range random.IntN(4) {
				p := kmsg.NewFetchResponseTopicPartition()
				p.HighWatermark, p.DivergingEpoch.Epoch = random.Int64(), random.Int32N(3)-1
				p.RecordBatches = bytes.Repeat([]byte{byte(round)}, random.IntN(3)*random.IntN(20_000))
				topic.Partitions = append(topic.Partitions, p)
				records, lengths = append(records, p.RecordBatches), append(lengths, len(p.RecordBatches))
			}
			response.Topics = append(response.Topics, topic)
		}
		want, _ := AppendResponse(nil, 5, response)
		if err := frame.Encode(5, response, lengths); err != nil {
			t.Fatal(err)
		}
		var got []byte
		from := 0
		for i, gap := range frame.Gaps {
			got, from = append(append(got, frame.Bytes[from:gap]...), records[i]...), gap
		}
		if got = append(got, frame.Bytes[from:]...); !bytes.Equal(got, want) {
			t.Fatalf("round %d differs", round)
		}
	}
}

func TestAnOverlongStringIsAnError(t *testing.T) {
	response := &kmsg.DescribeClusterResponse{ClusterID: strings.Repeat("x", 40_000)}
	if _, err := AppendResponse(nil, 1, response); err == nil {
		t.Fatal("encoded a string that no client can read")
	}
}

func TestARequestWithAnOverlongStringIsRefused(t *testing.T) {
	name := strings.Repeat("x", math.MaxInt16)
	for _, request := range []kmsg.Request{
		&kmsg.ProduceRequest{Version: 9, Topics: []kmsg.ProduceRequestTopic{{Topic: name}}},
		&kmsg.ListOffsetsRequest{Version: 7, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: name}}},
	} {
		frame := frameOf(t, request)
		if _, _, err := DecodeRequest(frame); err != nil {
			t.Fatal(err)
		}
		longer := bytes.Replace(frame, []byte("\x80\x80\x02x"), []byte("\x81\x80\x02xx"), 1)
		if _, _, err := DecodeRequest(longer); !errors.Is(err, errLongString) {
			t.Fatalf("%T: %v", request, err)
		}
	}
}

func FuzzDecodeRequest(f *testing.F) {
	for key := range int16(68) {
		if request := kmsg.RequestForKey(key); request != nil {
			f.Add(frameOf(f, request))
			request.SetVersion(request.MaxVersion())
			f.Add(frameOf(f, request))
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		header, request, err := DecodeRequest(frame)
		if err == nil && (request.Key() != header.Key || request.GetVersion() != header.Version) {
			t.Fatalf("header %+v gave %T v%d", header, request, request.GetVersion())
		}
	})
}
