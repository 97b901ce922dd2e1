package zkserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// Install says how to launch ZooKeeper.
type Install struct {
	Java      string // path of the java program
	ClassPath string
	Source    string // where the jars were found, for people to read
}

var (
	debianJar        = "/usr/share/java/zookeeper.jar"
	homebrewPrefixes = []string{"/opt/homebrew", "/usr/local", "/home/linuxbrew/.linuxbrew"}
	serverJar        = regexp.MustCompile(`^zookeeper(-[0-9].*)?\.jar$`)
)

// Find looks for ZooKeeper in ZOOKEEPER_HOME, KAFKA_HOME, a .tools/kafka-3.9/libs
// above the working directory or the running binary, Debian's package and
// Homebrew's, in that order. Its error holds the command that installs one.
func Find() (Install, error) {
	classPath, source, err := findJars()
	if err != nil {
		return Install{}, err
	}
	java, err := findJava()
	if err != nil {
		return Install{}, fmt.Errorf("found ZooKeeper in %s, but %w", source, err)
	}
	return Install{Java: java, ClassPath: classPath, Source: source}, nil
}

func findJars() (classPath, source string, err error) {
	if home := os.Getenv("ZOOKEEPER_HOME"); home != "" {
		if classPath := jarsIn(home, "lib", "libexec", "."); classPath != "" {
			return classPath, "ZOOKEEPER_HOME (" + home + ")", nil
		}
		// Whoever sets this wants that ZooKeeper, so do not run another.
		return "", "", fmt.Errorf("no ZooKeeper found: ZOOKEEPER_HOME is %s, which has no lib/zookeeper-*.jar.\n"+
			"Point it at an unpacked binary release, or unset it and install ZooKeeper with:\n\n  %s", home, installCommand())
	}
	kafkaHome := "KAFKA_HOME (not set)"
	if home := os.Getenv("KAFKA_HOME"); home != "" {
		if classPath := jarsIn(home, "libs"); classPath != "" {
			return classPath, "KAFKA_HOME (" + home + ")", nil
		}
		kafkaHome = "KAFKA_HOME (" + home + " has none; Kafka 4 no longer ships it)"
	}
	for _, dir := range enclosingDirs() {
		tools := filepath.Join(dir, ".tools", "kafka-3.9")
		if classPath := jarsIn(tools, "libs"); classPath != "" {
			return classPath, tools, nil
		}
	}
	if _, err := os.Stat(debianJar); err == nil {
		// Its manifest names its dependencies, all but a logger.
		return debianJar + ":/usr/share/java/slf4j-simple.jar", "Debian's zookeeper package", nil
	}
	for _, prefix := range homebrewPrefixes {
		if classPath := jarsIn(filepath.Join(prefix, "opt", "zookeeper"), "libexec"); classPath != "" {
			return classPath, "Homebrew's zookeeper package", nil
		}
	}
	return "", "", fmt.Errorf("no ZooKeeper found in ZOOKEEPER_HOME (not set), %s, .tools/kafka-3.9 or the system's packages.\n"+
		"Install it with:\n\n  %s", kafkaHome, installCommand())
}

// jarsIn returns a class path for the first of home's folders that holds
// ZooKeeper's jar, or "".
func jarsIn(home string, folders ...string) string {
	for _, folder := range folders {
		dir, err := filepath.Abs(filepath.Join(home, folder))
		if err != nil {
			continue
		}
		entries, _ := os.ReadDir(dir) // unreadable is as good as absent
		if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return serverJar.MatchString(e.Name()) }) {
			return filepath.Join(dir, "*") + ":" + filepath.Join(dir, "lib", "*")
		}
	}
	return ""
}

// enclosingDirs lists the working directory and the binary's, each with its ancestors.
func enclosingDirs() []string {
	var starts, dirs []string
	if dir, err := os.Getwd(); err == nil {
		starts = append(starts, dir)
	}
	if binary, err := os.Executable(); err == nil {
		starts = append(starts, filepath.Dir(binary))
	}
	for _, dir := range starts {
		for ; !slices.Contains(dirs, dir); dir = filepath.Dir(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func findJava() (string, error) {
	var candidates []string
	if home := os.Getenv("JAVA_HOME"); home != "" {
		candidates = append(candidates, filepath.Join(home, "bin", "java"))
	}
	if runtime.GOOS != "darwin" {
		candidates = append(candidates, "java")
	}
	// Homebrew keeps its Java off the PATH, where macOS has a stub that may lead nowhere.
	for _, prefix := range homebrewPrefixes {
		candidates = append(candidates, filepath.Join(prefix, "opt", "openjdk", "bin", "java"))
	}
	for _, candidate := range append(candidates, "java") {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.Abs(path)
		}
	}
	install := "sudo apt-get install default-jre-headless"
	if !hasApt() {
		install = "brew install openjdk"
	}
	return "", errors.New("no Java to run it, in JAVA_HOME or on the PATH.\nInstall it with:\n\n  " + install)
}

func installCommand() string {
	switch {
	case inSourceTree():
		return "make tools"
	case hasApt():
		return "sudo apt-get install zookeeper"
	default:
		return "brew install zookeeper"
	}
}

func inSourceTree() bool {
	module, err := os.ReadFile("go.mod")
	firstLine, _, _ := strings.Cut(string(module), "\n")
	return err == nil && strings.HasSuffix(firstLine, "/klamm")
}

func hasApt() bool {
	_, err := os.Stat("/etc/debian_version")
	return err == nil
}
