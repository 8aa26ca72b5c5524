package sqlfence

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/redlock/redlock"
)

// A Dialect is a kind of SQL database.
type Dialect int

// The dialects. The zero Dialect is none of them.
const (
	PostgreSQL Dialect = iota + 1
	MySQL              // and MariaDB, on InnoDB
	SQLite             // 3.35 or later
)

// statements is a dialect's SQL for one table.
//
// A row is found by the SHA-256 of its key. The key itself can be 4 KiB, which
// neither PostgreSQL nor InnoDB can index, and is stored only for people to read.
// Binary columns have no collation, so letter case and trailing spaces count.
//
// A claim is one upsert, because a SELECT locks nothing where the row is missing,
// and two first claims would both pass it.
type statements struct {
	create string
	// upsert takes the digest, the key and the fence, and returns the row's fence.
	// Where readBack is set, it takes the fence twice and returns nothing.
	upsert   string
	readBack string // takes the digest
}

// The limit is PostgreSQL's, which would cut a longer name short with no error.
var tableName = regexp.MustCompile(`^(\w{1,63}\.)?\w{1,63}$`)

func (d Dialect) statements(table string) (statements, error) {
	if !tableName.MatchString(table) {
		return statements{}, fmt.Errorf(`%w: table %.140q: write "name" or "schema.name" without quotes, each of 1 to 63 ASCII letters, digits and underscores`,
			redlock.ErrInvalid, table)
	}
	switch d {
	case PostgreSQL:
		return postgreSQL(quote(table, `"`)), nil
	case MySQL:
		return mySQL(quote(table, "`")), nil
	case SQLite:
		return sqLite(quote(table, `"`)), nil
	default:
		return statements{}, fmt.Errorf("%w: dialect %d: use PostgreSQL, MySQL or SQLite", redlock.ErrInvalid, d)
	}
}

func quote(table, mark string) string {
	return mark + strings.ReplaceAll(table, ".", mark+"."+mark) + mark
}

func postgreSQL(table string) statements {
	return statements{
		create: `CREATE TABLE IF NOT EXISTS ` + table + ` (
    key_sha256 BYTEA PRIMARY KEY,
    lock_key   BYTEA NOT NULL,
    fence      BIGINT NOT NULL
)`,
		// An equal fence must write the row too, not just lock it. Above READ
		// COMMITTED, the next holder takes its snapshot before it waits for the row,
		// and only a write makes it fail rather than read what it waited out.
		upsert: `INSERT INTO ` + table + ` AS claimed (key_sha256, lock_key, fence) VALUES ($1, $2, $3)
ON CONFLICT (key_sha256) DO UPDATE SET fence = GREATEST(claimed.fence, excluded.fence) RETURNING fence`,
	}
}

func mySQL(table string) statements {
	return statements{
		create: `CREATE TABLE IF NOT EXISTS ` + table + ` (
    key_sha256 BINARY(32) PRIMARY KEY,
    lock_key   BLOB NOT NULL,
    fence      BIGINT NOT NULL
) ENGINE=InnoDB`,
		upsert: `INSERT INTO ` + table + ` (key_sha256, lock_key, fence) VALUES (?, ?, ?)
ON DUPLICATE KEY UPDATE fence = GREATEST(fence, ?)`,
		// The count of affected rows is the same for an equal fence and a stale one.
		// And a SELECT without FOR UPDATE would fix the transaction's snapshot now,
		// before it has waited for the last holder of the next key.
		readBack: `SELECT fence FROM ` + table + ` WHERE key_sha256 = ? FOR UPDATE`,
	}
}

func sqLite(table string) statements {
	return statements{
		create: `CREATE TABLE IF NOT EXISTS ` + table + ` (
    key_sha256 BLOB NOT NULL PRIMARY KEY,
    lock_key   BLOB NOT NULL,
    fence      INTEGER NOT NULL
)`,
		upsert: `INSERT INTO ` + table + ` AS claimed (key_sha256, lock_key, fence) VALUES (?, ?, ?)
ON CONFLICT (key_sha256) DO UPDATE SET fence = MAX(claimed.fence, excluded.fence) RETURNING fence`,
	}
}
