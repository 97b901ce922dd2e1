package transactions

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestKafkaTransactionsFindsAndAbortsAHangingTransaction(t *testing.T) {
	for _, release := range []harness.Release{harness.Kafka39, harness.Kafka4} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			// Only without verification can a write hang.
			c := single(t, harness.Klamm, map[string]string{"transaction.partition.verification.enable": "false"})
			hanging, open := newProducer(t, c, "hanging", longTimeout), newProducer(t, c, "open", longTimeout)
			harness.Check(t, hanging.produce("t", "never added"))
			open.write("t", "committed")

			tool := func(pattern string, args ...string) {
				t.Helper()
				if out := c.Tool(release, "kafka-transactions", args...); !regexp.MustCompile(pattern).MatchString(out) {
					t.Fatalf("%v printed\n%s\nwhich does not match %s", args, out, pattern)
				}
			}
			tool(fmt.Sprintf(`open\s+1\s+%d\s+Ongoing`, open.ID), "list")
			tool(fmt.Sprintf(`1\s+open\s+%d\s+0\s+Ongoing\s+600000\s+\d+\s+\d+\s+t-0`, open.ID), "describe", "--transactional-id", "open")
			tool(fmt.Sprintf(`\n%d\s+0\s+-1\s+0\s+\d+\s+1\s`, open.ID), "describe-producers", "--topic", "t", "--partition", "0")
			tool(fmt.Sprintf(`^Topic.*\nt\s+0\s+%d\s+0\s+-1\s+0\s.*\n$`, hanging.ID), "find-hanging", "--broker-id", "1", "--max-transaction-timeout", "0")
			tool(`^$`, "abort", "--topic", "t", "--partition", "0", "--start-offset", "0")
			harness.Check(t, open.end(true))
			readCommitted(t, c, "t").want(t, 0, "committed")

			if release == harness.Kafka4 {
				open.write("t", "terminated")
				tool(`^$`, "forceTerminateTransaction", "--transactionalId", "open")
				c.Produce("t", 0, "plain")
				readCommitted(t, c, "t").want(t, 0, "committed", "plain")
			}
		})
	}
}
