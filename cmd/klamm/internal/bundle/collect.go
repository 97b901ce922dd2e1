package bundle

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/cmd/klamm/internal/admin"
	"github.com/klamm/klamm/cmd/klamm/internal/view"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/browse"
)

// AddBrokers adds what the brokers tell, mostly as the commands of those names print it.
func (w *Writer) AddBrokers(ctx context.Context, a admin.Admin) {
	status, err := view.ReadStatus(ctx, a.Client)
	w.AddJSON("status.json", status, err)
	snapshot, err := cluster.Read(ctx, a.Client)
	w.AddJSON("partitions.json", snapshot.Partitions(), err)
	topics, err := view.ListTopics(ctx, a.Client, true)
	w.AddJSON("topics.json", topics, err)
	settings, err := a.ListSettings(ctx, nil, nil, true)
	w.AddJSON("settings.json", settings, err)
	w.Miss("settings.json", settings.Err())
	clients, err := view.ListClients(ctx, a.Client, view.ClientsQuery{By: "client", Sort: "load"})
	w.AddJSON("clients.json", clients, err) // it names the brokers that give none
	quotas, err := a.ListQuotas(ctx, nil)
	w.AddJSON("quotas.json", quotas, err)
	users, err := admin.ListUsers(ctx, a.Client)
	w.AddJSON("users.json", users, err)
	if acls, err := a.ListACLs(ctx, admin.ACLSelection{}); !errors.Is(err, kerr.SecurityDisabled) {
		w.AddJSON("acls.json", acls, err)
	}
	w.addLogDirs(ctx, a, snapshot.BrokerIDs())
}

func (w *Writer) addLogDirs(ctx context.Context, a admin.Admin, brokers []int32) {
	dirs, failures := cluster.AskEach(a.Client, brokers, func(_ int32, broker kmsg.Requestor) ([]kmsg.DescribeLogDirsResponseDir, error) {
		response, err := kmsg.NewPtrDescribeLogDirsRequest().RequestWith(ctx, broker)
		if err != nil {
			return nil, err
		}
		return response.Dirs, kerr.ErrorForCode(response.ErrorCode)
	})
	for _, id := range brokers {
		w.AddJSON(fmt.Sprintf("log-dirs-%d.json", id), dirs[id], failures[id])
	}
}

// clusterRoots are the znodes of the cluster's metadata. Without a chroot, others may hold the secrets of
// any other program that shares the ensemble.
var clusterRoots = []string{"/admin", "/brokers", "/cluster", "/config", "/controller", "/controller_epoch", "/feature", "/klamm"}

// AddZooKeeper adds the cluster's znodes, and what the servers say of themselves.
func (w *Writer) AddZooKeeper(ctx context.Context, client *coordinator.Client) {
	w.AddJSON("zookeeper.json", client.Servers(ctx), nil)
	var all []browse.Znode
	for _, root := range clusterRoots {
		nodes, err := browse.Tree(ctx, client, root, -1)
		if all = append(all, nodes...); err != nil && !errors.Is(err, browse.ErrNoZnode) {
			w.Miss("znodes.json", err)
			break
		}
	}
	w.AddJSON("znodes.json", all, nil)
}
