package transactions

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

// A puppet is a real transactional producer that a test moves one call at a time.
type puppet interface {
	// start replaces the producer with one whose id, group and topic have that name.
	start(t *testing.T, name string)
	// write begins a transaction, writes the value in it and waits for the answer.
	write(value string) error
	// consume puts the offset after the next record of the topic "input" into the transaction.
	consume() error
	// abortInDoubt begins a transaction, and aborts it after lost has seen to the loss of its one write.
	abortInDoubt(value string, lost func(retriesToo bool) (wait func())) error
	end(commit bool) error
}

type javaPuppet struct {
	commands *os.File
	answers  *os.File
	lines    *bufio.Scanner
	consumed int
}

func newJavaPuppet(t *testing.T, c *harness.Cluster) *javaPuppet {
	stdin, commands, err := os.Pipe()
	harness.Check(t, err)
	answers, stdout, err := os.Pipe()
	harness.Check(t, err)
	t.Cleanup(func() { _, _ = commands.Close(), answers.Close() })
	cmd := harness.Kafka4.JavaCommand(t, source(t, "Puppet.java"), c.Bootstrap())
	cmd.Stdin, cmd.Stdout = stdin, stdout
	harness.Spawn(t, cmd)
	harness.Check(t, errors.Join(stdin.Close(), stdout.Close()))
	return &javaPuppet{commands: commands, answers: answers, lines: bufio.NewScanner(answers)}
}

// do gives the commands in turn, until one fails.
func (p *javaPuppet) do(commands ...string) error {
	for _, command := range commands {
		_, err := fmt.Fprintln(p.commands, command)
		if err = errors.Join(err, p.answers.SetReadDeadline(time.Now().Add(harness.Patience))); err != nil {
			return err
		}
		if !p.lines.Scan() || p.lines.Text() != "ok" {
			return errors.Join(fmt.Errorf("%s: %s", command, p.lines.Text()), p.lines.Err())
		}
	}
	return nil
}

func (p *javaPuppet) start(t *testing.T, name string) {
	p.consumed = 0
	harness.Check(t, p.do("start "+name))
}

func (p *javaPuppet) write(value string) error { return p.do("begin", "send "+value, "flush") }

func (p *javaPuppet) consume() error {
	p.consumed++
	return p.do(fmt.Sprint("offset ", p.consumed))
}

// Java does not abort while it can retry a write. If it gives up, it raises its epoch in either protocol.
func (p *javaPuppet) abortInDoubt(value string, lost func(bool) func()) error {
	defer lost(false)()
	return errors.Join(p.write(value), p.end(false))
}

func (p *javaPuppet) end(commit bool) error {
	if commit {
		return p.do("commit")
	}
	return p.do("abort")
}

type franzPuppet struct {
	c       *harness.Cluster
	t       *testing.T
	session *kgo.GroupTransactSession
}

func (p *franzPuppet) start(t *testing.T, name string) {
	session, err := kgo.NewGroupTransactSession(append(p.c.ClientOptions(), kgo.TransactionalID(name), kgo.DefaultProduceTopic(name),
		kgo.ConsumerGroup(name), kgo.ConsumeTopics("input"), kgo.FetchMaxWait(50*time.Millisecond))...)
	harness.Check(t, err)
	t.Cleanup(session.Close)
	p.t, p.session = t, session
}

func (p *franzPuppet) write(value string) error {
	if err := p.session.Begin(); err != nil {
		return err
	}
	return p.session.ProduceSync(harness.Context(p.t), kgo.StringRecord(value)).FirstErr()
}

func (p *franzPuppet) consume() error { return p.session.PollRecords(harness.Context(p.t), 1).Err() }

func (p *franzPuppet) abortInDoubt(value string, lost func(bool) func()) error {
	if err := p.session.Begin(); err != nil {
		return err
	}
	wait := lost(true)
	p.session.Produce(harness.Context(p.t), kgo.StringRecord(value), nil)
	wait()
	p.session.Client().UnsafeAbortBufferedRecords()
	return p.end(false)
}

func (p *franzPuppet) end(commit bool) error {
	committed, err := p.session.End(harness.Context(p.t), kgo.TransactionEndTry(commit))
	if err == nil && committed != commit {
		return errors.New("the transaction was aborted instead")
	}
	return err
}
