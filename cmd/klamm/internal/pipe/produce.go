// Package pipe moves records between topics and standard input or output. It
// reports success only for records that a broker acknowledged, and commits a
// group's offsets only for records that were written out. Each call has its own
// client. A Producer or Consumer is for one call at a time.
package pipe

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
)

const (
	// MaxBatch keeps a batch within a broker's default socket.request.max.bytes.
	MaxBatch = 64 << 20
	// MinBatch is the least that the client library takes.
	MinBatch = 512
	// defaultMaxMessageBytes is what a broker takes by default.
	defaultMaxMessageBytes = 1_048_588
	batchHeader            = 61
)

// Dial returns a new client with more options.
type Dial func(context.Context, ...kgo.Opt) (*kgo.Client, error)

// Producer turns input into records of one topic.
type Producer struct {
	Topic string
	// Partition is -1 to go by the key.
	Partition int32
	Delimiter []byte
	// KeySeparator, unless empty, ends a key at the start of each record. Key is for all of them.
	KeySeparator, Key []byte
	Headers           []kgo.RecordHeader
	Tombstones, JSON  bool
	// BatchSize is zero for the most that the topic takes.
	BatchSize       show.Size
	Linger          time.Duration
	Compression     kgo.CompressionCodec
	Acks            kgo.Acks
	DeliveryTimeout time.Duration
}

// Run writes until the input or ctx ends or a record fails, and returns how many were written.
func (p *Producer) Run(ctx context.Context, dial Dial, in io.Reader) (written int64, _ error) {
	client, err := p.connect(ctx, dial)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	d := &deliveries{client: client, failed: make(chan struct{})}
	reading := make(chan error, 1)
	go func() { reading <- p.read(in, d) }() // a read cannot be interrupted, so it may be left behind

	var readErr error
	ticks, interrupted, flushed := time.Tick(p.DeliveryTimeout/10), ctx.Done(), make(chan struct{})
	flush := func() {
		reading, interrupted = nil, nil
		go func() {
			d.close()
			_ = client.Flush(context.WithoutCancel(ctx)) // each record reports for itself
			d.pending.Wait()
			close(flushed)
		}()
	}
	for {
		select {
		case readErr = <-reading:
			flush()
		case <-interrupted:
			flush()
		case <-ticks:
			d.checkProgress(p.DeliveryTimeout)
		case <-d.failed:
			return d.outcome(nil)
		case <-flushed:
			return d.outcome(readErr)
		}
	}
}

// connect returns the producing client, and sets BatchSize if it is zero.
func (p *Producer) connect(ctx context.Context, dial Dial) (*kgo.Client, error) {
	probe, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	defer probe.Close()
	snapshot, err := cluster.Read(ctx, probe, p.Topic)
	if errors.Is(err, cluster.ErrNoTopic) {
		return nil, fmt.Errorf("%w; 'klamm topic create %s' makes it", err, p.Topic)
	} else if err != nil {
		return nil, err
	}
	// This is the Java producer's default: murmur2 for keys, and sticky batches for the rest.
	partitioner := kgo.UniformBytesPartitioner(16<<10, true, true, nil)
	if p.Partition >= 0 {
		topic, _ := snapshot.Topic(p.Topic)
		if _, err := topic.Only([]int32{p.Partition}); err != nil {
			return nil, err
		}
		partitioner = kgo.ManualPartitioner()
	}
	if p.BatchSize == 0 {
		limit := cmp.Or(cluster.MaxMessageBytes(ctx, probe, p.Topic), defaultMaxMessageBytes)
		p.BatchSize = show.Size(min(max(limit, MinBatch), MaxBatch))
	}
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(p.Topic), kgo.RecordPartitioner(partitioner), kgo.RequiredAcks(p.Acks),
		kgo.ProducerBatchMaxBytes(int32(p.BatchSize)), kgo.MaxBufferedBytes(2 * MaxBatch),
		kgo.ProducerLinger(p.Linger), kgo.ProducerBatchCompression(p.Compression), kgo.StopProducerOnDataLossDetected(),
	}
	if p.Acks != kgo.AllISRAcks() {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	return dial(ctx, options...)
}

