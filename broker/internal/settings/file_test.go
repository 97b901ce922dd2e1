package settings

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"unicode/utf16"
)

func asUTF16(order binary.AppendByteOrder) func(string) string {
	return func(s string) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + s)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	replacing := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	for _, name := range []string{"server.properties", "server.yaml"} {
		content, err := os.ReadFile("testdata/" + name)
		if err != nil {
			t.Fatal(err)
		}
		want, _, _ := Load("testdata/"+name, nil, nil)
		for variant, change := range map[string]func(string) string{
			"CRLF":                 replacing("\n", "\r\n"),
			"CR":                   replacing("\n", "\r"),
			"byte order mark":      func(s string) string { return "\ufeff" + s },
			"UTF-16 little-endian": asUTF16(binary.LittleEndian),
			"UTF-16 big-endian":    asUTF16(binary.BigEndian),
			"Latin-1 comment":      func(s string) string { return "# Z\xfcrich\n" + s },
			"trailing spaces":      replacing("\n", " \t\n"),
			"no-break spaces":      replacing(": ", ":\u00a0", "\n  ", "\n\u00a0\u00a0", "=", "\u00a0=\u00a0"),
			"no final newline":     strings.TrimSpace,
		} {
			got, warnings, err := Load(writeFile(t, name, change(string(content))), nil, nil)
			if err != nil || variant != "no-break spaces" && len(warnings) > 0 {
				t.Errorf("%s, %s: %v %v", name, variant, err, warnings)
			} else if !maps.Equal(given(got), given(want)) {
				t.Errorf("%s, %s: read as %v", name, variant, given(got))
			}
		}
		if got, _, err := Load(writeFile(t, "settings", string(content)), nil, nil); err != nil || !maps.Equal(given(got), given(want)) {
			t.Errorf("%s under a name without an extension: %v", name, err)
		}
	}
}

func TestSyntax(t *testing.T) {
	for _, c := range []struct{ file, content, key, want string }{
		{"a.properties", "broker.rack : a b ", "broker.rack", "a b"},
		{"a.properties", "broker.rack a", "broker.rack", "a"},
		{"a.properties", "broker.rack=a\\\r\n   b", "broker.rack", "ab"},
		{"a.properties", "broker.\\\n rack=a\\", "broker.rack", "a"},
		{"a.properties", "broker.rack=a\\\\\nnum.partitions=2", "broker.rack", `a\`},
		{"a.properties", "! a comment does not go on \\\nbroker.rack=a", "broker.rack", "a"},
		{"a.properties", `broker.rack=z\u00fc\ud83d\ude00\\ud83d\\ude00`, "broker.rack", `zü😀\ud83d\ude00`},
		{"a.properties", "broker.rack=z\xfc", "broker.rack", "zü"},
		{"a.properties", "broker.rack=zü", "broker.rack", "zü"},
		{"a.properties", "num.partitions=2\nnum.partitions=3", "num.partitions", "3"},
		{"a.yaml", "delete.topic.enable: no", "delete.topic.enable", "false"},
		{"a.yaml", "broker.rack: no", "broker.rack", "no"},
		{"a.yaml", "broker.rack: 1.10", "broker.rack", "1.10"},
		{"a.yaml", "num.partitions: 010", "num.partitions", "10"},
		{"a.yaml", "log.segment.bytes: 1_000_000", "log.segment.bytes", "1000000"},
		{"a.yaml", "log.cleanup.policy: [compact, delete]", "log.cleanup.policy", "compact,delete"},
		{"a.yaml", "num.io.threads: &n 4\nnum.partitions: *n", "num.partitions", "4"},
		{"a.yaml", "num.partitions: 2\n<<: {num.partitions: 3}", "num.partitions", "2"},
		{"a.YML", "---\nbroker.id: 1\n---\nnum.partitions: 2\n---\n", "num.partitions", "2"},
		{"a.json", `{"num": {"partitions": 2}}`, "num.partitions", "2"},
	} {
		s, _, err := Load(writeFile(t, c.file, c.content), required, nil)
		if err != nil {
			t.Errorf("%q: %v", c.content, err)
		} else if got := s.resolved(c.key).text; got != c.want {
			t.Errorf("%q: %s is %q, want %q", c.content, c.key, got, c.want)
		}
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	doubling := "a0: &a0 {k: v}\n"
	for i := range 30 {
		doubling += fmt.Sprintf("a%d: &a%[1]d {x: *a%d, y: *a%[2]d}\n", i+1, i)
	}
	for _, c := range []struct{ file, content, want string }{
		{"a.properties", "\n\nbroker.rack=\\u12", "a.properties:3: cannot read this line"},
		{"a.properties", "\x00\x01", "it must be text"},
		{"a.properties", strings.Repeat("#\n", 1<<20), "at most 1 MiB"},
		{"a.properties", `num.partitions="3"`, "the quotes are part of the value"},
		{"a.yaml", "num:\n  partitions: 0", "a.yaml:2: num.partitions is"},
		{"a.yaml", "num.partitions:", "num.partitions is empty"},
		{"a.yaml", "num.partitions: 1\nnum:\n  partitions: 2", "a.yaml:3: num.partitions is already set on line 1"},
		{"a.yaml", "num:\n\tpartitions: 1", "spaces, not tabs"},
		{"a.yaml", "```yaml\nnum.partitions: 1\n```", "remove the ``` lines"},
		{"a.yaml", "num.partitions=1\nbroker.id=1", "name a file of key=value lines *.properties"},
		{"a.yaml", "listeners:\n  - A: b", "a list of plain values"},
		{"a.yaml", "a: &a {b: *a}", "aliases never end"},
		{"a.yaml", doubling, "aliases never end"},
	} {
		_, _, err := Load(writeFile(t, c.file, c.content), required, nil)
		assertContains(t, message(err), c.want)
	}
	_, _, err := Load("testdata/absent.properties", required, nil)
	assertContains(t, message(err), "testdata/absent.properties: no such file")
}

// Whatever a file holds, it is either refused or gives settings that can be used.
func FuzzLoad(f *testing.F) {
	for _, name := range []string{"server.properties", "server.yaml"} {
		content, err := os.ReadFile("testdata/" + name)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(content))
	}
	f.Fuzz(func(t *testing.T, content string) {
		s, _, err := Load(writeFile(t, "settings", content), required, nil)
		if err != nil {
			return
		}
		if len(s.Listeners()) == 0 || len(s.LogDirs()) == 0 || len(s.DescribeBroker()) == 0 || s.ValidateTopic(nil) != nil {
			t.Errorf("loaded as %v", given(s))
		}
	})
}
