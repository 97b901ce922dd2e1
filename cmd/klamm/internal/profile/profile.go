// Package profile keeps the names that a user has given to clusters, in one file of that user.
//
// The file holds addresses and paths, never a secret. It is replaced whole, so a reader sees the old
// content or the new, and of two commands that change it at once the later wins. A File is for one goroutine.
package profile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/klamm/klamm/broker/show"
)

// Profile is how one cluster is reached.
type Profile struct {
	Brokers       string `yaml:"bootstrap-server,omitempty" json:"bootstrap_server"`
	ZooKeeper     string `yaml:"zookeeper,omitempty" json:"zookeeper"`
	CommandConfig string `yaml:"command-config,omitempty" json:"command_config"`
}

// File is a user's profiles.
type File struct {
	// Current is the profile for commands that name no cluster, if any.
	Current  string             `yaml:"current,omitempty" json:"current"`
	Profiles map[string]Profile `yaml:"profiles" json:"profiles"`

	path string
}

var validName = regexp.MustCompile(`^\w[\w.-]{0,63}$`)

// Load reads the file. One that does not exist is empty.
func Load() (*File, error) {
	f := &File{path: os.Getenv("KLAMM_PROFILES")}
	if dir, err := os.UserConfigDir(); f.path == "" && err == nil {
		f.path = filepath.Join(dir, "klamm", "profiles.yaml")
	}
	data, err := os.ReadFile(f.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading the profiles: %w", err)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(f); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s: %w\nIt holds current, and under profiles a name with bootstrap-server, zookeeper and command-config, each as one text", f.path, err)
	}
	var more any
	if err := decoder.Decode(&more); more != nil || err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s has a second YAML document, after a ---; put all profiles in the first", f.path)
	}
	if f.Profiles == nil {
		f.Profiles = map[string]Profile{}
	}
	return f, nil
}

// Names lists the profiles in order.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.Profiles)) }

// Get fails for a name that the file lacks. A relative path counts from the file's folder, and ~/ is home.
func (f *File) Get(name string) (Profile, error) {
	p, found := f.Profiles[name]
	if !found {
		return p, fmt.Errorf("there is no profile %q; %s has %s", name, cmp.Or(f.path, "this user"), show.Text(cmp.Or(strings.Join(f.Names(), ", "), "none")))
	}
	if rest, found := strings.CutPrefix(p.CommandConfig, "~/"); found {
		home, err := os.UserHomeDir()
		p.CommandConfig = filepath.Join(home, rest)
		return p, err
	}
	if p.CommandConfig != "" && !filepath.IsAbs(p.CommandConfig) {
		p.CommandConfig = filepath.Join(filepath.Dir(f.path), p.CommandConfig)
	}
	return p, nil
}

// Set adds or replaces a profile.
func (f *File) Set(name string, p Profile) error {
	switch {
	case !validName.MatchString(name):
		return fmt.Errorf("%q is no name for a profile: use up to 64 letters, digits, dots, dashes and underscores", name)
	case p == Profile{}:
		return errors.New("give --bootstrap-server, --zookeeper or --command-config")
	}
	f.Profiles[name] = p
	return nil
}

// Delete removes a profile. If it was the current one, none is.
func (f *File) Delete(name string) error {
	_, err := f.Get(name)
	delete(f.Profiles, name)
	if f.Current == name {
		f.Current = ""
	}
	return err
}

// Save replaces the file, or the one that it links to.
func (f *File) Save() error {
	if f.path == "" {
		return errors.New("there is no home folder to keep profiles in; name a file with KLAMM_PROFILES")
	}
	path := f.path
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	next, err := os.CreateTemp(filepath.Dir(path), ".profiles-*")
	if err != nil {
		return err
	}
	encoder := yaml.NewEncoder(next)
	encoder.SetIndent(2)
	if err = errors.Join(encoder.Encode(f), encoder.Close(), next.Sync(), next.Close()); err == nil {
		err = os.Rename(next.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(next.Name()))
	}
	return nil
}

// Print writes a row for each profile.
func (f *File) Print(out io.Writer) {
	table := show.NewTable("PROFILE", "CURRENT", "BROKERS", "ZOOKEEPER", "CLIENT FILE")
	for _, name := range f.Names() {
		p, current := f.Profiles[name], ""
		if name == f.Current {
			current = "yes"
		}
		table.Row(name, current, p.Brokers, p.ZooKeeper, p.CommandConfig)
	}
	table.Write(out)
}
