package settings

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// Aliases can make a small file stand for an endless tree.
const maxYAMLNodes, maxYAMLDepth = 100_000, 32

// The parser quotes an unknown anchor, which may be a password that starts with *.
var quotedInError = regexp.MustCompile(`anchor '.*'`)

// looksLikeYAML decides for a file whose name does not.
func looksLikeYAML(content string) bool {
	var top map[string]yaml.Node
	if yaml.Unmarshal([]byte(content), &top) != nil {
		return false
	}
	for key := range top {
		if strings.Contains(key, "=") {
			return false
		}
	}
	return len(top) > 0
}

// yamlReader flattens nested keys into dotted ones.
type yamlReader struct {
	path    string
	report  *report
	given   []assignment
	lines   map[string]int // where each name was set outside a merge
	visited int
	endless bool
}

func readYAML(path, content string, r *report) ([]assignment, error) {
	// Text copied from a web page has no-break spaces, which YAML takes for letters.
	content = strings.ReplaceAll(content, "\u00a0", " ")
	y := yamlReader{path: path, report: r, lines: map[string]int{}}
	for decoder := yaml.NewDecoder(strings.NewReader(content)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return y.given, nil
		} else if err != nil {
			cause := quotedInError.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "anchor")
			return nil, fmt.Errorf("%s is not valid YAML: %s%s", path, cause, yamlHint(content))
		}
		switch root := document.Content[0]; {
		case root.Kind == yaml.MappingNode:
			y.mapping("", root, 0, false)
		case root.Tag != "!!null":
			return nil, fmt.Errorf(`%s:%d: a YAML settings file must hold "key: value" lines; name a file of key=value lines *.properties`, path, root.Line)
		}
		if y.endless {
			return nil, fmt.Errorf("%s is nested too deeply, or its aliases never end", path)
		}
	}
}

func yamlHint(content string) string {
	content = "\n" + content
	switch {
	case strings.Contains(content, "\n\t"):
		return " (YAML is indented with spaces, not tabs)"
	case strings.Contains(content, "\n```"):
		return " (remove the ``` lines around it)"
	default:
		return ""
	}
}

func (y *yamlReader) origin(node *yaml.Node) string { return fmt.Sprintf("%s:%d", y.path, node.Line) }

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func (y *yamlReader) mapping(prefix string, node *yaml.Node, depth int, merged bool) {
	y.visited += 1 + len(node.Content)
	if y.visited > maxYAMLNodes || depth > maxYAMLDepth {
		y.endless = true
		return
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, child := resolve(node.Content[i]), resolve(node.Content[i+1])
		name := prefix + strings.TrimSpace(key.Value)
		switch {
		case key.Tag == "!!merge" && child.Kind == yaml.SequenceNode:
			for _, item := range child.Content {
				y.mapping(prefix, resolve(item), depth+1, true)
			}
		case key.Tag == "!!merge":
			y.mapping(prefix, child, depth+1, true)
		case child.Kind == yaml.MappingNode && !takesMapping(name):
			y.mapping(name+".", child, depth+1, merged)
		default:
			y.assign(name, key, child, merged)
		}
	}
}

// takesMapping reports whether a mapping under name is its value rather than more
// keys. The pieces of a secret must never become keys, which messages show.
func takesMapping(name string) bool {
	d := lookup(name)
	return d != nil && (d.kind == password || name == "listener.security.protocol.map" || name == "max.connections.per.ip.overrides")
}

func (y *yamlReader) assign(name string, key, node *yaml.Node, merged bool) {
	d := lookup(name)
	raw, ok := flatten(d, node)
	if d != nil && !ok {
		y.report.fail(y.origin(key), "%s must be one value or a list of plain values; quote an item that holds a colon", name)
		return
	}
	a := assignment{name: name, raw: raw, origin: y.origin(key)}
	if merged { // weaker than what is written out, and than earlier merges
		y.given = append([]assignment{a}, y.given...)
		return
	}
	if line, again := y.lines[name]; again && d != nil {
		y.report.fail(a.origin, "%s is already set on line %d; keep one of the two", name, line)
	}
	y.lines[name] = key.Line
	y.given = append(y.given, a)
}

// flatten writes a node as it would stand in server.properties.
func flatten(d *setting, node *yaml.Node) (raw string, ok bool) {
	if node.Kind == yaml.ScalarNode {
		return scalar(d, node), true
	}
	var joined strings.Builder
	for i, item := range node.Content {
		item = resolve(item)
		if item.Kind != yaml.ScalarNode || joined.Len() > maxFileBytes {
			return "", false
		}
		if node.Kind == yaml.MappingNode && i%2 == 1 {
			joined.WriteByte(':')
		} else if i > 0 {
			joined.WriteByte(',')
		}
		joined.WriteString(item.Value)
	}
	return joined.String(), true
}

// scalar translates YAML's own ways to write a truth value or a number.
func scalar(d *setting, node *yaml.Node) string {
	if node.Tag == "!!null" {
		return ""
	}
	if d == nil {
		return node.Value
	}
	if _, plain := d.kind.parse(node.Value); plain {
		return node.Value // so 010 is ten, as in server.properties
	}
	var truth bool
	var number int64
	switch {
	case d.kind == boolean && node.Decode(&truth) == nil:
		return strconv.FormatBool(truth)
	case d.kind.bits() > 0 && node.Tag == "!!int" && node.Decode(&number) == nil:
		return strconv.FormatInt(number, 10)
	default:
		return node.Value
	}
}
