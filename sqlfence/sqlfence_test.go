package sqlfence_test

// The tests that need a database are in the integration module, which has the drivers.

import (
	"errors"
	"strings"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/sqlfence"
)

func TestNewRefusesWhatIsNotAPlainTableName(t *testing.T) {
	for _, table := range []string{
		"", ".", "a.", ".a", "a.b.c", "a b", "a\n", "a\x00", "é", `"a"`, "a`b", "a'b", "a--",
		"a; DROP TABLE b", strings.Repeat("a", 64), strings.Repeat("a", 64) + ".b",
	} {
		for _, dialect := range []sqlfence.Dialect{sqlfence.PostgreSQL, sqlfence.MySQL, sqlfence.SQLite} {
			if _, err := sqlfence.New(dialect, table); !errors.Is(err, redlock.ErrInvalid) {
				t.Errorf("New(%d, %q) = %v, want ErrInvalid", dialect, table, err)
			}
		}
	}
}

func TestNewRefusesAnUnknownDialect(t *testing.T) {
	for _, dialect := range []sqlfence.Dialect{0, sqlfence.SQLite + 1} {
		if _, err := sqlfence.New(dialect, "fences"); !errors.Is(err, redlock.ErrInvalid) {
			t.Errorf("New(%d) = %v, want ErrInvalid", dialect, err)
		}
	}
}

func TestClaimRefusesANilTransaction(t *testing.T) {
	guard, err := sqlfence.New(sqlfence.SQLite, "fences")
	if err != nil {
		t.Fatal(err)
	}
	if err := guard.Claim(t.Context(), nil, "k"); !errors.Is(err, redlock.ErrInvalid) {
		t.Errorf("Claim = %v, want ErrInvalid", err)
	}
}
