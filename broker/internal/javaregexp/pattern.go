// Package javaregexp matches and replaces as java.util.regex does, for the rules that turn a certificate's
// subject or a Kerberos principal into a user's name. ACLs hold those names, so they must come out as
// they do in Kafka. A Pattern is safe for concurrent use.
package javaregexp

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Pattern is a compiled expression.
type Pattern struct {
	anywhere, whole *regexp.Regexp
	// second matches from a text's second character on, with the first as its context.
	second *regexp.Regexp
}

// Compile refuses what only Java's patterns have.
func Compile(expression string) (p *Pattern, err error) {
	p = new(Pattern)
	p.anywhere, err = regexp.Compile(expression)
	if err == nil {
		p.whole, err = regexp.Compile("^(?:" + expression + ")$")
	}
	if err == nil {
		p.second, err = regexp.Compile("^(?s:.)(?:" + expression + ")")
	}
	if err != nil {
		return nil, fmt.Errorf("%w (klamm's patterns have no look-around or back-references)", err)
	}
	return p, nil
}

// Matches reports whether the pattern covers all of the text.
func (p *Pattern) Matches(text string) bool { return p.whole.MatchString(text) }

// ReplaceFirst replaces the first match, if there is one.
func (p *Pattern) ReplaceFirst(text, replacement string) string {
	match := p.anywhere.FindStringSubmatchIndex(text)
	if match == nil {
		return text
	}
	return string(p.anywhere.ExpandString([]byte(text[:match[0]]), p.template(replacement), text, match)) + text[match[1]:]
}

// ReplaceAll replaces every match. Unlike Go, Java also counts an empty match right behind another match.
func (p *Pattern) ReplaceAll(text, replacement string) string {
	var out []byte
	template, copied := p.template(replacement), 0
	for _, match := range p.anywhere.FindAllStringSubmatchIndex(text, -1) {
		out = p.anywhere.ExpandString(append(out, text[copied:match[0]]...), template, text, match)
		copied = match[1]
		if match[0] == match[1] {
			continue
		}
		_, width := utf8.DecodeLastRuneInString(text[:copied])
		rest := text[copied-width:]
		if empty := p.second.FindStringSubmatchIndex(rest); empty != nil && empty[1] == width {
			empty[0] = width
			out = p.second.ExpandString(out, template, rest, empty)
		}
	}
	return string(out) + text[copied:]
}

// templatePart is an escape or a reference in Java's replacement text.
var templatePart = regexp.MustCompile(`\\.|\$\{\w+\}|\$\d*`)

// template rewrites a replacement from Java's notation. There a reference takes as many digits as name a group.
func (p *Pattern) template(replacement string) string {
	return templatePart.ReplaceAllStringFunc(replacement, func(part string) string {
		switch {
		case part[0] == '\\':
			return strings.ReplaceAll(part[1:], "$", "$$")
		case strings.HasSuffix(part, "}") && p.anywhere.SubexpIndex(strings.Trim(part, "${}")) > 0:
			return part
		}
		for end := len(part); end > 1; end-- {
			if n, err := strconv.Atoi(part[1:end]); err == nil && n <= p.anywhere.NumSubexp() {
				return fmt.Sprintf("${%d}%s", n, part[end:])
			}
		}
		return "$" + part
	})
}
