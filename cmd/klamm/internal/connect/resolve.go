package connect

import (
	"cmp"
	"errors"
	"os"

	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/cmd/klamm/internal/profile"
)

// resolve fills in what the flags leave open: from a profile, or else from the variables. The two are never
// mixed, and the current profile is used only if nothing else speaks of a cluster. Otherwise one cluster's
// password could be sent to another's brokers, or a command could change another cluster's ZooKeeper.
func (t *Target) resolve() error {
	fallback := profile.Profile{
		Brokers: os.Getenv("KLAMM_BOOTSTRAP_SERVER"), ZooKeeper: os.Getenv("KLAMM_ZOOKEEPER"), CommandConfig: os.Getenv("KLAMM_COMMAND_CONFIG"),
	}
	flagged := t.flags.Changed("bootstrap-server") || t.flags.Changed("zookeeper") || t.flags.Changed("command-config")
	if t.flags.Changed("profile") && t.profile == "" {
		return errors.New("--profile is empty")
	}
	if !t.flags.Changed("bootstrap-server") {
		t.profile = cmp.Or(t.profile, os.Getenv("KLAMM_PROFILE"))
	}
	if t.profile != "" || !flagged && fallback == (profile.Profile{}) {
		file, err := profile.Load()
		if err != nil {
			return err
		}
		if t.profile = cmp.Or(t.profile, file.Current); t.profile != "" {
			if fallback, err = file.Get(t.profile); err != nil {
				return err
			}
		}
	}
	if !t.flags.Changed("bootstrap-server") {
		t.Brokers = fallback.Brokers
	}
	if !t.flags.Changed("zookeeper") {
		t.ZooKeeper = fallback.ZooKeeper
	}
	if !t.flags.Changed("command-config") {
		t.CommandConfig = fallback.CommandConfig
	}
	if t.Brokers != "" || t.CommandConfig == "" {
		return nil
	}
	var err error
	t.Brokers, err = fromCommandConfig(t, func(get security.Settings) (string, error) { return get("bootstrap.servers"), nil })
	return err
}
