package coordinator_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/backup"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// backupAndRestore restores into chroots below the cluster's, where the test can read them.
func backupAndRestore(t *testing.T, c *cluster) {
	ctx := t.Context()
	clusterID, err := c.admin.ClusterID(ctx)
	c.must(err)
	generated, err := c.admin.GenerateBrokerID(ctx, 1000)
	c.must(err)
	large := bytes.Repeat([]byte("x"), 400_000)
	for i := range 4 { // more than fits one multi
		c.write(session.Create(fmt.Sprint("/consumers/g", i), large))
	}
	c.write(session.CreateEphemeral("/consumers/g0/member", nil), session.Create("/hbase", nil))
	var file bytes.Buffer
	summary, err := backup.Save(ctx, c.admin, &file)
	c.must(err)
	expect(t, "notes", summary.Notes, []string{"These are not the cluster's, and are left out: /hbase"})

	inspect := func(chroot string) *coordinator.Client {
		client, err := coordinator.Inspect(ctx, coordinator.Options{Connect: c.server + c.chroot + chroot})
		c.must(err)
		t.Cleanup(client.Close)
		return client
	}
	restore := func(chroot string, dryRun bool) error {
		_, err := backup.Restore(ctx, inspect(chroot), bytes.NewReader(file.Bytes()), backup.RestoreOptions{DryRun: dryRun})
		return err
	}
	if _, err := backup.Save(ctx, inspect("/new"), &bytes.Buffer{}); err == nil || !strings.Contains(err.Error(), "no cluster") {
		t.Errorf("a backup of nothing ends with %v", err)
	}
	c.must(restore("/new", true))
	expect(t, "a dry run made the chroot", c.node("/new").Exists, false)
	expectError(t, restore("", true), backup.ErrNotEmpty)
	c.write(session.Create("/hbase/x", nil))
	expectError(t, restore("/hbase", false), backup.ErrNotEmpty)

	// An interrupted restore is taken over, and what it wrote is replaced.
	c.must(c.session().EnsurePaths(ctx, "/half"+znode.RestoringPath, "/half/consumers/g0/stale"))
	for _, chroot := range []string{"/new", "/half"} {
		c.must(restore(chroot, false))
		expectError(t, restore(chroot, false), backup.ErrNotEmpty)
		restored := inspect(chroot)
		info, err := restored.ClusterInfo(ctx)
		c.must(err)
		expect(t, "cluster id", info.ClusterID, clusterID)
		expect(t, "restoring", info.Restoring, false)
		expect(t, "data", bytes.Equal(c.node(chroot+"/consumers/g3").Data, large), true)
		expect(t, "children", c.node(chroot+"/consumers/g0").Stat.NumChildren, 0)
		next, err := restored.GenerateBrokerID(ctx, 1000)
		c.must(err)
		expect(t, "broker id", next, generated+1001)
	}
}

func guardedRestore(t *testing.T, c *cluster) {
	ctx, owner := t.Context(), coordinator.Security{Digest: "kafka:secret", RestrictNodes: true}
	inspect := func(chroot string, security coordinator.Security) *coordinator.Client {
		client, err := coordinator.Inspect(ctx, coordinator.Options{Connect: c.server + c.chroot + chroot, Security: security})
		c.must(err)
		t.Cleanup(client.Close)
		return client
	}
	old := inspect("/old", owner)
	c.must(old.Prepare(ctx))
	_, err := old.ClusterID(ctx)
	c.must(err)
	var file bytes.Buffer
	_, err = backup.Save(ctx, inspect("/old", coordinator.Security{}), &file)
	expectError(t, err, session.ErrRefused) // a backup without the secrets would be none
	_, err = backup.Save(ctx, old, &file)
	c.must(err)

	stranger := inspect("/new", coordinator.Security{})
	if _, err := backup.Restore(ctx, stranger, bytes.NewReader(file.Bytes()), backup.RestoreOptions{}); err == nil || !strings.Contains(err.Error(), "zookeeper.set.acl") {
		t.Errorf("an open restore ends with %v", err)
	}
	_, err = backup.Restore(ctx, inspect("/new", owner), &file, backup.RestoreOptions{})
	c.must(err)
	for client, want := range map[*coordinator.Client][]string{stranger: {"digest"}, inspect("/new", owner): nil} {
		info, err := client.ClusterInfo(ctx)
		c.must(err)
		expect(t, "who may create topics", info.Locked[znode.TopicsPath], want)
	}
}
