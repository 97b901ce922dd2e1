package zkserver_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/coordinator/zkserver"
	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

func TestServesStopsAndRestartsOnItsPort(t *testing.T) {
	config := zktest.NewConfig(t)
	config.Dir = filepath.Join(config.Dir, "a folder: with = signs")
	for range 2 {
		server := zktest.StartWith(t, config)
		if mode, err := server.WaitServing(t.Context()); mode != "standalone" {
			t.Fatalf("mode %q, error %v", mode, err)
		}
		if err := server.Stop(); err != nil {
			t.Fatal(err)
		}
	}
	log, err := os.ReadFile(filepath.Join(config.Dir, "zookeeper.log"))
	if got := strings.Count(string(log), "binding to port"); got != 2 {
		t.Errorf("the log shows %d starts, want 2 (%v):\n%s", got, err, log)
	}
}

func TestEnsembleElectsOneLeader(t *testing.T) {
	var ensemble, modes []string
	for range 3 {
		ensemble = append(ensemble, fmt.Sprintf("127.0.0.1:%d:%d", zktest.FreePort(t), zktest.FreePort(t)))
	}
	var servers []*zkserver.Server
	for i := range ensemble {
		config := zktest.NewConfig(t)
		config.ID, config.Ensemble = i+1, ensemble
		servers = append(servers, zktest.StartWith(t, config))
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, server := range servers {
		mode, err := server.WaitServing(ctx)
		if err != nil {
			t.Fatal(err)
		}
		modes = append(modes, mode)
	}
	if slices.Sort(modes); !slices.Equal(modes, []string{"follower", "follower", "leader"}) {
		t.Errorf("modes are %v", modes)
	}
}

func TestPortInUseIsNamed(t *testing.T) {
	config := zktest.NewConfig(t)
	port := strconv.Itoa(config.Port)
	holder, err := net.Listen("tcp", "127.0.0.1:"+port)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = holder.Close() }()
	if _, err := zkserver.Start(t.Context(), zktest.Install(t), config); err == nil || !strings.Contains(err.Error(), "port "+port) {
		t.Errorf("error is %v", err)
	}
}

func TestFailedStartShowsTheLog(t *testing.T) {
	install := zktest.Install(t)
	install.ClassPath = t.TempDir()
	if _, err := zkserver.Start(t.Context(), install, zktest.NewConfig(t)); err == nil || !strings.Contains(err.Error(), "ClassNotFoundException") {
		t.Errorf("error is %v", err)
	}
}

func TestFindPrefersTheEnvironment(t *testing.T) {
	zktest.Install(t) // for its Java
	home := func(jar string) string {
		dir := t.TempDir()
		path := filepath.Join(dir, jar)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o644); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	release, kafka3, kafka4 := home("lib/zookeeper-3.9.3.jar"), home("libs/zookeeper-3.8.4.jar"), home("libs/kafka_2.13-4.0.0.jar")
	checkout := home(".tools/kafka-3.9/libs/zookeeper-3.8.4.jar")
	t.Chdir(filepath.Join(checkout, ".tools"))
	for _, c := range []struct{ zookeeperHome, kafkaHome, want string }{
		{release, kafka3, release},
		{"", kafka3, kafka3},
		{"", kafka4, checkout},
	} {
		t.Setenv("ZOOKEEPER_HOME", c.zookeeperHome)
		t.Setenv("KAFKA_HOME", c.kafkaHome)
		if install, err := zkserver.Find(); err != nil || !strings.HasPrefix(install.ClassPath, c.want) {
			t.Errorf("%+v: found %+v, error %v", c, install, err)
		}
	}
	t.Setenv("ZOOKEEPER_HOME", kafka4)
	if _, err := zkserver.Find(); err == nil || !strings.Contains(err.Error(), kafka4) {
		t.Errorf("a ZOOKEEPER_HOME without ZooKeeper gave %v", err)
	}
}
