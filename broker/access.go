package broker

import (
	"context"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/quota"
	"github.com/klamm/klamm/broker/internal/settings"
)

// loadAccess reads the ACLs and quotas, which must hold from the first request on.
func (a *builder) loadAccess(ctx context.Context) (err error) {
	s := a.settings
	if s.String(settings.AuthorizerClassName) != "" {
		a.acls, err = acl.Open(ctx, acl.Options{
			ZooKeeper: a.zooKeeper, Logger: a.logger,
			SuperUsers: s.String(settings.SuperUsers), AllowIfNoACL: s.Bool(settings.AllowEveryoneIfNoACLFound),
		})
		if err != nil {
			return err
		}
	}
	a.quotas, err = quota.Open(ctx, quota.Options{
		ZooKeeper: a.zooKeeper, Logger: a.logger,
		Windows:         quota.Windows{Count: s.Int(settings.QuotaWindowNum), Size: s.Duration(settings.QuotaWindowSizeSeconds)},
		MutationWindows: quota.Windows{Count: s.Int(settings.ControllerQuotaWindowNum), Size: s.Duration(settings.ControllerQuotaWindowSizeSeconds)},
	})
	return err
}
