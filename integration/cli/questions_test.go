package cli

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestCommandsAskAtATerminal(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm)})
	c.CreateTopic("orders", 1, 1)
	c.Produce("orders", 0, "a", "b")
	// converse takes each prompt and then its answer, and reports whether the command succeeded.
	converse := func(command string, dialogue ...string) bool {
		screen, terminal := openTerminal(t)
		cmd := exec.Command(harness.Binary(t), append(strings.Fields(command), "-b", c.Bootstrap())...)
		cmd.Stdin, cmd.Env = terminal, []string{}
		p := harness.Spawn(t, cmd)
		for ; len(dialogue) > 0; dialogue = dialogue[2:] {
			harness.Eventually(t, "the prompt "+dialogue[0], func() error {
				if !strings.Contains(p.Stderr(), dialogue[0]) {
					return fmt.Errorf("so far: %s", p.Stderr())
				}
				return nil
			})
			fmt.Fprintln(screen, dialogue[1])
		}
		return p.Exit() == nil
	}

	const trim, question = "topic trim orders --before end", "2 offsets of orders for good? [y/N]"
	if converse(trim, question, "n") || c.StartOffsets("orders")[0] != 0 {
		t.Error("a no did not stop the trim")
	}
	if !converse(trim, question, "y") || c.StartOffsets("orders")[0] != 2 {
		t.Error("a yes did not trim")
	}
	if converse("user create carol", "Password:", "one", "Again:", "two") {
		t.Error("two passwords that differ were taken")
	}
	if !converse("user create carol", "Password:", "one", "Again:", "one") {
		t.Error("the user was not created")
	}
}
