package contract

import (
	"testing"

	"github.com/redlock/redlock/internal/rig/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
