package settings

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the generated part of docs/settings.md")

const (
	docsPath  = "../../../docs/settings.md"
	updateCmd = "go test ./broker/internal/settings -run Docs -update"
	docsMark  = "<!-- The rest is generated: " + updateCmd + " -->\n"
)

func TestDocsAreCurrent(t *testing.T) {
	page, err := os.ReadFile(docsPath)
	if err != nil {
		t.Fatal(err)
	}
	written, generated, _ := strings.Cut(string(page), docsMark)
	if want := reference(); *update {
		if err := os.WriteFile(docsPath, []byte(written+docsMark+want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if generated != want {
		t.Errorf("docs/settings.md is out of date; run: %s", updateCmd)
	}
}

func TestEveryRowIsSound(t *testing.T) {
	rows := 0
	for _, s := range brokerSections {
		rows += len(s.rows)
	}
	if rows != len(brokerSettings) {
		t.Errorf("%d rows define %d names", rows, len(brokerSettings))
	}
	for name, d := range brokerSettings {
		if !strings.HasSuffix(d.help, ".") {
			t.Errorf("%s has no sentence of help", name)
		}
		if d.fallback == none {
			continue
		}
		if v, err := d.read(d.fallback); err != nil || v.text != d.fallback {
			t.Errorf("the default of %s reads as %q: %v", name, v.text, err)
		}
	}
}

func reference() string {
	var b strings.Builder
	b.WriteString("\n## Broker settings\n")
	for _, s := range honouredSections {
		fmt.Fprintf(&b, "\n### %s\n\n", s.title)
		if s.note != "" {
			b.WriteString(s.note + "\n\n")
		}
		b.WriteString("| Setting | Default | Allowed | Dynamic | Meaning |\n|---|---|---|---|---|\n")
		for _, r := range s.rows {
			when := ""
			switch {
			case r.traits&needsPrefix != 0:
				when = "per listener"
			case r.traits&oneBroker != 0:
				when = "per broker"
			case r.traits&dynamic != 0:
				when = "yes"
			}
			fmt.Fprintf(&b, "| `%s` | %s | %s | %s | %s |\n", r.name, code(r.fallback), allowedCell(r), when, r.help)
		}
	}

	b.WriteString("\n## Topic settings\n\nAll can change while the topic is in use.\n\n")
	b.WriteString("| Setting | Default | Taken from | Allowed | Meaning |\n|---|---|---|---|---|\n")
	defaults := newSettings(nil, nil, nil).topicDefaults
	for _, name := range sortedNames(topicSettings) {
		d := topicSettings[name]
		fmt.Fprintf(&b, "| `%s` | %s | %s | %s | %s |\n", name, code(defaults[name].text), code(d.inherits), allowedCell(d.row), d.explanation())
	}

	b.WriteString("\n## Refused settings\n\nAny other value stops start-up.\n\n")
	b.WriteString("| Setting | Accepted value | Why |\n|---|---|---|\n")
	for _, s := range refusedSections {
		for _, r := range s.rows {
			accepted := code(r.fallback)
			if accepted == "" {
				accepted = "empty"
			}
			if r.allowed.words != "" {
				accepted += ", or those in [OAuth](oauth.md#classes)"
			}
			fmt.Fprintf(&b, "| `%s` | %s | %s |\n", r.name, accepted, r.help)
		}
	}

	b.WriteString("\n## Settings without effect\n\nThese are checked and described, so that a Java broker's file works unchanged. Setting one marked † logs a warning.\n")
	for _, s := range brokerSections {
		if s.support != inert {
			continue
		}
		fmt.Fprintf(&b, "\n### %s\n\n", s.title)
		var names []string
		for _, r := range s.rows {
			name := code(r.name)
			if r.traits&warnIfSet != 0 {
				name += "†"
			}
			if r.help != "" {
				fmt.Fprintf(&b, "- %s: %s\n", name, r.help)
			} else {
				names = append(names, name)
			}
		}
		if len(names) > 0 {
			fmt.Fprintf(&b, "%s\n\n%s\n", s.note, strings.Join(names, ", "))
		}
	}
	return b.String()
}

func code(s string) string {
	switch s {
	case "", none:
		return ""
	case maxLong, maxInt, "1.7976931348623157E308":
		return "no limit"
	default:
		return "`" + s + "`"
	}
}

func allowedCell(r row) string {
	if r.kind.bits() > 0 && r.allowed.words == "" {
		size := map[kind]string{short: "short", integer: "int", long: "long"}[r.kind]
		if r.allowed.floor == nil {
			return size
		}
		return fmt.Sprintf("%s, from %d", size, *r.allowed.floor)
	}
	return strings.NewReplacer("a comma-separated list", "list", "a whole number", "integer", "one of ", "").Replace(r.allows())
}
