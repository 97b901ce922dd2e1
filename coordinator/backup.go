package coordinator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/klamm/klamm/coordinator/internal/backup"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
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

// Unsettled reports whether the tree was restored since the broker last started as klamm.
func (c *Client) Unsettled(ctx context.Context, broker int32) (unsettled bool, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		nodes, err := s.GetAll(ctx, []string{znode.RestoredPath, znode.SettledPath(broker)})
		unsettled = nodes[0].Exists && !nodes[1].Exists
		return err
	})
	return unsettled, err
}

// Settle records that the broker has put its log dirs in order after a restore.
func (c *Client) Settle(ctx context.Context, broker int32) error {
	return c.retry(ctx, func(s *session.Session) error {
		_, err := s.Multi(ctx, session.Create(znode.SettledPath(broker), nil))
		if err != nil && !errors.Is(err, session.ErrNodeExists) {
			return fmt.Errorf("noting the first start after a restore: %w", err)
		}
		return nil
	})
}
