// Package admin implements the commands that list and change a cluster's settings, ACLs, users, quotas
// and maintenance, and that alter and trim topics.
//
// Every change is planned first. Planning reads the cluster, has the brokers validate what they can,
// and changes nothing, so a dry run shows what a real run does. A Change is for one goroutine, and the
// rest is safe for concurrent use.
package admin

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
)

// Admin works on one cluster.
type Admin struct {
	Client *kgo.Client
	// Timeout bounds each wait for the brokers to show a change.
	Timeout time.Duration
}

// Change is a planned change. It prints as tables or JSON, before or after Apply.
type Change interface {
	Print(io.Writer)
	// Question is what the operator must say yes to. It is empty if the change destroys nothing.
	Question() string
	Apply(context.Context) error
}

// steps are the requests that make a Change.
type steps struct {
	// Applied is false after a dry run.
	Applied bool `json:"applied"`

	question string
	todo     []step
}

type step struct {
	name string
	run  func(context.Context) error
}

func (s *steps) add(name string, run func(context.Context) error) {
	s.todo = append(s.todo, step{name, run})
}

// Question implements Change.
func (s *steps) Question() string { return s.question }

// Apply stops at the first step that fails, and names those that were done.
func (s *steps) Apply(ctx context.Context) error {
	var done []string
	for _, next := range s.todo {
		if err := next.run(ctx); err != nil && len(done) > 0 {
			return fmt.Errorf("%s: %w\nChanged before that: %s", show.Text(next.name), err, show.Text(show.Some(done)))
		} else if err != nil {
			return fmt.Errorf("%s: %w", show.Text(next.name), err)
		}
		done = append(done, next.name)
	}
	s.Applied = true
	return nil
}

// Edits is a Change of named values.
type Edits struct {
	steps
	Edits []Edit   `json:"changes"`
	Notes []string `json:"notes,omitempty"`
}

// Edit is one value before and after. Nil means that it is not set there.
type Edit struct {
	Of   string  `json:"of"`
	Name string  `json:"name"`
	Was  *string `json:"was"`
	Now  *string `json:"now"`
}

func newEdits() *Edits { return &Edits{Edits: []Edit{}} }

// Print writes a row for each value, and then the notes.
func (e *Edits) Print(out io.Writer) {
	if len(e.Edits) == 0 {
		fmt.Fprintln(out, "Nothing to change.")
	} else {
		table := show.NewTable("OF", "SETTING", "WAS", "NOW")
		for _, edit := range e.Edits {
			table.Row(edit.Of, edit.Name, valueCell(edit.Was), valueCell(edit.Now))
		}
		table.Write(out)
	}
	for _, note := range e.Notes {
		fmt.Fprintf(out, "\n%s\n", show.Text(note))
	}
}

func valueCell(value *string) string {
	if value != nil && *value == "" {
		return `""`
	}
	return cluster.Text(value)
}

// refusal returns the error in a response, or nil.
func refusal(code int16, message *string) error {
	return cluster.WithMessage(kerr.ErrorForCode(code), cluster.Text(message))
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// awaitEachBroker waits until every live broker shows a change that has been made, so that the next
// command can rely on it. shows should pass a broker that does not answer.
func (a Admin) awaitEachBroker(ctx context.Context, shows func(broker kmsg.Requestor) bool) error {
	return cluster.Await(ctx, a.Timeout, func() error {
		ids, err := cluster.LiveBrokers(ctx, a.Client)
		if err != nil {
			return fmt.Errorf("the change was made, but it cannot be checked: %w", err)
		}
		shown, _ := cluster.AskEach(a.Client, ids, func(_ int32, broker kmsg.Requestor) (bool, error) { return shows(broker), nil })
		for _, id := range ids {
			if !shown[id] {
				return fmt.Errorf("the change was made, but broker %d does not show it yet", id)
			}
		}
		return nil
	})
}
