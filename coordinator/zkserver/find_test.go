package zkserver

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestFindFallsBackOnPackagesAndThenOnAdvice(t *testing.T) {
	root := t.TempDir()
	t.Chdir(root)
	t.Setenv("ZOOKEEPER_HOME", "")
	t.Setenv("KAFKA_HOME", "")
	jar, prefixes := debianJar, homebrewPrefixes
	t.Cleanup(func() { debianJar, homebrewPrefixes = jar, prefixes })
	debianJar, homebrewPrefixes = filepath.Join(root, "zookeeper.jar"), []string{root}

	_, err := findJars()
	if err == nil || !regexp.MustCompile(`(?s)^no ZooKeeper found.*\n  (sudo apt-get|brew) install zookeeper$`).MatchString(err.Error()) {
		t.Errorf("with nothing installed: %v", err)
	}
	for _, c := range []struct{ jar, source string }{
		{filepath.Join(root, "opt/zookeeper/libexec/zookeeper-3.9.3.jar"), "Homebrew"},
		{debianJar, "Debian"},
		{filepath.Join(root, ".tools/kafka-3.9/libs/zookeeper-3.8.4.jar"), filepath.Join(root, ".tools/kafka-3.9")},
		{filepath.Join(root, "opt/zookeeper/libexec/zookeeper-3.10.0.jar"), "Homebrew"}, // the only safe one
	} {
		if err := os.MkdirAll(filepath.Dir(c.jar), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(c.jar, nil, 0o644); err != nil {
			t.Fatal(err)
		}
		if found, err := findJars(); !strings.HasPrefix(found.Source, c.source) {
			t.Errorf("found %q, want %s: %v", found.Source, c.source, err)
		}
	}
}
