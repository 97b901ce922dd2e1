// Package audit writes the line that the broker's log has for each administrative change: who made it,
// from where, and the value before and after.
//
// The sender of a request travels in its context, so whatever makes a change can record it. The lines pass
// any log level. Callers keep secrets out of the values. Everything is safe for concurrent use.
package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator"
)

const (
	// maxValueBytes keeps a line within the 48 KiB that journald takes in one piece.
	maxValueBytes = 16 << 10
	maxNameBytes  = 1024
)

// Actor is the sender of a request.
type Actor struct {
	Logger                                 *zerolog.Logger
	Principal, Address, ClientID, Listener string
}

type actorKey struct{}

// With returns a context whose changes are the actor's.
func With(ctx context.Context, actor Actor) context.Context {
	return context.WithValue(ctx, actorKey{}, &actor)
}

// Change is one administrative change.
type Change struct {
	// Action is the kind of thing and a verb, such as "topic.delete".
	Action   string
	Resource string
	// Old and New are written as JSON. Nil means that there was, or is, no such thing.
	Old, New any
}

// Record logs a change, given the error of making it. One that was refused is left out. One that may or may
// not have been made is marked as unconfirmed.
func Record(ctx context.Context, change Change, err error) {
	actor, known := ctx.Value(actorKey{}).(*Actor)
	if !known || err != nil && !inDoubt(err) {
		return
	}
	event := actor.Logger.Log().Stringer(zerolog.LevelFieldName, zerolog.InfoLevel).
		Str("action", change.Action).Str("resource", cut(change.Resource, maxNameBytes)).
		RawJSON("old", encode(change.Old)).RawJSON("new", encode(change.New)).
		Str("principal", cut(actor.Principal, maxNameBytes)).Str("address", actor.Address).
		Str("client_id", cut(actor.ClientID, maxNameBytes)).Str("listener", actor.Listener)
	if err != nil {
		event.Str("unconfirmed", err.Error())
	}
	event.Msg("administrative change")
}

// ErrInDoubt marks another error than ZooKeeper's or a context's after which a change may have been made.
var ErrInDoubt = errors.New("it may or may not have been made")

func inDoubt(err error) bool {
	return errors.Is(err, ErrInDoubt) || errors.Is(err, coordinator.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

func encode(value any) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		encoded, _ = json.Marshal(fmt.Sprint(value))
	}
	if len(encoded) > maxValueBytes {
		encoded, _ = json.Marshal(cut(string(encoded), maxValueBytes/2))
	}
	return encoded
}

func cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return fmt.Sprintf("%s… (%d bytes in all)", strings.ToValidUTF8(text[:limit], ""), len(text))
}
