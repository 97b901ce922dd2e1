package settings

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// walk visits the syntax of the product's files in a folder and below it.
func walk(t *testing.T, root string, visit func(path string, node ast.Node)) {
	t.Helper()
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil {
			ast.Inspect(file, func(node ast.Node) bool { visit(path, node); return true })
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// The compiler keeps the broker from reading a setting that has no Key, and the linter finds an unexported Key that is unused.
func TestEveryHonouredSettingIsRead(t *testing.T) {
	read := map[string]bool{}
	walk(t, "../..", func(_ string, node ast.Node) {
		if s, ok := node.(*ast.SelectorExpr); ok && types.ExprString(s.X) == "settings" {
			read[s.Sel.Name] = true
		}
	})
	for _, readsByName := range []string{"../../security", "../oauth", "../kerberos"} {
		walk(t, readsByName, func(_ string, node ast.Node) {
			if literal, ok := node.(*ast.BasicLit); ok {
				read[strings.Trim(literal.Value, `"`)] = true
			}
		})
	}
	keys := 0
	walk(t, ".", func(path string, node ast.Node) {
		spec, ok := node.(*ast.ValueSpec)
		if !ok || len(spec.Values) != 1 || !strings.Contains(types.ExprString(spec.Values[0]), "{") {
			return
		}
		ast.Inspect(spec.Values[0], func(node ast.Node) bool {
			call, ok := node.(*ast.CallExpr)
			if !ok || !strings.HasSuffix(types.ExprString(call.Fun), "Section.add") {
				return true
			}
			keys++
			name := strings.Trim(types.ExprString(call.Args[0].(*ast.CompositeLit).Elts[0]), `"`)
			if key := spec.Names[0]; key.IsExported() && !read[key.Name] || key.Name == "_" && !read[name] && len(topicFieldsMovedBy(name)) == 0 {
				t.Errorf("%s marks %s as honoured, but the broker never reads it", path, name)
			}
			return false
		})
	})
	for name, d := range brokerSettings {
		if d.support == honoured {
			keys--
		} else if fields := topicFieldsMovedBy(name); len(fields) > 0 {
			t.Errorf("%s changes %v, but the table does not mark it as honoured", name, fields)
		}
	}
	if keys != 0 {
		t.Errorf("the Keys and the honoured rows differ in number by %d", keys)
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
