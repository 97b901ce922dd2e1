package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/cmd/klamm/internal/decode"
	"github.com/klamm/klamm/cmd/klamm/internal/pipe"
)

func newConsumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume TOPIC...",
		Short: "Print records",
		Long: `Print records from the start, then wait for more until Ctrl-C.

With --group it shares the partitions with the group's other members, goes on from
the group's offsets, and commits what it has printed.

` + cluster.PositionHelp + `

In --format, %v is the value, %k the key, %h the headers, %t the topic, %p the
partition, %o the offset and %d the time. %v{hex} and %v{base64} encode.

Without --format, the records of __consumer_offsets and __transaction_state are
decoded, and --key takes a group or a transactional id.`,
		Example: `  klamm consume orders
  klamm consume orders -e | wc -l                  # stop at the present end
  klamm consume orders --from -10 -f '%p:%o %k %v\n'
  klamm consume orders --from 2026-03-01T14:00 --until 2026-03-01T14:05 --json
  klamm consume orders --key customer-7 -e
  klamm consume orders --group billing -n 100`,
		Args: arguments(1, -1, "a topic"),
	}
	o := newOperator(cmd, "print each record as one line of JSON")
	var consumer pipe.Consumer
	cobra.CheckErr(consumer.From.Set("start"))
	flags := cmd.Flags()
	flags.Var(&consumer.From, "from", "the first record; a group's committed offsets come first")
	flags.Var(&consumer.Until, "until", "stop before this, or at the present end if that is sooner")
	toEnd := flags.BoolP("exit", "e", false, "stop at the present end, as --until end does")
	flags.Int64VarP(&consumer.Count, "count", "n", 0, "stop after this `number` of records")
	flags.Int32SliceVarP(&consumer.Partitions, "partition", "p", nil, "only these `partitions` (default all)")
	flags.Lookup("partition").DefValue = ""
	flags.StringVarP(&consumer.Group, "group", "g", "", "read as a member of this `group`")
	flags.BoolVar(&consumer.Uncommitted, "uncommitted", false, "include the records of open and aborted transactions")
	key := flags.StringP("key", "k", "", "only the records with this `key`")
	layout := flags.StringP("format", "f", `%v\n`, "the `layout` of each record (default '%v\\n')")
	flags.Lookup("format").DefValue = ""
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	cmd.MarkFlagsMutuallyExclusive("group", "partition")
	cmd.MarkFlagsMutuallyExclusive("until", "exit")
	completeFlag(cmd, "group", o.complete(groupNames))
	completeFlag(cmd, "from", fixedChoices("start", "end"))
	completeFlag(cmd, "until", fixedChoices("end"))
	cmd.ValidArgsFunction = o.complete(topicNames)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		switch {
		case flags.Changed("count") && consumer.Count < 1:
			return usageError(cmd, errors.New("--count must be 1 or more"))
		case flags.Changed("group") && consumer.Group == "":
			return usageError(cmd, errors.New("--group is empty"))
		case flags.Changed("key") && consumer.Group != "":
			return usageError(cmd, errors.New("with --key the group would commit past records that nobody has seen"))
		case *toEnd:
			cobra.CheckErr(consumer.Until.Set("end"))
		}
		printer := pipe.NewJSONPrinter(cmd.OutOrStdout())
		if !o.json {
			if printer, err = pipe.NewPrinter(cmd.OutOrStdout(), *layout, isTerminal(os.Stdout)); err != nil {
				return usageError(cmd, err)
			}
		}
		// A closed pipe must give an error and not kill the process, so that the consumer commits and
		// leaves its group.
		ctx, stop := untilStopped(cmd.Context())
		defer stop()
		consumer.Topics = args
		if flags.Changed("key") {
			consumer.Keep = func(r *kgo.Record) bool { return decode.HasKey(r.Topic, r.Key, *key) }
		}
		if o.json || !flags.Changed("format") {
			printer.Decoder = newDecoder(ctx, o, args)
		}
		if err = consumer.Run(ctx, o.Kafka, printer); errors.Is(err, syscall.EPIPE) {
			return nil
		}
		return err
	}
	return cmd
}

// newDecoder looks up the topics' names, which assignments give by id. A failure shows when the consumer starts.
func newDecoder(ctx context.Context, o *operator, topics []string) *decode.Decoder {
	decoder := &decode.Decoder{TopicNames: map[[16]byte]string{}}
	if !slices.Contains(topics, cluster.OffsetsTopic) {
		return decoder
	}
	if client, err := o.Kafka(ctx); err == nil {
		defer client.Close()
		snapshot, _ := cluster.Read(ctx, client)
		for _, topic := range snapshot.Topics {
			decoder.TopicNames[topic.ID] = topic.Name
		}
	}
	return decoder
}
