package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/cmd/klamm/internal/repair"
)

func newVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [TOPIC...]",
		Short: "Read back every replica now, and compare them",
		Long: `Have the brokers read back every replica of the topics, or of all, and compare the
replicas of each partition. Brokers repair the damage that this finds.

Each broker reads one segment at a time, as fast as its disk allows and past the page
cache. It exits with 3 if it finds anything, and with 1 if a replica could not be read.`,
		Example: `  klamm verify
  klamm verify orders payments --json`,
	}
	o := newOperator(cmd, printJSON)
	cmd.ValidArgsFunction = o.complete(topicNames)
	cmd.RunE = func(cmd *cobra.Command, topics []string) error {
		client, err := o.Kafka(cmd.Context(), kgo.RequestTimeoutOverhead(repair.OrderTimeout))
		if err != nil {
			return err
		}
		defer client.Close()
		progress := verifyProgress{out: cmd.ErrOrStderr(), terminal: isTerminal(os.Stderr), printed: time.Now()}
		result, err := repair.Verify(cmd.Context(), client, o.Timeout, topics, progress.show)
		progress.end()
		if err == nil {
			err = o.print(cmd, result)
		}
		switch {
		case err == nil && result.Faults():
			return errTrouble
		case err == nil && !result.Complete():
			return errors.New("some replicas were not checked")
		}
		return err
	}
	return cmd
}

// verifyProgress keeps one line of a terminal current, and otherwise writes a line now and then.
type verifyProgress struct {
	out      io.Writer
	terminal bool
	printed  time.Time
}

func (p *verifyProgress) show(done repair.Verification, partitions int, bytes show.Size) {
	interval, format := 10*time.Second, "%s\n"
	if p.terminal {
		interval, format = 100*time.Millisecond, "\r%s\x1b[K"
	}
	if time.Since(p.printed) >= interval {
		p.printed = time.Now()
		fmt.Fprintf(p.out, format, fmt.Sprintf("%d/%d partitions  %v of %v  %s", done.Partitions, partitions, done.Bytes, max(bytes, done.Bytes), show.Count(len(done.Findings), "finding")))
	}
}

func (p *verifyProgress) end() {
	if p.terminal {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}
