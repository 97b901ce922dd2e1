package security

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/klamm/klamm/broker/internal/files"
	"github.com/klamm/klamm/broker/internal/mechanism"
)

// digestModule is ZooKeeper's login module.
const digestModule = "org.apache.zookeeper.server.auth.DigestLoginModule"

// ParseModule reads a value of sasl.jaas.config.
func ParseModule(text string) (mechanism.Module, error) {
	p := &jaasParser{rest: text, line: 1}
	module := p.module()
	p.skipBlanks()
	if p.rest != "" {
		p.fail("nothing after the first module")
	}
	return module, p.err
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ReadJAAS reads a JAAS file's sections by name. With no path there are none.
func ReadJAAS(path string) (map[string][]mechanism.Module, error) {
	if path == "" {
		return nil, nil
	}
	text, err := files.Read(path)
	if err != nil {
		return nil, fmt.Errorf("JAAS file: %w", err)
	}
	text, _, _ = transform.Bytes(encoding.BOMOverride(transform.Nop), text) // it replaces what it cannot read
	sections, err := parseSections(lineEnds.Replace(string(text)))
	if err != nil {
		return nil, fmt.Errorf("JAAS file %s: %w", path, err)
	}
	return sections, nil
}

func parseSections(text string) (map[string][]mechanism.Module, error) {
	p := &jaasParser{rest: text, line: 1}
	sections := map[string][]mechanism.Module{}
	for p.skipBlanks(); p.rest != ""; p.skipBlanks() {
		name := p.word("a section's name")
		if _, taken := sections[name]; taken {
			p.fail("each section only once")
		}
		sections[name] = nil
		for p.expect("{"); p.err == nil && !p.accept("}"); {
			module := p.module()
			for _, value := range module.Options {
				// Java would fill it in, so as it stands it is a password that anyone can guess.
				if strings.Contains(value, "${") {
					p.fail("the value itself in place of ${...}")
				}
			}
			sections[name] = append(sections[name], module)
		}
		p.expect(";")
	}
	return sections, p.err
}

// jaasParser stops at its first error, after which there is no more input.
type jaasParser struct {
	rest string
	line int
	err  error
}

// fail never says what it found, which may be a password.
func (p *jaasParser) fail(expected string) {
	if p.err == nil {
		p.err, p.rest = fmt.Errorf("line %d: expected %s", p.line, expected), ""
	}
}

func (p *jaasParser) take(n int) (taken string) {
	taken, p.rest = p.rest[:n], p.rest[n:]
	p.line += strings.Count(taken, "\n")
	return taken
}

// isBlank includes the byte order mark, which stays behind where files were joined.
func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' }

func (p *jaasParser) skipBlanks() {
	for {
		p.take(len(p.rest) - len(strings.TrimLeftFunc(p.rest, isBlank)))
		end := "\n"
		if strings.HasPrefix(p.rest, "/*") {
			end = "*/"
		} else if !strings.HasPrefix(p.rest, "//") {
			return
		}
		_, after, _ := strings.Cut(p.rest[2:], end)
		p.take(len(p.rest) - len(after))
	}
}

func (p *jaasParser) accept(mark string) (found bool) {
	p.skipBlanks()
	p.rest, found = strings.CutPrefix(p.rest, mark)
	return found
}

func (p *jaasParser) expect(mark string) {
	if !p.accept(mark) {
		p.fail("'" + mark + "'")
	}
}

func (p *jaasParser) module() mechanism.Module {
	m := mechanism.Module{Class: p.word("a login module's class"), Options: map[string]string{}}
	const flags = "required, requisite, sufficient or optional"
	if !slices.Contains([]string{"required", "requisite", "sufficient", "optional"}, strings.ToLower(p.word(flags))) {
		p.fail(flags)
	}
	for p.err == nil && !p.accept(";") {
		key := p.word("an option or ';'")
		p.expect("=")
		m.Options[key] = p.word("a value, in quotes unless it is one word")
	}
	return m
}

func (p *jaasParser) word(expected string) string {
	p.skipBlanks()
	if strings.HasPrefix(p.rest, `"`) || strings.HasPrefix(p.rest, "'") {
		return p.quoted()
	}
	n := len(p.rest) - len(strings.TrimLeftFunc(p.rest, func(r rune) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("._-$*", r)
	}))
	if n == 0 {
		p.fail(expected)
	}
	return p.take(n)
}

// quoted reads a string with the escapes of Java's StreamTokenizer.
func (p *jaasParser) quoted() string {
	var out strings.Builder
	s := p.rest
	for i := 1; i < len(s) && s[i] != '\n'; i++ {
		switch {
		case s[i] == s[0]:
			p.take(i + 1)
			return out.String()
		case s[i] != '\\' || i+1 == len(s):
			out.WriteByte(s[i])
		case isOctal(s[i+1]):
			code := rune(0)
			for digits := 0; digits < 3 && code < 32 && i+1 < len(s) && isOctal(s[i+1]); digits++ {
				i++
				code = code*8 + rune(s[i]-'0')
			}
			out.WriteRune(code)
		default:
			i++
			if at := strings.IndexByte("abfnrtv", s[i]); at >= 0 {
				out.WriteByte("\a\b\f\n\r\t\v"[at])
			} else {
				out.WriteByte(s[i])
			}
		}
	}
	p.fail("a closing quote")
	return ""
}

func isOctal(c byte) bool { return '0' <= c && c <= '7' }
