package wire

import (
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// lastKey is the highest API that a broker on ZooKeeper serves.
const lastKey = int16(kmsg.AllocateProducerIDs)

// servable leaves out KRaft's requests.
func servable(key int16) bool {
	return key >= 0 && key <= lastKey && (key < 52 || key > 55) && key != 58 && key != 59 && (key < 62 || key > 64)
}

// populate gives every field a value, and every array two elements.
func populate(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString("text")
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		populate(v.Index(0))
		populate(v.Index(1))
	case reflect.Struct:
		if tags, ok := v.Addr().Interface().(*kmsg.Tags); ok {
			tags.Set(99, []byte("tag"))
			return
		}
		for i := range v.NumField() {
			populate(v.Field(i))
		}
	default:
		change(v)
	}
}

func eachFullRequest(visit func(frame []byte)) {
	for key := range lastKey + 1 {
		if !servable(key) {
			continue
		}
		request := kmsg.RequestForKey(key)
		populate(reflect.ValueOf(request).Elem())
		for version := range request.MaxVersion() + 1 {
			request.SetVersion(version)
			frame, _ := AppendRequest(nil, 1, "test", request)
			visit(frame[SizeBytes:])
		}
	}
}

func TestMeasureWalksEveryRequestToItsLastByte(t *testing.T) {
	eachFullRequest(func(frame []byte) {
		h, _, body, _ := splitRequest(frame)
		if _, err := Measure(frame, false); err != nil {
			t.Errorf("%s v%d: %v", kmsg.NameForKey(h.Key), h.Version, err)
		}
		if _, err := Measure(frame[:len(frame)-1], false); err == nil && len(body) > 0 {
			t.Errorf("%s v%d: the last byte is not needed", kmsg.NameForKey(h.Key), h.Version)
		}
	})
}

func TestMeasureRefusesTooManyElements(t *testing.T) {
	for topics, refused := range map[int]bool{maxClientElements: false, maxClientElements + 1: true} {
		frame, _ := AppendRequest(nil, 1, "test", &kmsg.MetadataRequest{Version: 1, Topics: make([]kmsg.MetadataRequestTopic, topics)})
		decoded, err := Measure(frame[SizeBytes:], false)
		if refused != (err != nil) || refused && !strings.Contains(err.Error(), "more than 200000") || !refused && decoded < 32*topics {
			t.Errorf("%d topics: %d bytes, %v", topics, decoded, err)
		}
	}
	tags, _ := AppendRequest(nil, 1, "test", &kmsg.ApiVersionsRequest{Version: 3})
	tags = append(kbin.AppendUvarint(tags[:len(tags)-1], 1<<20), make([]byte, 2<<20)...)
	if _, err := Measure(tags[SizeBytes:], false); err == nil {
		t.Error("a million tags passed")
	}
}

func allocatedBy(run func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// FuzzHeaders checks that a header and the request behind it are read without a
// panic, that Measure refuses nothing that decodes, and that it foretells the cost.
func FuzzHeaders(f *testing.F) {
	eachFullRequest(func(frame []byte) { f.Add(frame) })
	f.Fuzz(func(t *testing.T, frame []byte) {
		var h Header
		var request kmsg.Request
		var err error
		cost := allocatedBy(func() { h, request, err = DecodeRequest(frame) })
		if len(frame) < MinRequestBytes || !servable(h.Key) || h.Version < 0 || h.Version > kmsg.RequestForKey(h.Key).MaxVersion() {
			return
		}
		foretold, refusal := Measure(frame, false)
		if err == nil && refusal != nil && len(frame) < maxClientElements {
			t.Fatalf("%+v decodes, but: %v", request, refusal)
		}
		if slack := 1 << 20; refusal == nil && cost > 2*foretold+4*len(frame)+slack {
			t.Fatalf("decoding took %d bytes, and %d were foretold", cost, foretold)
		}
	})
}
