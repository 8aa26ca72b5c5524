package contract

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redlock/redlock/internal/rig"
)

// newerThanSupported reports whether a version is past 6.2, the oldest that the manual promises.
func newerThanSupported(version any) bool {
	var major, minor int
	_, _ = fmt.Sscanf(fmt.Sprint(version), "%d.%d", &major, &minor) // none means as old as its command
	return major > 6 || major == 6 && minor > 2
}

// newOptions lists the options, among these documented arguments, that came after 6.2.
func newOptions(arguments any) (tokens []string) {
	list, _ := arguments.([]any)
	for _, item := range list {
		argument := item.(map[any]any)
		if newerThanSupported(argument["since"]) {
			for _, token := range regexp.MustCompile(`token:(\w+)`).FindAllStringSubmatch(fmt.Sprint(argument), -1) {
				tokens = append(tokens, token[1])
			}
		}
		tokens = append(tokens, newOptions(argument["arguments"])...)
	}
	return tokens
}

// lacking lists what Redis 6.2 lacks of the calls in Lua source, going by the server's own docs.
func lacking(t *testing.T, server *rig.Server, source string) (calls int, lacks []string) {
	t.Helper()
	for _, call := range regexp.MustCompile(`\w\('([A-Z]+)'(.*)`).FindAllStringSubmatch(source, -1) {
		command, has := call[1], func(option string) bool { return strings.Contains(call[2], "'"+option+"'") }
		docs, err := server.Admin.Do(t.Context(), "COMMAND", "DOCS", command).Result()
		if err != nil {
			rig.Unavailable(t, "COMMAND DOCS needs Redis 7 or later: %v", err)
		}
		doc, _ := docs.(map[any]any)[strings.ToLower(command)].(map[any]any)
		// The docs give 7.0 for two things only in prose.
		setNXGet, infoSections := command == "SET" && has("NX") && has("GET"), command == "INFO" && strings.Count(strings.Split(call[2], ")")[0], ",") > 1
		if doc == nil || newerThanSupported(doc["since"]) || slices.ContainsFunc(newOptions(doc["arguments"]), has) || setNXGet || infoSections {
			lacks = append(lacks, call[0])
		}
		calls++
	}
	return calls, append(lacks, regexp.MustCompile(`(?m)^#!|redis\.(acl_check_cmd|REDIS_VERSION)|\bserver\.p?call`).FindAllString(source, -1)...)
}

func TestScriptUsesOnlyWhatRedis62Has(t *testing.T) {
	t.Parallel()
	server := rig.StartServer(t, rig.Config{})
	for _, newer := range []string{
		"call('PEXPIRE', key, ttl, 'GT')", "call('PEXPIRETIME', key)", "call('SET', key, value, 'NX', 'GET')",
		"call('INFO', 'server', 'replication')", "#!lua",
	} {
		if _, lacks := lacking(t, server, newer); len(lacks) == 0 {
			t.Errorf("the check lets %s pass", newer)
		}
	}

	files, err := filepath.Glob("../script/lua/*.lua")
	rig.Must(t, err)
	var source []byte
	for _, file := range files {
		text, err := os.ReadFile(file)
		rig.Must(t, err)
		source = append(source, text...)
	}
	if calls, lacks := lacking(t, server, string(source)); calls == 0 || len(lacks) > 0 {
		t.Errorf("of %d calls, Redis 6.2 lacks %q", calls, lacks)
	}
}
