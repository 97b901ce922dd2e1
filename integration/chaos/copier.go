package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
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

// The copiers share a group. The old one is held to Kafka 3.9's protocols. The new one uses those of
// KIP-848 and KIP-890 part 2 if the cluster has them, so the group changes its type as that one comes and goes.
const oldCopier, newCopier = "copier-0", "copier-1"

// joinWatch becomes true when a client sends a JoinGroup, which only the classic protocol has.
type joinWatch struct{ atomic.Bool }

func (j *joinWatch) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.JoinGroup.Int16() {
		j.Store(true)
	}
}

// copyForever writes the offset of each input record to the same partition of the
// output, in transactions. One in ten writes nonsense instead and aborts.
func copyForever(name, bootstrap string) error {
	var joins joinWatch
	options := []kgo.Opt{kgo.InstanceID(name), kgo.MaxVersions(kversion.V3_9_0())}
	if name == newCopier { // it is not static, since KIP-848 would refuse its successor until its session has expired
		options = []kgo.Opt{kgo.ServerSideBalancer(), kgo.SessionTimeout(6 * time.Second)}
	}
	session, err := kgo.NewGroupTransactSession(append(options, kgo.WithHooks(&joins),
		kgo.SeedBrokers(strings.Split(bootstrap, ",")...), kgo.MetadataMinAge(100*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.TransactionalID(name), kgo.TransactionTimeout(copyTimeout), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumerGroup(copyGroup), kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(300*time.Millisecond),
		kgo.ConsumeTopics(copyInput), kgo.FetchMaxWait(200*time.Millisecond), neverGoBack,
	)...)
	if err != nil {
		return err
	}
	// This aborts what a killed predecessor left open, which would hold back the group's offsets.
	ctx := context.Background()
	if _, _, err := session.Client().ProducerID(ctx); err != nil {
		return err
	}
	for written := (stamp{copier: name, process: fmt.Sprint(rand.Uint64())}); ; {
		records := session.PollRecords(ctx, 5000).Records()
		if len(records) == 0 {
			continue
		}
		if err := session.Begin(); err != nil {
			return err
		}
		doomed := rand.IntN(10) == 0
		written.transaction, written.classic = written.transaction+1, joins.Load()
		key := written.encode()
		copies := make([]*kgo.Record, len(records))
		for i, record := range records {
			copies[i] = &kgo.Record{Topic: copyOutput, Partition: record.Partition, Key: key, Value: strconv.AppendInt(nil, record.Offset, 10)}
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
