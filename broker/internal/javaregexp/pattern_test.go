package javaregexp

import "testing"

// What this test wants is what Java 17 printed for the same input.
func TestReplacesAsJava(t *testing.T) {
	for _, c := range []struct{ pattern, text, replacement, first, all string }{
		{`.*`, "abc", "x", "x", "xx"},
		{`a*`, "baac", "-", "-baac", "-b--c-"},
		{`^.*`, "abc", "x", "x", "x"},
		{`@.*`, "é@b", "", "é", "é"},
		{`(é?)`, "éa", "<$1>", "<é>a", "<é><>a<>"},
		{`(?<user>\w+)@`, "a@b@c", `${user}\$$10`, "a$a0b@c", "a$a0b$b0c"},
		{`x`, "abc", "y", "abc", "abc"},
	} {
		p, err := Compile(c.pattern)
		if err != nil {
			t.Fatal(err)
		}
		if first, all := p.ReplaceFirst(c.text, c.replacement), p.ReplaceAll(c.text, c.replacement); first != c.first || all != c.all {
			t.Errorf("%+v: got %q and %q", c, first, all)
		}
	}
}
