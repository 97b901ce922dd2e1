package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/cmd/klamm/internal/pipe"
)

// produceFlags are the flags that must be parsed before they go into a pipe.Producer.
type produceFlags struct {
	key, separator, delimiter, compression, acks string
	headers                                      []string
}

func newProduceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Write each line of standard input as a record",
		Long: `Write each line of standard input as a record, and exit 0 once all are acknowledged.

A key picks the partition as it does in Java's producer. It stops at the first
record that fails, and says how many were written.`,
		Example: `  echo hello | klamm produce orders
  klamm produce prices -K : -H source=import --compression zstd < prices.txt
  klamm produce images --key logo --delimiter '' < logo.png
  klamm consume orders -e --json | klamm produce orders-copy --json`,
		Args: arguments(1, 1, "one topic"),
	}
	o := newOperator(cmd, "read records as 'klamm consume --json' prints them")
	var producer pipe.Producer
	var given produceFlags
	flags := cmd.Flags()
	flags.StringVarP(&given.key, "key", "k", "", "one `key` for all records")
	flags.StringVarP(&given.separator, "key-separator", "K", "", "the `text` between each line's key and value, such as : or '\\t'")
	flags.StringArrayVarP(&given.headers, "header", "H", nil, "a header for all records, as `key=value`; may be repeated")
	flags.Int32VarP(&producer.Partition, "partition", "p", 0, "write to this `partition`, whatever the key")
	flags.StringVarP(&given.delimiter, "delimiter", "D", `\n`, "the `text` between records; with '' all input is one (default '\\n')")
	flags.Lookup("delimiter").DefValue = ""
	flags.BoolVarP(&producer.Tombstones, "tombstones", "Z", false, "send an empty value as null, which deletes the key in a compacted topic")
	flags.Var(&producer.BatchSize, "batch-size", "the largest batch, before compression (default: the topic's max.message.bytes)")
	flags.Lookup("batch-size").DefValue = ""
	flags.DurationVar(&producer.Linger, "linger", 5*time.Millisecond, "how long a batch waits for more records")
	flags.StringVar(&given.compression, "compression", "none", "the `codec`: none, gzip, snappy, lz4 or zstd")
	flags.StringVar(&given.acks, "acks", "all", "how many `replicas` must have a record: all, 1 or 0")
	flags.DurationVar(&producer.DeliveryTimeout, "delivery-timeout", time.Minute, "how long to retry while nothing is acknowledged")
	cmd.MarkFlagsMutuallyExclusive("key", "key-separator", "json")
	completeFlag(cmd, "compression", fixedChoices("none", "gzip", "snappy", "lz4", "zstd"))
	completeFlag(cmd, "acks", fixedChoices("all", "1", "0"))
	cmd.ValidArgsFunction = o.complete(topicNames)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		producer.Topic, producer.JSON = args[0], o.json
		if err := given.apply(&producer, flags.Changed); err != nil {
			return usageError(cmd, err)
		}
		ctx, stop := untilInterrupted(cmd.Context())
		defer stop()
		if isTerminal(os.Stdin) {
			fmt.Fprintln(cmd.ErrOrStderr(), "Type one record on each line. Ctrl-D ends.")
		}
		written, err := producer.Run(ctx, o.Kafka, cmd.InOrStdin())
		summary := fmt.Sprintf("%s to %s", show.Count(written, "record"), producer.Topic)
		if err == nil && ctx.Err() != nil && !isTerminal(os.Stdin) {
			return errors.New("interrupted before the end of the input, having written " + summary)
		}
		if err == nil && isTerminal(os.Stderr) {
			fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %s.\n", summary)
		}
		return err
	}
	return cmd
}

func (f produceFlags) apply(p *pipe.Producer, changed func(flag string) bool) (err error) {
	switch {
	case !changed("partition"):
		p.Partition = -1
	case p.Partition < 0:
		return errors.New("--partition must be 0 or more")
	}
	switch {
	case changed("batch-size") && (p.BatchSize < pipe.MinBatch || p.BatchSize > pipe.MaxBatch):
		return fmt.Errorf("--batch-size must be from %d bytes to %d MiB", pipe.MinBatch, pipe.MaxBatch>>20)
	case p.DeliveryTimeout < time.Second:
		return errors.New("--delivery-timeout must be at least 1s")
	case p.Linger < 0 || p.Linger > time.Minute || p.Linger >= p.DeliveryTimeout:
		return errors.New("--linger must be from 0 to 1m, and below --delivery-timeout")
	case changed("key-separator") && f.separator == "":
		return errors.New("--key-separator is empty")
	case changed("key"):
		p.Key = append([]byte{}, f.key...)
	}
	for _, header := range f.headers {
		key, value, found := strings.Cut(header, "=")
		if !found {
			return fmt.Errorf("--header %q is not key=value", header)
		}
		p.Headers = append(p.Headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
	}
	p.Delimiter, p.KeySeparator = unescape(f.delimiter), unescape(f.separator)
	if p.Acks, err = choose("acks", f.acks, map[string]kgo.Acks{"all": kgo.AllISRAcks(), "-1": kgo.AllISRAcks(), "1": kgo.LeaderAck(), "0": kgo.NoAck()}); err != nil {
		return err
	}
	p.Compression, err = choose("compression", f.compression, map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	})
	return err
}

func choose[T any](flag, name string, choices map[string]T) (T, error) {
	chosen, found := choices[name]
	if !found {
		return chosen, fmt.Errorf("--%s is %q, and must be one of %s", flag, name, strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
	}
	return chosen, nil
}

// unescape reads \n, \t, \0, \x1f and the like, and takes other text as it is.
func unescape(text string) []byte {
	if text == `\0` {
		return []byte{0}
	}
	if plain, err := strconv.Unquote(`"` + text + `"`); err == nil {
		return []byte(plain)
	}
	return []byte(text)
}
