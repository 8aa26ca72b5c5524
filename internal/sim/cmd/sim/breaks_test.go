package main

import (
	"testing"

	"github.com/redlock/redlock/internal/sim/exact"
)

func TestTheBreaksFitTheLibrary(t *testing.T) {
	for _, b := range knownBreaks {
		if err := (exact.Overlay{}).Apply("../../../..", b.edits); err != nil {
			t.Errorf("%s: %v", b.name, err)
		}
	}
}
