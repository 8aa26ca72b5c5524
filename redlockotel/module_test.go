package redlockotel_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/redlock/redlock/internal/rig"
)

// Here the replace directive hides a made-up version, which fails every user's "go get".
func TestModuleRequiresNoPlaceholderVersion(t *testing.T) {
	module, err := os.ReadFile("go.mod")
	rig.Must(t, err)
	if line := regexp.MustCompile(`(?m)^.* v0\.0\.0(-0001\S*)?$`).Find(module); line != nil {
		t.Errorf("go.mod requires %q; give a tag, or the pseudo-version of a commit", line)
	}
}
