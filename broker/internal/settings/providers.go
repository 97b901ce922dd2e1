package settings

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A provider looks up the value of ${name:path:key} or ${name:key} in a setting (KIP-421). Its errors
// hold no value.
type provider func(path, key string) (string, error)

// providerClasses makes each of Kafka's providers from its parameters.
var providerClasses = map[string]func(params map[string]string, env environment) (provider, error){
	"org.apache.kafka.common.config.provider.FileConfigProvider":      newFileProvider,
	"org.apache.kafka.common.config.provider.DirectoryConfigProvider": newDirectoryProvider,
	"org.apache.kafka.common.config.provider.EnvVarConfigProvider":    newEnvProvider,
	// Strimzi had this before Kafka took it in (KIP-887).
	"io.strimzi.kafka.EnvVarConfigProvider": newEnvProvider,
}

// providers are those that a configuration declares, by name.
type providers map[string]provider

const (
	providersKey = "config.providers"
	// providersFlag lists the only classes that may be declared (CVE-2024-31141).
	providersFlag = "org.apache.kafka.automatic.config.providers"
)

// newProviders reads config.providers and what belongs to it. A class that klamm lacks fails only when it is used.
func newProviders(config map[string]assignment, env environment, r *report) providers {
	declared := providers{}
	for _, name := range nonEmpty(config[providersKey].raw) {
		prefix := providersKey + "." + name
		class, ok := config[prefix+".class"]
		if !ok {
			continue
		}
		params := map[string]string{}
		for key, a := range config {
			if param, ok := strings.CutPrefix(key, prefix+".param."); ok {
				params[param] = strings.TrimSpace(a.raw)
			}
		}
		newProvider := providerClasses[strings.TrimSpace(class.raw)]
		if only, limited := env.jvmFlags()[providersFlag]; limited && !slices.Contains(nonEmpty(only.raw), strings.TrimSpace(class.raw)) {
			declared[name] = failing(fmt.Errorf("-D%s does not allow %s", providersFlag, class.name))
		} else if newProvider == nil {
			declared[name] = failing(fmt.Errorf("klamm cannot load Java classes, and %s is not Kafka's file, directory or environment provider", class.name))
		} else if p, err := newProvider(params, env); err != nil {
			r.fail(class.origin, "%s.param.%v", prefix, err)
			declared[name] = failing(errors.New("its provider is not set up right"))
		} else {
			declared[name] = p
		}
	}
	return declared
}

func failing(err error) provider { return func(string, string) (string, error) { return "", err } }

var placeholder = regexp.MustCompile(`\$\{[^}]*\}`)

// read fills in a's placeholders, and parses and checks the result. Kafka leaves a placeholder that it cannot
// fill as it is, which would make it a password that anyone can guess. That is an error here, unless the
// setting has no effect.
func (p providers) read(d *setting, a assignment) (assignment, error) {
	filled, err := p.fill(a.raw)
	switch {
	case err != nil && d.support == honoured:
		return a, fmt.Errorf("%s is %s, which cannot be filled in: %w", a.name, d.quote(a.raw), err)
	case err == nil && filled != a.raw:
		concealed := *d
		concealed.concealed = true
		a.filled = true
		a.value, err = concealed.read(filled)
	default:
		a.value, err = d.read(a.raw)
	}
	return a, err
}

func (p providers) fill(raw string) (filled string, err error) {
	size := len(raw)
	filled = placeholder.ReplaceAllStringFunc(raw, func(match string) (found string) {
		if err != nil {
			return ""
		}
		parts := strings.SplitN(match[len("${"):len(match)-1], ":", 3)
		switch lookUp := p[parts[0]]; {
		case lookUp == nil || len(parts) == 1:
			err = errors.New("${...} must begin with the name of one of config.providers that has a class, and a colon")
		case len(parts) == 2:
			found, err = lookUp("", parts[1])
		default:
			found, err = lookUp(parts[1], parts[2])
		}
		if size += len(found); size > maxFileBytes {
			err = errors.New("it would be over 1 MiB long")
		}
		return found
	})
	return filled, err
}

// newFileProvider serves the entries of properties files (KIP-297).
func newFileProvider(params map[string]string, _ environment) (provider, error) {
	check, err := allowedPaths(params)
	return func(path, key string) (string, error) {
		path, err := check(path)
		if err != nil {
			return "", err
		}
		entries, err := readPropertiesFile(path)
		if _, ok := entries[key]; err == nil && !ok {
			err = fmt.Errorf("%s has no %q", path, key)
		}
		return entries[key], err
	}, err
}

// newDirectoryProvider serves the files of a folder, as Kubernetes mounts a secret (KIP-632).
func newDirectoryProvider(params map[string]string, _ environment) (provider, error) {
	check, err := allowedPaths(params)
	return func(path, key string) (string, error) {
		path, err := check(path)
		if err != nil {
			return "", err
		}
		if key != filepath.Base(key) {
			return "", fmt.Errorf("%q is not the name of a file in %s", key, path)
		}
		data, err := readPlainFile(filepath.Join(path, key))
		return string(data), err
	}, err
}

// allowedPaths returns a function that cleans a path and keeps it within allowed.paths (KIP-993). Like
// Kafka's it goes by names, and a link in an allowed folder may lead anywhere.
func allowedPaths(params map[string]string) (check func(string) (string, error), err error) {
	allowed := nonEmpty(params["allowed.paths"])
	for _, root := range allowed {
		if !filepath.IsAbs(root) || !exists(root) {
			return nil, fmt.Errorf("allowed.paths has %q; each must be an absolute path that exists", root)
		}
	}
	return func(path string) (string, error) {
		if path == "" {
			return "", errors.New("this provider needs ${name:path:key}")
		}
		path = filepath.Clean(path)
		within := func(root string) bool {
			below, err := filepath.Rel(root, path)
			return err == nil && filepath.IsLocal(below)
		}
		if len(allowed) > 0 && !slices.ContainsFunc(allowed, within) {
			return "", fmt.Errorf("%s is outside the provider's allowed.paths", path)
		}
		return path, nil
	}, nil
}

// newEnvProvider serves the variables whose whole name matches allowlist.pattern (KIP-887).
func newEnvProvider(params map[string]string, env environment) (provider, error) {
	pattern, given := params["allowlist.pattern"]
	if !given {
		pattern = ".*"
	}
	allowed, err := regexp.Compile("^(?:" + pattern + ")$")
	if err != nil {
		return nil, fmt.Errorf("allowlist.pattern must be a regular expression without lookarounds or back references: %w", err)
	}
	return func(path, key string) (string, error) {
		found, set := env[key]
		switch {
		case path != "":
			return "", errors.New("this provider takes ${name:VARIABLE}, without a path")
		case !allowed.MatchString(key):
			return "", fmt.Errorf("%s does not match the provider's allowlist.pattern", key)
		case !set:
			return "", fmt.Errorf("the variable %s is not set", key)
		}
		return found, nil
	}, nil
}
