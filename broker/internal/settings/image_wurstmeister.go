package settings

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// wurstmeister stands for wurstmeister/kafka, whose last release has Kafka 2.8.
var wurstmeister = image{read: (*sources).readWurstmeister, logDirs: (*sources).wurstmeisterLogDir}

const wurstmeisterVolume = "/kafka"

var (
	wurstmeisterSign = regexp.MustCompile(`^(KAFKA_ADVERTISED_HOST_NAME|KAFKA_CREATE_TOPICS|(HOSTNAME|PORT|RACK|BROKER_ID)_COMMAND)$`)
	wurstmeisterOwn  = regexp.MustCompile(`^KAFKA_(CREATE_TOPICS(_SEPARATOR)?|LOG)$`)
)

func (s *sources) readWurstmeister() error {
	s.runWurstmeisterCommands()
	plain, prefixed := s.readVariables(wurstmeisterOwn)
	s.variables = slices.Concat(plain, prefixed)
	s.refuseVariable("CUSTOM_INIT_SCRIPT", "The script may change any setting; run it before klamm")
	if s.env["KAFKA_CREATE_TOPICS"] != "" {
		s.report.warn(originOf("KAFKA_CREATE_TOPICS"), "klamm creates no topics at start; those that exist stay, and klamm topic create makes others")
	}
	if s.hasFile {
		return nil
	}
	s.sampleDefaults()
	if !s.hasAny("listeners", "advertised.listeners", "advertised.port") && exists(inImage("/var/run/docker.sock")) {
		s.report.fail("", "the wurstmeister image asks Docker which port is published, and klamm does not; set KAFKA_ADVERTISED_PORT")
	}
	s.defaults = append(s.defaults, s.retiredAddresses()...)
	s.variables = slices.DeleteFunc(s.variables, func(a assignment) bool { return retired[a.name] != "" })
	return nil
}

// runWurstmeisterCommands runs each command whose output is needed, and puts that into the variables.
func (s *sources) runWurstmeisterCommands() {
	for variable, command := range map[string]string{"KAFKA_BROKER_ID": "BROKER_ID_COMMAND", "KAFKA_BROKER_RACK": "RACK_COMMAND"} {
		if s.env[variable] == "" && s.env[command] != "" {
			s.env[variable] = s.runCommand(command)
		}
	}
	if s.env["KAFKA_ADVERTISED_HOST_NAME"] == "" && s.env["KAFKA_LISTENERS"] == "" && s.env["HOSTNAME_COMMAND"] != "" {
		s.env["KAFKA_ADVERTISED_HOST_NAME"] = "_{HOSTNAME_COMMAND}"
	}
	for _, command := range []string{"HOSTNAME_COMMAND", "PORT_COMMAND"} {
		mark, output := "_{"+command+"}", ""
		for variable, raw := range s.env {
			if s.env[command] == "" || !strings.HasPrefix(variable, "KAFKA_") || !strings.Contains(raw, mark) {
				continue
			}
			if output == "" {
				if output = s.runCommand(command); output == "" {
					break
				}
			}
			s.env[variable] = strings.ReplaceAll(raw, mark, output)
		}
	}
}

func wurstmeisterLogDirs() []string {
	dirs, _ := filepath.Glob(inImage(wurstmeisterVolume + "/kafka-logs-*"))
	return dirs
}

// wurstmeisterLogDir is named after the container, and a new container has a new name.
func (s *sources) wurstmeisterLogDir() string {
	if !exists(inImage(wurstmeisterVolume)) {
		return ""
	}
	host, _ := os.Hostname()
	own := inImage(wurstmeisterVolume + "/kafka-logs-" + cmp.Or(s.env["HOSTNAME"], host))
	if others := wurstmeisterLogDirs(); len(others) > 0 && !exists(own) && !s.hasAny("log.dir") {
		s.report.fail("", "log.dirs would be a new folder, %s, while the records are in %s; set KAFKA_LOG_DIRS", own, strings.Join(others, " or "))
	}
	return own
}
