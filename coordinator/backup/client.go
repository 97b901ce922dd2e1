package backup

import (
	"context"
	"io"
	"strings"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
)

// Save writes the cluster's persistent znodes to w, secrets included. The cluster may be running.
func Save(ctx context.Context, client *coordinator.Client, w io.Writer) (Summary, error) {
	var taken *snapshot
	var foreign []string
	err := client.Handle().Retry(ctx, func(s *session.Session) (err error) {
		taken, foreign, err = take(ctx, s, time.Now())
		return err
	})
	if err != nil {
		return Summary{}, err
	}
	summary := taken.Summary()
	if len(foreign) > 0 {
		summary.Notes = append(summary.Notes, "These are not the cluster's, and are left out: /"+strings.Join(foreign, ", /"))
	}
	return summary, taken.Write(w)
}

// Summarize checks a whole backup, and says what it holds.
func Summarize(r io.Reader) (Summary, error) {
	taken, err := readSnapshot(r)
	if err != nil {
		return Summary{}, err
	}
	return taken.Summary(), nil
}

// RestoreOptions adjusts a Restore.
type RestoreOptions struct {
	// Inventories tell it of topics, partitions and moves that are newer than the backup.
	Inventories []Inventory
	// DryRun checks everything and writes nothing.
	DryRun bool
}

// Restore builds a cluster's znodes from a backup, in an empty tree. The client must come from
// coordinator.Inspect. Every epoch and the producer ids are set above any earlier value, and the first
// klamm controller elects each partition's most complete log. If Restore fails midway no broker can
// start, and it can be run again.
func Restore(ctx context.Context, client *coordinator.Client, r io.Reader, options RestoreOptions) (Summary, error) {
	taken, err := readSnapshot(r)
	if err != nil {
		return Summary{}, err
	}
	plan, err := newPlan(taken, options.Inventories, time.Now())
	if err != nil {
		return Summary{}, err
	}
	s, err := client.Handle().Keeper.Session(ctx)
	if err != nil {
		return Summary{}, err
	}
	if options.DryRun {
		return plan.Summary, plan.Check(ctx, s)
	}
	return plan.Summary, plan.Write(ctx, s)
}
