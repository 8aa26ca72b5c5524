package script

import (
	"regexp"
	"strings"
	"testing"
)

// integerVerb matches the verbs of string.format that pass a number through a C long. That has 32 bits on
// a 32-bit server, too few for a fence or a time in milliseconds.
var integerVerb = regexp.MustCompile(`%[-+ #0]*\d*(\.\d*)?[diuoxX]`)

// luaToken matches a comment, a string, a name or any other sign, so that a quote in a comment starts no string.
var luaToken = regexp.MustCompile(`--\[\[(?s:.*?)\]\]|--.*|'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|\[\[(?s:.*?)\]\]|\w+|\S`)

// unsafeFormats returns the formats that have an integer verb, and those that it cannot read. Patterns
// have %d too, so it looks at nothing but formats.
func unsafeFormats(lua string) (found []string) {
	var tokens []string
	for _, token := range luaToken.FindAllString(lua, -1) {
		if !strings.HasPrefix(token, "--") {
			tokens = append(tokens, token)
		}
	}
	for i, token := range tokens {
		if token != "format" {
			continue
		}
		call := tokens[max(i-2, 0):min(i+4, len(tokens))]
		isPlain := len(call) == 6 && call[0] == "string" && call[3] == "(" && call[5] == "," && strings.ContainsAny(call[4][:1], `'"`)
		if !isPlain || integerVerb.MatchString(strings.ReplaceAll(call[4], "%%", "")) {
			found = append(found, strings.Join(call, ""))
		}
	}
	return found
}

func TestLuaFormatsNoNumberAsAnInteger(t *testing.T) {
	for _, format := range unsafeFormats(source) {
		t.Errorf("%s may lose digits on a 32-bit server; use digits, or string.format with a literal such as '%%.0f'", format)
	}
}

func TestIntegerFormatsAreFound(t *testing.T) {
	for lua, want := range map[string]int{
		`string.format('%d', n)`:                         1,
		`string.format("%i", n)`:                         1,
		`string.format('%013d', n)`:                      1,
		`string.format('%s %-5.3i', s, n)`:               1,
		`string.format('%x', n)`:                         1,
		"-- it's\nstring.format(\n'%d', n)":              1,
		`('%d'):format(n)`:                               1,
		`string.format(verb, n)`:                         1,
		`string.format('%s' .. '%d', s, n)`:              1,
		`local f = string.format`:                        1,
		`string.format('%013.0f', n)`:                    0,
		`string.format('%%d %s', string.match(s, '%d'))`: 0,
		`-- string.format('%d', n)`:                      0,
	} {
		if got := unsafeFormats(lua); len(got) != want {
			t.Errorf("in %q, found %q; want %d", lua, got, want)
		}
	}
}
