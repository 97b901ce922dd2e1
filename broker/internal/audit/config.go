package audit

import (
	"context"
	"maps"
)

// ConfigEdit watches the edit of a config, to record the keys that it changed.
type ConfigEdit struct {
	edit          func(map[string]string) (map[string]string, error)
	before, after map[string]string
}

// Watch returns a ConfigEdit whose Edit takes the place of edit.
func Watch(edit func(map[string]string) (map[string]string, error)) *ConfigEdit {
	return &ConfigEdit{edit: edit}
}

// Edit may be called again, after a conflict or a lost reply.
func (e *ConfigEdit) Edit(current map[string]string) (map[string]string, error) {
	before := maps.Clone(current)
	after, err := e.edit(current)
	// An attempt that changes nothing may have found the work of one whose reply was lost.
	if err == nil && !maps.Equal(before, after) {
		e.before, e.after = before, after
	}
	return after, err
}

// AsItIs shows a value that is no secret.
func AsItIs(_, value string) string { return value }

// Record logs the keys whose values differ, if any, each as show gives it. A key that one side lacks is null there.
func (e *ConfigEdit) Record(ctx context.Context, action, resource string, show func(key, value string) string, err error) {
	shown := func(config map[string]string, key string) *string {
		if value, set := config[key]; set {
			return new(show(key, value))
		}
		return nil
	}
	before, after := map[string]*string{}, map[string]*string{}
	for _, config := range []map[string]string{e.before, e.after} {
		for key := range config {
			was, had := e.before[key]
			if is, has := e.after[key]; had != has || was != is {
				before[key], after[key] = shown(e.before, key), shown(e.after, key)
			}
		}
	}
	if len(before) > 0 {
		Record(ctx, Change{action, resource, before, after}, err)
	}
}
