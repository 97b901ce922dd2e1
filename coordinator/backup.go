package coordinator

import (
	"context"
	"io"
	"strings"
	"time"

	"github.com/klamm/klamm/coordinator/internal/backup"
	"github.com/klamm/klamm/coordinator/internal/session"
)

type (
	// BackupSummary says what was saved or restored.
	BackupSummary = backup.Summary
	// Inventory is what one broker has on its disks.
	Inventory = backup.Inventory
	// InventoryReplica is one log of an Inventory.
	InventoryReplica = backup.Replica
)

// ErrNotEmpty is Restore's refusal of a tree that holds anything.
var ErrNotEmpty = backup.ErrNotEmpty

// Backup writes the cluster's persistent znodes to w, secrets included. The cluster may be running.
func (c *Client) Backup(ctx context.Context, w io.Writer) (BackupSummary, error) {
	var taken *backup.Backup
	var foreign []string
	err := c.retry(ctx, func(s *session.Session) (err error) {
		taken, foreign, err = backup.Take(ctx, s, time.Now())
		return err
	})
	if err != nil {
		return BackupSummary{}, err
	}
	summary := taken.Summary()
	if len(foreign) > 0 {
		summary.Notes = append(summary.Notes, "These are not the cluster's, and are left out: /"+strings.Join(foreign, ", /"))
	}
	return summary, taken.Write(w)
}

// SummarizeBackup checks a whole backup, and says what it holds.
func SummarizeBackup(r io.Reader) (BackupSummary, error) {
	taken, err := backup.Read(r)
	if err != nil {
		return BackupSummary{}, err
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

// Restore builds a cluster's znodes from a backup, in an empty tree, on a Client
// from Inspect. Every epoch and the producer ids leap ahead, and the first klamm
// controller gives each partition to its most complete log. If it fails midway
// no broker starts, and it can be run again.
func (c *Client) Restore(ctx context.Context, r io.Reader, options RestoreOptions) (BackupSummary, error) {
	taken, err := backup.Read(r)
	if err != nil {
		return BackupSummary{}, err
	}
	plan, err := backup.Advance(taken, options.Inventories, time.Now())
	if err != nil {
		return BackupSummary{}, err
	}
	s, err := c.keeper.Session(ctx)
	if err != nil {
		return BackupSummary{}, err
	}
	if options.DryRun {
		return plan.Summary, plan.Check(ctx, s)
	}
	return plan.Summary, plan.Write(ctx, s)
}
