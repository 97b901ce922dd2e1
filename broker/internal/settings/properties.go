package settings

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/magiconair/properties"
)

// readProperties reads Java's properties format. The library knows the escapes and
// separators but keeps no line numbers, so it is given one logical line at a time.
func readProperties(path, content string, isUTF8 bool, r *report) []assignment {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	var given []assignment
	earlier := map[string]assignment{}
	lines := strings.Split(content, "\n")
	for i := 0; i < len(lines); i++ {
		origin := fmt.Sprintf("%s:%d", path, i+1)
		line := strings.TrimLeftFunc(lines[i], unicode.IsSpace)
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		var joined strings.Builder
		for continues(line) {
			joined.WriteString(line[:len(line)-1])
			line = ""
			if i+1 < len(lines) {
				i++
				line = strings.TrimLeftFunc(lines[i], unicode.IsSpace)
			}
		}
		line = joined.String() + line

		parsed, err := loader.LoadBytes([]byte(joinSurrogates(line) + "\n"))
		if err != nil { // its text may quote the line
			r.fail(origin, `cannot read this line; it must be key=value, with four hex digits after any \u`)
			continue
		}
		for name, raw := range parsed.Map() {
			a := assignment{name: strings.TrimSpace(name), raw: raw, origin: origin}
			if d := lookup(a.name); d != nil {
				if first, ok := earlier[a.name]; ok && strings.TrimSpace(first.raw) != strings.TrimSpace(raw) {
					r.warn(origin, "%s is set again; this line wins over %s", a.name, first.origin)
				}
				if isUTF8 && d.support == honoured && (d.kind == text || isTokenSecret(a.name)) && !isASCII(strings.TrimSpace(line)) {
					r.warn(origin, `%s is read as UTF-8, but a Java broker would read it as Latin-1; \uXXXX escapes mean the same to both`, a.name)
				}
			}
			earlier[a.name] = a
			given = append(given, a)
		}
	}
	return given
}

// unescape reads a value as if it stood in a properties file, except that a bare line feed does not end it.
func unescape(raw string) (_ string, ok bool) {
	if !strings.Contains(raw, `\`) {
		return raw, true
	}
	var line strings.Builder
	continued := false
	for part := range strings.SplitSeq(strings.ReplaceAll(raw, "\r", ""), "\n") {
		if continued {
			part = strings.TrimLeftFunc(part, unicode.IsSpace)
		}
		if continued = continues(part); continued {
			line.WriteString(part[:len(part)-1])
		} else {
			line.WriteString(part + `\n`)
		}
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte("value=" + joinSurrogates(line.String()) + "\n"))
	if err != nil {
		return "", false
	}
	return strings.TrimSuffix(parsed.Map()["value"], "\n"), true
}

// continues reports whether the line ends in a backslash that is not itself escaped.
func continues(line string) bool {
	return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1
}

var surrogatePair = regexp.MustCompile(`\\\\|\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}`)

// joinSurrogates decodes the two escapes with which Java writes a character
// beyond U+FFFF. The library would read each half alone.
func joinSurrogates(line string) string {
	return surrogatePair.ReplaceAllStringFunc(line, func(match string) string {
		if match == `\\` {
			return match
		}
		high, _ := strconv.ParseUint(match[2:6], 16, 16)
		low, _ := strconv.ParseUint(match[8:], 16, 16)
		return string(utf16.DecodeRune(rune(high), rune(low)))
	})
}

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r > unicode.MaxASCII })
}
