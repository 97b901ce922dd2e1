package settings

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// readThrough lists the settings that reach the broker through a method of
// Settings, or through another setting, rather than by their own name.
var readThrough = map[string]string{
	"listeners":                        "Listeners",
	"listener.security.protocol.map":   "Listeners",
	"advertised.listeners":             "AdvertisedListeners",
	"inter.broker.listener.name":       "InterBrokerListener",
	"security.inter.broker.protocol":   "InterBrokerListener",
	"control.plane.listener.name":      "ControlPlaneListener",
	"max.connections.per.ip.overrides": "HostLimits",
	"password.encoder.secret":          "Seal",
	"password.encoder.old.secret":      "Seal",
	"log.dirs":                         "LogDirs",
	"log.dir":                          "LogDirs",
	"node.id":                          "broker.id",
}

// usage is what the product's source, outside this package, asks for.
type usage struct {
	keys      map[string]bool // literals passed alone to a getter, or to a helper if they name a setting
	selectors map[string]bool // every x.Name
}

func scanSource(t *testing.T, roots ...string) usage {
	t.Helper()
	getters := []string{"Int", "Int64", "Float", "Bool", "String", "Millis", "Duration", "List", "IsSet"}
	u := usage{keys: map[string]bool{}, selectors: map[string]bool{}}
	note := func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.SelectorExpr:
			u.selectors[node.Sel.Name] = true
		case *ast.CallExpr:
			if len(node.Args) != 1 {
				break
			}
			if literal, ok := node.Args[0].(*ast.BasicLit); ok && literal.Kind == token.STRING {
				key, _ := strconv.Unquote(literal.Value)
				method, isMethod := node.Fun.(*ast.SelectorExpr)
				if brokerSettings[key] != nil || isMethod && slices.Contains(getters, method.Sel.Name) {
					u.keys[key] = true
				}
			}
		}
		return true
	}
	for _, root := range roots {
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && (entry.Name() == "settings" || entry.Name() == "sim"):
				return filepath.SkipDir
			case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
				return nil
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err == nil {
				ast.Inspect(file, note)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return u
}

func TestHonouredMeansThatTheBrokerReadsIt(t *testing.T) {
	u := scanSource(t, "../..", "../../../log")
	for key := range u.keys {
		if d := brokerSettings[key]; d == nil {
			t.Errorf("the broker reads %s, which is not in the table", key)
		} else if d.support != honoured {
			t.Errorf("the broker reads %s, which the table does not mark as honoured", key)
		}
	}

	// A topic default counts as read when it changes a field of Topic that is read.
	var unread []string
	for _, name := range sortedNames(brokerSettings) {
		fields := topicFieldsMovedBy(name)
		read := u.keys[name] || u.selectors[readThrough[name]] || u.keys[readThrough[name]] ||
			slices.ContainsFunc(fields, func(field string) bool { return u.selectors[field] })
		if marked := brokerSettings[name].support == honoured; marked && !read {
			unread = append(unread, name)
		} else if !marked && read {
			t.Errorf("%s takes effect, but the table does not mark it as honoured", name)
		}
	}
	if len(unread) > 0 {
		t.Errorf("marked as honoured, but never read:\n%s", strings.Join(unread, "\n"))
	}
}

// topicFieldsMovedBy names the fields of Topic and its log.Config that depend on
// a broker setting.
func topicFieldsMovedBy(name string) (fields []string) {
	base, _ := newSettings(nil, nil, nil).Topic(nil)
	for _, raw := range []string{"true", "false", "7", "77", "0.7", "compact", "LogAppendTime", "zstd"} {
		v, err := brokerSettings[name].read(raw)
		if err != nil {
			continue
		}
		moved, _ := newSettings(map[string]assignment{name: {value: v}}, nil, nil).Topic(nil)
		for _, pair := range [][2]any{{base, moved}, {base.Log, moved.Log}} {
			before, after := reflect.ValueOf(pair[0]), reflect.ValueOf(pair[1])
			for i := range before.NumField() {
				if field := before.Type().Field(i).Name; field != "Log" && !before.Field(i).Equal(after.Field(i)) {
					fields = append(fields, field)
				}
			}
		}
	}
	return fields
}
