package coordinator_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/klamm/klamm/coordinator"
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
	summary, err := c.admin.Backup(ctx, &file)
	c.must(err)
	expect(t, "notes", summary.Notes, []string{"These are not the cluster's, and are left out: /hbase"})

	inspect := func(chroot string) *coordinator.Client {
		client, err := coordinator.Inspect(ctx, coordinator.Options{Connect: c.server + c.chroot + chroot})
		c.must(err)
		t.Cleanup(client.Close)
		return client
	}
	restore := func(chroot string, dryRun bool) error {
		_, err := inspect(chroot).Restore(ctx, bytes.NewReader(file.Bytes()), coordinator.RestoreOptions{DryRun: dryRun})
		return err
	}
	if _, err := inspect("/new").Backup(ctx, &bytes.Buffer{}); err == nil || !strings.Contains(err.Error(), "no cluster") {
		t.Errorf("a backup of nothing ends with %v", err)
	}
	c.must(restore("/new", true))
	expect(t, "a dry run made the chroot", c.node("/new").Exists, false)
	expectError(t, restore("", true), coordinator.ErrNotEmpty)
	c.write(session.Create("/hbase/x", nil))
	expectError(t, restore("/hbase", false), coordinator.ErrNotEmpty)

	// An interrupted restore is taken over, and what it wrote is replaced.
	c.must(c.session().EnsurePaths(ctx, "/half"+znode.RestoringPath, "/half/consumers/g0/stale"))
	for _, chroot := range []string{"/new", "/half"} {
		c.must(restore(chroot, false))
		expectError(t, restore(chroot, false), coordinator.ErrNotEmpty)
		restored := inspect(chroot)
		survey, err := restored.Survey(ctx)
		c.must(err)
		expect(t, "cluster id", survey.ClusterID, clusterID)
		expect(t, "restoring", survey.Restoring, false)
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
	_, err = inspect("/old", coordinator.Security{}).Backup(ctx, &file)
	expectError(t, err, session.ErrRefused) // a backup without the secrets would be none
	_, err = old.Backup(ctx, &file)
	c.must(err)

	stranger := inspect("/new", coordinator.Security{})
	if _, err := stranger.Restore(ctx, bytes.NewReader(file.Bytes()), coordinator.RestoreOptions{}); err == nil || !strings.Contains(err.Error(), "zookeeper.set.acl") {
		t.Errorf("an open restore ends with %v", err)
	}
	_, err = inspect("/new", owner).Restore(ctx, &file, coordinator.RestoreOptions{})
	c.must(err)
	for client, want := range map[*coordinator.Client][]string{stranger: {"digest"}, inspect("/new", owner): nil} {
		survey, err := client.Survey(ctx)
		c.must(err)
		expect(t, "who may create topics", survey.Locked[znode.TopicsPath], want)
	}
}
