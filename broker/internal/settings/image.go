package settings

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// An image is a container image of Kafka. Each has a script that turns variables into a server.properties,
// in a way of its own, and klamm must arrive at the same settings to take its place.
type image struct {
	// read fills in the sources' variables, and what the script would make of them.
	read func(*sources) error
	// logDirs returns the script's default for log.dirs if that volume is mounted, or "".
	logDirs func(*sources) string
}

// imageVariable names the image outright.
const imageVariable = "KLAMM_IMAGE"

var images = map[string]image{"confluent": confluent, "apache": confluent, "bitnami": bitnami, "wurstmeister": wurstmeister}

// imageRoot is where the images' fixed paths begin. Tests move it.
var imageRoot = "/"

func inImage(path string) string { return filepath.Join(imageRoot, path) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

var prefixedVariable = regexp.MustCompile(`^KAFKA_CFG_`)

// chooseImage returns the image that the environment was written for.
func (s *sources) chooseImage(hasFile bool) image {
	if name := s.env[imageVariable]; name != "" {
		if chosen, ok := images[strings.ToLower(name)]; ok {
			return chosen
		}
		s.report.fail(originOf(imageVariable), "it is %.40q; it must be one of %s", name, strings.Join(sortedNames(images), ", "))
		return confluent
	}
	name, sign := s.recogniseImage(hasFile)
	if name == "" {
		return confluent
	}
	s.report.warn("", "variables are read as the %s image reads them, because there is %s; %s=%[1]s confirms that, and %[3]s=confluent gives the usual reading", name, sign, imageVariable)
	return images[name]
}

// recogniseImage returns the name of an image other than Confluent's and the sign of it, or "". Volumes
// count for more than variables, which are often copied into the file of an image that ignores them.
func (s *sources) recogniseImage(hasFile bool) (name, sign string) {
	mounted := func(path string) bool { return !hasFile && len(s.env) > 0 && exists(inImage(path)) }
	prefixed := s.env.firstMatch(prefixedVariable) != ""
	ofBitnami, ofWurstmeister := s.env.firstMatch(bitnamiSign), s.env.firstMatch(wurstmeisterSign)
	advertisedAlone := s.env["KAFKA_ADVERTISED_LISTENERS"] != "" && s.env["KAFKA_LISTENERS"] == ""
	switch {
	case mounted(bitnamiVolume):
		return "bitnami", bitnamiVolume
	case mounted(bitnamiHome):
		return "bitnami", bitnamiHome
	case mounted(wurstmeisterVolume) && len(wurstmeisterLogDirs()) > 0:
		return "wurstmeister", wurstmeisterLogDirs()[0]
	case prefixed && mounted(filepath.Dir(bitnamiVolume)):
		return "bitnami", filepath.Dir(bitnamiVolume)
	case prefixed && s.env["ALLOW_PLAINTEXT_LISTENER"] != "":
		return "bitnami", "ALLOW_PLAINTEXT_LISTENER"
	case !prefixed && (mounted(confluentVolume) || s.env.firstMatch(confluentOwn) != ""):
		return "", ""
	case ofBitnami != "":
		return "bitnami", ofBitnami
	case ofWurstmeister != "" && s.env["KAFKA_ZOOKEEPER_CONNECT"] != "" && !advertisedAlone:
		return "wurstmeister", ofWurstmeister
	}
	return "", ""
}

// defaultLogDirsVariable is how klamm's own image gives a default. KAFKA_LOG_DIRS would win over a file,
// and over the volume of the image that it replaces.
const defaultLogDirsVariable = "KLAMM_DEFAULT_LOG_DIRS"

func holdsLogs(dir string) bool { return dir != "" && exists(filepath.Join(dir, "meta.properties")) }

// defaultLogDirs finds the records where the image kept them.
func (s *sources) defaultLogDirs(chosen image) {
	if _, given := s.get("log.dirs"); given {
		return
	}
	dir := ""
	if !s.hasFile && len(s.env) > 0 {
		dir = chosen.logDirs(s)
	}
	switch _, single := s.get("log.dir"); {
	// The images' log.dirs hides log.dir, but whoever began on klamm has the records in that.
	case single && (holdsLogs(s.text("log.dir")) || !holdsLogs(dir)):
	case dir != "":
		s.setDefault(imageDefault, "log.dirs", dir)
	case s.env[defaultLogDirsVariable] != "":
		s.setDefault(originOf(defaultLogDirsVariable), "log.dirs", s.env[defaultLogDirsVariable])
	}
}

// checkDefaultLogDirs refuses to start with nothing while the volume of klamm's own image has the records.
func (s *sources) checkDefaultLogDirs() {
	own, name := s.env[defaultLogDirsVariable], "log.dirs"
	if !s.hasAny(name) {
		name = "log.dir"
	}
	if a, _ := s.get(name); holdsLogs(own) && !slices.ContainsFunc(nonEmpty(a.raw), holdsLogs) {
		s.report.fail(a.origin, "%s holds no records, while %s does; set KAFKA_LOG_DIRS to that, or set %s empty to start without them", name, own, defaultLogDirsVariable)
	}
}

const imageDefault = "the image's default"

// sampleDefaults sets what Kafka's sample server.properties changes. Bitnami's and wurstmeister's scripts
// begin with that file.
func (s *sources) sampleDefaults() {
	for _, name := range []string{"offsets.topic.replication.factor", "transaction.state.log.replication.factor", "transaction.state.log.min.isr"} {
		s.setDefault(imageDefault, name, "1")
	}
	s.setDefault(imageDefault, "group.initial.rebalance.delay.ms", "0")
	s.setDefault(imageDefault, "zookeeper.connection.timeout.ms", "18000")
}

// readSecret returns a file that a variable leads to as the shell would, without its last line feeds.
func (s *sources) readSecret(variable, path string) string {
	data, err := readPlainFile(path)
	if err != nil {
		s.report.fail(originOf(variable), "%v", err)
	}
	return strings.TrimRight(string(data), "\n")
}

// refuseVariable stops start-up for a variable that klamm cannot follow, if it is set.
func (s *sources) refuseVariable(variable, cure string) {
	if strings.TrimSpace(s.env[variable]) != "" {
		s.report.fail(originOf(variable), "klamm cannot follow this, and refuses to ignore it. %s", cure)
	}
}
