package security

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/klamm/klamm/broker/internal/mechanism"
)

const jaasFile = `// a comment
KafkaServer { a.B required user_x="p\"w\\\101\n" /* ; */ word=a-b_c
  'odd key'='it"s'; c.D OPTIONAL; };
"in.KafkaServer" {};`

func TestJAAS(t *testing.T) {
	got, err := parseSections(jaasFile)
	want := map[string][]mechanism.Module{"in.KafkaServer": nil, "KafkaServer": {
		{Class: "a.B", Options: map[string]string{"user_x": "p\"w\\A\n", "word": "a-b_c", "odd key": `it"s`}}, {Class: "c.D", Options: map[string]string{}},
	}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%q, %v", got, err)
	}
	for text, want := range map[string]string{
		`A { b.C required p="x" };`:              "line 1: expected an option or ';'",
		"A {\n b.C required p=\"x; };":           "line 2: expected a closing quote",
		`A { b.C p="x"; };`:                      "required, requisite",
		`A { b.C required p=pa!ss; };`:           "an option",
		`A { b.C required p="${env.SECRET}"; };`: "in place of ${...}",
		`A {}; A {};`:                            "only once",
		`A {}`:                                   "';'",
	} {
		if _, err := parseSections(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: want %q, got %v", text, want, err)
		}
	}
	if _, err := ParseModule(`a.B required; c.D required;`); err == nil {
		t.Error("two modules passed for one")
	}
}

func TestAJAASFileMeansTheSameHoweverItIsSaved(t *testing.T) {
	want, _ := parseSections(jaasFile)
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(jaasFile)
	for form, saved := range map[string]string{
		"Windows": "\ufeff" + strings.ReplaceAll(jaasFile, "\n", " \r\n"), "UTF-16": wide, "CR": strings.ReplaceAll(jaasFile, "\n", "\r"),
		"joined to another": strings.Replace(jaasFile, `"in.`, "\ufeff"+`"in.`, 1),
	} {
		path := filepath.Join(t.TempDir(), "jaas.conf")
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadJAAS(path); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %q, %v", form, got, err)
		}
	}
}

// FuzzJAAS checks that errors repeat nothing of the text, and that what is read can be written and read again.
func FuzzJAAS(f *testing.F) {
	f.Add(jaasFile)
	f.Add(`org.apache.kafka.common.security.plain.PlainLoginModule required username="a" password="b";`)
	fixed := regexp.MustCompile(`^line \d+: expected (a section's name|each section only once|the value itself.*|'[{;=]'|a login module's class|required, .* optional|an option or ';'|a value, in quotes unless it is one word|a closing quote|nothing after the first module)$`)
	quote := func(s string) string {
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(s) + `"`
	}
	f.Fuzz(func(t *testing.T, text string) {
		sections, fileErr := parseSections(text)
		module, err := ParseModule(text)
		for _, err := range []error{err, fileErr} {
			if err != nil && !fixed.MatchString(err.Error()) {
				t.Fatalf("the error says too much: %v", err)
			}
		}
		var modules []mechanism.Module
		if err == nil {
			modules = append(modules, module)
		}
		for _, section := range sections {
			modules = append(modules, section...)
		}
		for _, m := range modules {
			written := quote(m.Class) + " required"
			for key, value := range m.Options {
				written += " " + quote(key) + "=" + quote(value)
			}
			if again, err := ParseModule(written + ";"); err != nil || !reflect.DeepEqual(again, m) {
				t.Fatalf("%q reads back as %q: %v", m, again, err)
			}
		}
	})
}
