package checkpoint

import (
	"errors"
	"reflect"
	"testing"
)

func TestMalformedCheckpointsAreRefused(t *testing.T) {
	for _, text := range []string{"0\n", "1\n0\n", "0\n2\nt 0 5\n", "0\n1\nt 0 5", "0\n1\nt 0\n", "0\n1\nt 0 -5\n", "0\n1\nt x 5\n", "\x00\x00"} {
		if _, err := ParseOffsets([]byte(text)); !errors.Is(err, ErrMalformed) {
			t.Errorf("offsets %q: %v", text, err)
		}
	}
	for _, text := range []string{"0\n2\n3 0\n3 5\n", "0\n2\n3 5\n4 4\n", "0\n1\n-1 0\n"} {
		if _, err := ParseEpochs([]byte(text)); !errors.Is(err, ErrMalformed) {
			t.Errorf("epochs %q: %v", text, err)
		}
	}
}

func TestMetaAsJavaWritesIt(t *testing.T) {
	meta, err := ParseMeta([]byte("#\n#Mon Jan 05 10:00:00 UTC 2026\r\ncluster.id=abc-_\nversion=0\nbroker.id=1001\n"))
	if err != nil || meta != (Meta{"abc-_", 1001}) {
		t.Fatal(meta, err)
	}
}

// roundTrip checks that whatever parses is written in a form that parses to the same.
func roundTrip[T any](t *testing.T, content []byte, parse func([]byte) (T, error), format func(T) []byte) {
	first, err := parse(content)
	if err != nil || len(content) == 0 {
		return
	}
	if second, err := parse(format(first)); err != nil || !reflect.DeepEqual(first, second) {
		t.Fatalf("%+v came back as %+v: %v", first, second, err)
	}
}

func FuzzCheckpoint(f *testing.F) {
	for _, text := range []string{
		"0\n2\norders 0 17\na.b-c 3 0\n", "0\n2\n0 0\n4 17\n", "version: 0\ntopic_id: AQIDAAAAAAAAAAAAAAAAAA", "version=0\nbroker.id=1\ncluster.id=c\n",
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		roundTrip(t, content, ParseOffsets, FormatOffsets)
		roundTrip(t, content, ParseEpochs, FormatEpochs)
		roundTrip(t, content, ParseTopicID, FormatTopicID)
		roundTrip(t, content, ParseMeta, FormatMeta)
	})
}
