package dev

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/klamm/klamm/broker"
	"github.com/klamm/klamm/coordinator/loopback"

	"github.com/klamm/klamm/broker/show"
)

const maxBrokers = 32

// reserved maps the settings that dev must choose itself to what a user does instead.
var reserved = map[string]string{
	"broker.id": "--brokers", "node.id": "--brokers",
	"listeners": "--port", "advertised.listeners": "--port",
	"log.dirs": "--dir", "log.dir": "--dir",
	"zookeeper.connect": "--zookeeper-port", "klamm.http.address": "--http-port",
}

// replicaCounts are settings that would make a small cluster wait for brokers it
// will never have.
var replicaCounts = map[string]int{
	"offsets.topic.replication.factor":         3,
	"transaction.state.log.replication.factor": 3,
	"transaction.state.log.min.isr":            2,
}

// plan is a checked layout of ports, folders and settings. Its Dir is absolute.
type plan struct {
	Options
	shared map[string]string // the settings that all brokers have in common
	notes  []string
	// httpAddrs are by broker id, once chosen.
	httpAddrs map[int]string
}

func newPlan(options Options) (p plan, err error) {
	p.Options = options
	if p.Dir, err = filepath.Abs(options.Dir); err != nil {
		return p, err
	}
	existing := 0
	for ; existing < maxBrokers; existing++ {
		if _, err := os.Stat(p.dataDir(existing + 1)); err != nil {
			break
		}
	}
	if p.KeepBrokerCount && existing > 0 {
		p.Brokers = existing
	}
	if err := p.checkFlags(options.Dir); err != nil {
		return p, err
	}
	if p.Brokers < existing {
		p.notes = append(p.notes, fmt.Sprintf("%s holds the data of %d brokers. With only %d, some partitions may have no leader.", displayPath(p.Dir), existing, p.Brokers))
	}
	return p, p.chooseSettings()
}

func (p *plan) checkFlags(givenDir string) error {
	switch lastPort := p.Port + p.Brokers - 1; {
	case p.Brokers < 1 || p.Brokers > maxBrokers:
		return fmt.Errorf("--brokers is %d; it must be from 1 to %d", p.Brokers, maxBrokers)
	case p.Port < 1 || p.Port > 65536-p.Brokers:
		return fmt.Errorf("--port is %d; for %s it must be from 1 to %d", p.Port, show.Count(p.Brokers, "broker"), 65536-p.Brokers)
	case p.ZooKeeperPort < 1 || p.ZooKeeperPort > 65535:
		return fmt.Errorf("--zookeeper-port is %d; it must be from 1 to 65535", p.ZooKeeperPort)
	case p.ZooKeeperPort >= p.Port && p.ZooKeeperPort <= lastPort:
		return fmt.Errorf("--zookeeper-port is %d, but the brokers take %d to %d; choose one outside those", p.ZooKeeperPort, p.Port, lastPort)
	case p.HTTPPort < 0 || p.HTTPPort > 65536-p.Brokers:
		return fmt.Errorf("--http-port is %d; for %s it must be from 0 to %d", p.HTTPPort, show.Count(p.Brokers, "broker"), 65536-p.Brokers)
	case p.HTTPPort > 0 && (p.takesForHTTP(p.Port) || p.takesForHTTP(lastPort) || p.takesForHTTP(p.ZooKeeperPort)):
		return fmt.Errorf("--http-port takes %d to %d, but the brokers take %d to %d and ZooKeeper %d; choose one clear of those",
			p.HTTPPort, p.HTTPPort+p.Brokers-1, p.Port, lastPort, p.ZooKeeperPort)
	case givenDir == "":
		return errors.New("--dir is empty; it must name a folder")
	case strings.Contains(p.Dir, ","):
		return fmt.Errorf("the folder %s has a comma in its path, which log.dirs cannot hold; choose another with --dir", p.Dir)
	}
	return nil
}

