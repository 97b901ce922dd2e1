package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator"
)

func TestLinesAreShortAndSayWhatIsInDoubt(t *testing.T) {
	var out bytes.Buffer
	logger := zerolog.New(&out).Level(zerolog.ErrorLevel)
	ctx := With(t.Context(), Actor{Logger: &logger, Principal: "User:a\nb", ClientID: strings.Repeat("\x00", 32000)})
	Record(ctx, Change{Action: "refused"}, errors.New("no"))
	Record(ctx, Change{Action: "doubtful", Old: strings.Repeat(`"`, 1<<20), New: strings.Repeat(`\`, 1<<20)}, coordinator.ErrUnavailable)
	var many Partitions
	for partition := range int32(10_000) {
		many.Add("orders", partition, []int32{1001, 1002, 1003}, int64(1)<<62)
	}
	many.Record(ctx, "many", "", nil)

	partitions, doubts := 0, 0
	for line := range strings.Lines(out.String()) {
		var entry struct {
			Action, Unconfirmed string
			New                 any
		}
		if err := json.Unmarshal([]byte(line), &entry); err != nil || len(line) > 48<<10 || entry.Action == "refused" {
			t.Fatalf("%v in a line of %d bytes: %.200s", err, len(line), line)
		}
		listed, _ := entry.New.(map[string]any)
		partitions += len(listed)
		if entry.Unconfirmed != "" {
			doubts++
		}
	}
	if partitions != 10_000 || doubts != 1 {
		t.Errorf("%d partitions and %d unconfirmed changes", partitions, doubts)
	}
}
