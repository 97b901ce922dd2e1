package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// copierVariable turns this program, or its test binary, into a copier. It holds
// the copier's name and the bootstrap list.
const copierVariable = "CHAOS_COPIER"

func init() {
	if name, bootstrap, ok := strings.Cut(os.Getenv(copierVariable), " "); ok {
		fmt.Fprintln(os.Stderr, name, "gave up:", copyForever(name, bootstrap))
		os.Exit(1)
	}
}

// neverGoBack is needed because franz-go, unlike Java, comes to believe a cut-off broker's old leader
// epoch. That broker finds the position out of range, and the client would then read a minute again.
var neverGoBack = kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart())

// copyForever writes the offset of each input record to the same partition of the
// output, in transactions. One in ten writes nonsense instead and aborts.
func copyForever(name, bootstrap string) error {
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(strings.Split(bootstrap, ",")...), kgo.MetadataMinAge(100*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.TransactionalID(name), kgo.TransactionTimeout(copyTimeout), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumerGroup(copyGroup), kgo.InstanceID(name), kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(300*time.Millisecond),
		kgo.ConsumeTopics(copyInput), kgo.FetchMaxWait(200*time.Millisecond), neverGoBack,
	)
	if err != nil {
		return err
	}
	// This aborts what a killed predecessor left open, which would hold back the group's offsets.
	ctx := context.Background()
	if _, _, err := session.Client().ProducerID(ctx); err != nil {
		return err
	}
	for {
		records := session.PollRecords(ctx, 5000).Records()
		if len(records) == 0 {
			continue
		}
		if err := session.Begin(); err != nil {
			return err
		}
		doomed := rand.IntN(10) == 0
		copies := make([]*kgo.Record, len(records))
		for i, record := range records {
			copies[i] = &kgo.Record{Topic: copyOutput, Partition: record.Partition, Value: strconv.AppendInt(nil, record.Offset, 10)}
			if doomed {
				copies[i].Value = []byte("aborted")
			}
		}
		if err := session.ProduceSync(ctx, copies...).FirstErr(); err != nil {
			return err
		}
		if _, err := session.End(ctx, kgo.TransactionEndTry(!doomed)); err != nil {
			return err
		}
	}
}