func (p *plan) chooseSettings() error {
	p.shared = map[string]string{
		"zookeeper.connect":                loopback.Addr(p.ZooKeeperPort),
		"group.initial.rebalance.delay.ms": "0",
		// When all brokers stop together there is nobody to hand over to.
		"controlled.shutdown.retry.backoff.ms": "100",
	}
	for key, usual := range replicaCounts {
		p.shared[key] = strconv.Itoa(min(usual, p.Brokers))
	}
	for _, override := range p.Overrides {
		key, value, ok := strings.Cut(override, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if !ok || key == "" {
			continue // LoadConfig explains it below
		}
		if flag := reserved[key]; flag != "" {
			return fmt.Errorf("--override: klamm dev sets %s itself; use %s, or run 'klamm broker' for full control", key, flag)
		}
		if n, _ := strconv.Atoi(value); replicaCounts[key] > 0 && n > p.Brokers {
			value = strconv.Itoa(p.Brokers)
			p.notes = append(p.notes, fmt.Sprintf("%s is lowered from %d to %s, the number of brokers.", key, n, value))
		}
		p.shared[key] = value
	}
	// Checked here, a mistake is reported once and against the flag that made it.
	trial := slices.Clone(p.Overrides)
	for key, value := range p.settings(1) {
		trial = append(trial, key+"="+value)
	}
	slices.Sort(trial[len(p.Overrides):])
	config, err := broker.LoadConfig("", nil, trial)
	if err != nil {
		return err
	}
	p.notes = append(p.notes, config.Warnings()...)
	return nil
}

// settings returns everything that goes into one broker's file.
func (p *plan) settings(id int) map[string]string {
	settings := maps.Clone(p.shared)
	settings["broker.id"] = strconv.Itoa(id)
	settings["listeners"] = "PLAINTEXT://" + p.brokerAddr(id)
	settings["log.dirs"] = p.dataDir(id)
	settings["klamm.http.address"] = p.httpAddrs[id]
	return settings
}

// checkPorts names every port that is taken.
func (p *plan) checkPorts() error {
	problems := []error{checkPort(p.ZooKeeperPort, "ZooKeeper", "--zookeeper-port")}
	for id := 1; id <= p.Brokers; id++ {
		problems = append(problems, checkPort(p.Port+id-1, fmt.Sprintf("broker %d", id), "--port"))
		if p.HTTPPort > 0 {
			problems = append(problems, checkPort(p.HTTPPort+id-1, fmt.Sprintf("the console of broker %d", id), "--http-port"))
		}
	}
	return errors.Join(problems...)
}

func (p *plan) takesForHTTP(port int) bool { return port >= p.HTTPPort && port < p.HTTPPort+p.Brokers }

// chooseHTTPPorts is called just before the brokers start, while a free port is still free.
func (p *plan) chooseHTTPPorts() error {
	p.httpAddrs = map[int]string{}
	for id := 1; id <= p.Brokers; id++ {
		if p.HTTPPort > 0 {
			p.httpAddrs[id] = loopback.Addr(p.HTTPPort + id - 1)
			continue
		}
		held, err := net.Listen("tcp", loopback.Addr(0))
		if err != nil {
			return fmt.Errorf("no free port for the console of broker %d: %w", id, err)
		}
		defer held.Close()
		p.httpAddrs[id] = held.Addr().String()
	}
	return nil
}

func (p *plan) consoleURL(id int) string {
	if strings.EqualFold(p.shared["klamm.http.ssl.enable"], "true") {
		return "https://" + p.httpAddrs[id]
	}
	return "http://" + p.httpAddrs[id]
}

func checkPort(port int, owner, flag string) error {
	switch err := loopback.CheckFree(port); {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("port %d, for %s, is in use; stop what holds it ('lsof -i :%[1]d' names it) or choose another with %[3]s", port, owner, flag)
	case err != nil:
		return fmt.Errorf("port %d cannot be used for %s; choose another with %s: %w", port, owner, flag, err)
	}
	return nil
}

func (p *plan) brokerAddr(id int) string { return loopback.Addr(p.Port + id - 1) }
func (p *plan) zooKeeperDir() string     { return filepath.Join(p.Dir, "zookeeper") }
func (p *plan) brokerDir(id int) string  { return filepath.Join(p.Dir, "broker-"+strconv.Itoa(id)) }
func (p *plan) dataDir(id int) string    { return filepath.Join(p.brokerDir(id), "data") }

func (p *plan) settingsPath(id int) string {
	return filepath.Join(p.brokerDir(id), "server.properties")
}
