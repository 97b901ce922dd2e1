package upkeep

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

type counted struct{ maintained, stopped int }

func (c *counted) Maintain()                   { c.maintained++ }
func (c *counted) Check(context.Context) error { return nil }
func (c *counted) Stop()                       { c.stopped++ }

func TestRunStopsEachTaskOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dropped, kept, added counted
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		Run(ctx, func() []Task {
			if kept.maintained == 0 {
				return []Task{&dropped, &kept}
			}
			return []Task{&kept, &added}
		})
		if dropped != (counted{1, 1}) || kept != (counted{3, 1}) || added != (counted{2, 1}) {
			t.Errorf("got %v, %v and %v", dropped, kept, added)
		}
	})
}
