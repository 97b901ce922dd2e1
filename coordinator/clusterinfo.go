package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// ClusterInfo holds the facts that decide whether a klamm broker can join a cluster.
type ClusterInfo struct {
	// ClusterID is empty if ZooKeeper holds no cluster.
	ClusterID string
	// Migrating is true once a move to KRaft has begun, and Restoring until a Restore has finished.
	Migrating, Restoring bool
	// Features are the finalized features (KIP-584), which every broker must support.
	Features         []string
	DelegationTokens int
	// Locked lists the znodes under which a broker must create children but this Client may not. Each
	// maps to the ACL schemes that may.
	Locked map[string][]string
	// JavaBrokers are the registered brokers that are not klamm.
	JavaBrokers []Broker
	// Protocol holds what ZooKeeper shows of the inter-broker protocol.
	Protocol interbroker.Evidence
	// The dynamic configs, by the name of their znode. Malformed ones are left out.
	TopicConfigs, BrokerConfigs map[string]map[string]string
}

// ClusterInfo reads those facts. It changes nothing.
func (c *Client) ClusterInfo(ctx context.Context) (info ClusterInfo, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		info = ClusterInfo{Locked: map[string][]string{}}
		if err := s.Sync(ctx); err != nil {
			return err
		}
		// A znode that this session cannot write may be unreadable too, so ErrRefused is expected
		// below if any is locked.
		if err := info.findLocks(ctx, s); err != nil {
			return err
		}
		err := session.All(ctx,
			func(ctx context.Context) error { return info.readClusterFlags(ctx, s) },
			func(ctx context.Context) error { return info.findJavaBrokers(ctx, s) },
			func(ctx context.Context) (err error) {
				info.Protocol, err = readProtocolEvidence(ctx, s)
				return err
			},
			func(ctx context.Context) (err error) {
				info.TopicConfigs, err = readConfigs(ctx, s, "topics")
				return err
			},
			func(ctx context.Context) (err error) {
				info.BrokerConfigs, err = readConfigs(ctx, s, "brokers")
				return err
			},
		)
		if errors.Is(err, session.ErrRefused) && len(info.Locked) > 0 {
			return nil
		}
		return err
	})
	return info, err
}

func (v *ClusterInfo) findLocks(ctx context.Context, s *session.Session) error {
	parents := []string{"/", znode.BrokersPath, znode.TopicsPath, znode.ConfigChangesPath, znode.KlammPath}
	locks := make([][]string, len(parents))
	err := session.Each(ctx, len(parents), func(ctx context.Context, i int) error {
		schemes, err := s.Guardians(ctx, parents[i])
		if errors.Is(err, session.ErrRefused) {
			schemes = []string{}
		} else if errors.Is(err, session.ErrNoNode) {
			return nil
		} else if err != nil || schemes == nil {
			return err
		}
		allowed, err := s.MayCreate(ctx, path.Join(parents[i], "klamm-preflight"))
		if !allowed {
			locks[i] = schemes
		}
		return err
	})
	for i, schemes := range locks {
		if schemes != nil {
			v.Locked[parents[i]] = schemes
		}
	}
	return err
}

// UnprotectedPaths returns the sensitive znodes whose ACL lets anyone add children.
func (c *Client) UnprotectedPaths(ctx context.Context) (open []string, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		open = nil
		for _, at := range []string{znode.TopicsPath, "/config/users", "/kafka-acl", znode.TokensPath} {
			switch schemes, err := s.Guardians(ctx, at); {
			case errors.Is(err, session.ErrNoNode), errors.Is(err, session.ErrRefused):
			case err != nil:
				return err
			case schemes == nil:
				open = append(open, at)
			}
		}
		return nil
	})
	return open, err
}

func (v *ClusterInfo) readClusterFlags(ctx context.Context, s *session.Session) error {
	nodes, err := s.GetAll(ctx, []string{znode.ClusterIDPath, znode.MigrationPath, znode.RestoringPath, znode.FeaturePath})
	if err != nil {
		return err
	}
	if nodes[0].Exists {
		if v.ClusterID, err = znode.DecodeClusterID(nodes[0].Data); err != nil {
			return fmt.Errorf("%s is malformed: %w", znode.ClusterIDPath, err)
		}
	}
	v.Migrating, v.Restoring = nodes[1].Exists, nodes[2].Exists
	var finalized struct{ Features map[string]any }
	if json.Unmarshal(nodes[3].Data, &finalized) == nil {
		v.Features = slices.Sorted(maps.Keys(finalized.Features))
	}
	tokens, err := s.Stat(ctx, znode.TokensPath)
	v.DelegationTokens = int(tokens.NumChildren)
	if errors.Is(err, session.ErrNoNode) {
		return nil
	}
	return err
}

func (v *ClusterInfo) findJavaBrokers(ctx context.Context, s *session.Session) error {
	names, err := s.ChildrenIfAny(ctx, znode.BrokersPath)
	if err != nil {
		return err
	}
	var ids []int32
	var paths []string
	for _, name := range names {
		if id, ok := znode.ParseID(name); ok {
			ids, paths = append(ids, id), append(paths, znode.BrokerPath(id), znode.IncarnationPath(id))
		}
	}
	nodes, err := s.GetAll(ctx, paths)
	for i, id := range ids {
		registration, malformed := znode.DecodeBroker(nodes[2*i].Data)
		if malformed != nil || nodes[2*i+1].Exists {
			continue
		}
		v.JavaBrokers = append(v.JavaBrokers, brokerOf(id, registration))
	}
	return err
}

func readConfigs(ctx context.Context, s *session.Session, kind string) (map[string]map[string]string, error) {
	nodes, err := s.GetChildren(ctx, znode.ConfigsPath+"/"+kind)
	configs := map[string]map[string]string{}
	for at, node := range nodes {
		if config, malformed := znode.DecodeConfig(node.Data); malformed == nil && len(config) > 0 {
			configs[path.Base(at)] = config
		}
	}
	return configs, err
}
