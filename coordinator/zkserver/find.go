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

	"github.com/klamm/klamm/coordinator/ensemble"
)

// Install says how to launch ZooKeeper.
type Install struct {
	Java      string // path of the java program
	ClassPath string
	Source    string // where the jars were found, for people to read
	Version   string // empty if the jar's name does not say
}

var (
	debianJar        = "/usr/share/java/zookeeper.jar"
	homebrewPrefixes = []string{"/opt/homebrew", "/usr/local", "/home/linuxbrew/.linuxbrew"}
	version          = regexp.MustCompile(`\d+\.\d+\.\d+`)
	serverJar        = regexp.MustCompile(`^zookeeper(-[0-9].*)?\.jar$`)
)

// Safe reports whether the version is known to be ensemble.SafeVersion or later.
func (i Install) Safe() bool { return ensemble.IsSafe(i.Version) }

// Find takes the ZooKeeper in ZOOKEEPER_HOME, if that is set. Otherwise it looks in KAFKA_HOME,
// a .tools above the working directory or the running binary, Debian's package and Homebrew's,
// and takes the first that is safe, or else the first. Its error holds the command that installs one.
func Find() (Install, error) {
	install, err := findJars()
	if err != nil {
		return Install{}, err
	}
	if install.Java, err = findJava(); err != nil {
		return Install{}, fmt.Errorf("found ZooKeeper in %s, but %w", install.Source, err)
	}
	return install, nil
}

func findJars() (Install, error) {
	if home := os.Getenv("ZOOKEEPER_HOME"); home != "" {
		if install := jarsIn("ZOOKEEPER_HOME ("+home+")", home, "lib", "libexec", "."); install.ClassPath != "" {
			return install, nil
		}
		// Whoever sets this wants that ZooKeeper, so do not run another.
		return Install{}, fmt.Errorf("no ZooKeeper found: ZOOKEEPER_HOME is %s, which has no lib/zookeeper-*.jar.\n"+
			"Point it at an unpacked binary release, or unset it and install ZooKeeper with:\n\n  %s", home, installCommand())
	}
	found := candidates()
	if len(found) == 0 {
		kafkaHome := "KAFKA_HOME (not set)"
		if home := os.Getenv("KAFKA_HOME"); home != "" {
			kafkaHome = "KAFKA_HOME (" + home + " has none; Kafka 4 no longer ships it)"
		}
		return Install{}, fmt.Errorf("no ZooKeeper found in ZOOKEEPER_HOME (not set), %s, .tools or the system's packages.\n"+
			"Install it with:\n\n  %s", kafkaHome, installCommand())
	}
	return found[max(0, slices.IndexFunc(found, Install.Safe))], nil
}

func candidates() (found []Install) {
	if home := os.Getenv("KAFKA_HOME"); home != "" {
		found = append(found, jarsIn("KAFKA_HOME ("+home+")", home, "libs"))
	}
	for _, dir := range enclosingDirs() {
		for _, release := range []string{"zookeeper-3.9", "kafka-3.9"} {
			tools := filepath.Join(dir, ".tools", release)
			found = append(found, jarsIn(tools, tools, "libs"))
		}
	}
	if jar, err := filepath.EvalSymlinks(debianJar); err == nil {
		// Its manifest names its dependencies, all but a logger.
		found = append(found, Install{ClassPath: debianJar + ":/usr/share/java/slf4j-simple.jar", Source: "Debian's zookeeper package", Version: versionOf(jar)})
	}
	for _, prefix := range homebrewPrefixes {
		found = append(found, jarsIn("Homebrew's zookeeper package", filepath.Join(prefix, "opt", "zookeeper"), "libexec"))
	}
	return slices.DeleteFunc(found, func(i Install) bool { return i.ClassPath == "" })
}

// jarsIn returns the first of home's folders that holds ZooKeeper's jar, or no ClassPath.
func jarsIn(source, home string, folders ...string) Install {
	for _, folder := range folders {
		dir, err := filepath.Abs(filepath.Join(home, folder))
		if err != nil {
			continue
		}
		entries, _ := os.ReadDir(dir) // unreadable is as good as absent
		if i := slices.IndexFunc(entries, func(e os.DirEntry) bool { return serverJar.MatchString(e.Name()) }); i >= 0 {
			return Install{ClassPath: filepath.Join(dir, "*") + ":" + filepath.Join(dir, "lib", "*"), Source: source, Version: versionOf(entries[i].Name())}
		}
	}
	return Install{}
}

func versionOf(jar string) string { return version.FindString(filepath.Base(jar)) }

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
