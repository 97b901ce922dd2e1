package broker

import (
	"context"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/quota"
)

// loadAccess reads the ACLs and quotas, which must hold from the first request on.
func (a *assembly) loadAccess(ctx context.Context) (err error) {
	s := a.settings
	if s.String("authorizer.class.name") != "" {
		a.acls, err = acl.Open(ctx, acl.Options{
			ZooKeeper: a.zooKeeper, Logger: a.logger,
			SuperUsers: s.String("super.users"), AllowIfNoACL: s.Bool("allow.everyone.if.no.acl.found"),
		})
		if err != nil {
			return err
		}
	}
	a.quotas, err = quota.Open(ctx, quota.Options{
		ZooKeeper: a.zooKeeper, Logger: a.logger,
		Windows:         quota.Windows{Count: s.Int("quota.window.num"), Size: s.Duration("quota.window.size.seconds")},
		MutationWindows: quota.Windows{Count: s.Int("controller.quota.window.num"), Size: s.Duration("controller.quota.window.size.seconds")},
	})
	return err
}
