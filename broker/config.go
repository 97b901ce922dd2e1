package broker

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/settings"
)

// Config is a broker's checked settings. It never changes.
type Config struct {
	settings *settings.Settings
	warnings []string // Start logs them
}

// LoadConfig reads file (server.properties or YAML; "" for none), then the KAFKA_*
// and KAFKA_CFG_* entries of environ, then overrides, each a key=value. Later ones
// win. The error names every bad setting, where it came from and what is allowed.
func LoadConfig(file string, environ, overrides []string) (*Config, error) {
	loaded, warnings, err := settings.Load(file, environ, overrides)
	if err != nil {
		if len(warnings) > 0 { // a misspelt key may be the cause
			err = fmt.Errorf("%w\nalso:\n  %s", err, strings.Join(warnings, "\n  "))
		}
		return nil, err
	}
	return &Config{settings: loaded, warnings: warnings}, nil
}

// Warnings lists the settings that were ignored or look like mistakes.
func (c *Config) Warnings() []string { return slices.Clone(c.warnings) }

// LogLevel returns klamm.log.level, for the logger that Start is given.
func (c *Config) LogLevel() zerolog.Level {
	level, _ := zerolog.ParseLevel(c.settings.String(settings.LogLevel)) // checked when loaded
	return level
}