func (p *Producer) read(in io.Reader, d *deliveries) error {
	scanner := bufio.NewScanner(in)
	scanner.Buffer(make([]byte, 64<<10), MaxBatch)
	scanner.Split(splitAt(p.Delimiter))
	number := int64(1)
	for ; scanner.Scan(); number++ {
		if p.JSON && len(bytes.TrimSpace(scanner.Bytes())) == 0 {
			continue
		}
		record, err := p.parse(append([]byte{}, scanner.Bytes()...))
		if err != nil {
			return fmt.Errorf("record %d: %w", number, err)
		}
		// Stopping here, rather than at the library's refusal, leaves just the records before it written.
		if size := show.Size(len(record.Key) + len(record.Value)); size > p.BatchSize-batchHeader {
			return fmt.Errorf("record %d has %v, too much for a batch of %v (--batch-size, or the topic's max.message.bytes)", number, size, p.BatchSize)
		}
		if !d.send(record, number) {
			return nil
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("record %d is longer than %v", number, show.Size(MaxBatch))
	}
	return scanner.Err()
}

// splitAt takes the whole input for one record if there is no delimiter.
func splitAt(delimiter []byte) bufio.SplitFunc {
	searched := 0 // so that a long record costs one pass, not one for each read
	return func(data []byte, atEOF bool) (int, []byte, error) {
		if i := bytes.Index(data[searched:], delimiter); i >= 0 && len(delimiter) > 0 {
			end := searched + i
			searched = 0
			return end + len(delimiter), data[:end], nil
		}
		if atEOF && len(data) > 0 {
			searched = 0
			return len(data), data, nil
		}
		searched = max(0, len(data)-len(delimiter))
		return 0, nil, nil
	}
}

func (p *Producer) parse(text []byte) (*kgo.Record, error) {
	record := &kgo.Record{Key: p.Key, Value: text, Partition: p.Partition}
	switch {
	case p.JSON:
		var given show.Record
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&given); err != nil {
			return nil, fmt.Errorf("it is not what 'klamm consume --json' prints: %w", err)
		}
		if len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 || bytes.TrimSpace(text)[0] != '{' {
			return nil, errors.New("each line must be one JSON object")
		}
		record.Key, record.Value, record.Timestamp = given.Key, given.Value, given.Time
		for _, h := range given.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: h.Key, Value: h.Value})
		}
	case len(p.KeySeparator) > 0:
		var found bool
		record.Key, record.Value, found = bytes.Cut(text, p.KeySeparator)
		if !found {
			return nil, fmt.Errorf("it has no key separator %q", p.KeySeparator)
		}
	}
	if p.Tombstones && len(record.Value) == 0 {
		record.Value = nil
	}
	record.Headers = append(record.Headers, p.Headers...)
	return record, nil
}

// deliveries tracks the records in flight. It enforces the delivery timeout itself, because the
// client's timeout does not apply to an idempotent batch that has been sent.
type deliveries struct {
	client  *kgo.Client
	failed  chan struct{}
	pending sync.WaitGroup

	sending sync.Mutex // held while a record is handed over
	closed  bool

	mu                   sync.Mutex
	outstanding, written int64
	progress             time.Time
	err                  error
}

func (d *deliveries) send(record *kgo.Record, number int64) bool {
	d.sending.Lock()
	defer d.sending.Unlock()
	d.mu.Lock()
	if d.closed || d.err != nil {
		d.mu.Unlock()
		return false
	}
	d.outstanding++
	if d.outstanding == 1 {
		d.progress = time.Now()
	}
	d.mu.Unlock()
	d.pending.Add(1)
	d.client.Produce(context.Background(), record, func(_ *kgo.Record, err error) { d.recordResult(number, err) })
	return true
}

func (d *deliveries) close() {
	d.sending.Lock()
	defer d.sending.Unlock()
	d.closed = true
}

func (d *deliveries) recordResult(number int64, err error) {
	defer d.pending.Done()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.outstanding, d.progress = d.outstanding-1, time.Now()
	switch {
	case err == nil:
		d.written++
	case errors.Is(err, kerr.MessageTooLarge):
		d.fail(fmt.Errorf("record %d is larger than --batch-size or the topic's max.message.bytes", number))
	default:
		d.fail(fmt.Errorf("record %d: %w", number, err))
	}
}

func (d *deliveries) checkProgress(limit time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.outstanding > 0 && time.Since(d.progress) > limit {
		d.fail(fmt.Errorf("nothing was acknowledged for %v; 'klamm status' shows whether a partition is offline or under its minimum ISR", limit))
	}
}

func (d *deliveries) fail(err error) {
	if d.err == nil {
		d.err = err
		close(d.failed)
	}
}

func (d *deliveries) outcome(readErr error) (int64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := cmp.Or(d.err, readErr)
	switch {
	case err == nil:
		return d.written, nil
	case d.outstanding > 0:
		return d.written, fmt.Errorf("%w\nWrote %s; %d more may or may not have been written", err, show.Count(d.written, "record"), d.outstanding)
	}
	return d.written, fmt.Errorf("%w\nWrote %s", err, show.Count(d.written, "record"))
}
