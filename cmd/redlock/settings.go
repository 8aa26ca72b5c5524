package main

import (
	"log/slog"
	"os"
	"strings"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/redlock/redlock"
)

// settings are what all commands share.
type settings struct {
	flags        *pflag.FlagSet
	nodes        []string
	prefix       string
	maxTTL       lifetime
	noQuarantine bool
}

func (s *settings) addFlags(flags *pflag.FlagSet) {
	s.flags = flags
	flags.StringArrayVar(&s.nodes, "node", nil, "a node's `address`; repeat it, or give a list [REDLOCK_NODES]")
	flags.StringVar(&s.prefix, "prefix", "", "`text` to put before every key [REDLOCK_PREFIX]")
	flags.Var(&s.maxTTL, "max-ttl", "the longest TTL of any client, for which a restarted node\nmay not vote (default 10s, or a longer --ttl) [REDLOCK_MAX_TTL]")
	flags.BoolVar(&s.noQuarantine, "no-quarantine", false, "let a restarted node vote at once, at the risk of two holders\n[REDLOCK_NO_QUARANTINE]")
}

// readEnvironment fills in the flags that were not given. As their defaults, the variables would
// show in the help, with any passwords.
func (s *settings) readEnvironment() error {
	for _, source := range []struct{ flag, variable string }{
		{"node", "REDLOCK_NODES"},
		{"prefix", "REDLOCK_PREFIX"},
		{"max-ttl", "REDLOCK_MAX_TTL"},
		{"no-quarantine", "REDLOCK_NO_QUARANTINE"},
	} {
		flag, value := s.flags.Lookup(source.flag), os.Getenv(source.variable)
		if flag.Changed || value == "" {
			continue
		}
		flag.Changed = true
		if err := flag.Value.Set(value); err != nil {
			if flag.Value.Type() == "bool" {
				err = errNotBool
			}
			return usageError("bad value %s for %s: %w", mention(value), source.variable, err)
		}
	}
	return nil
}

// open returns a client that logs nothing, unless opts say otherwise.
func (s *settings) open(opts ...redlock.Option) (*redlock.Client, error) {
	if err := s.readEnvironment(); err != nil {
		return nil, err
	}
	nodes, err := splitNodes(s.nodes)
	if err != nil {
		return nil, err
	}
	all := []redlock.Option{redlock.WithPrefix(s.prefix), redlock.WithLogger(slog.New(slog.DiscardHandler))}
	if s.maxTTL.given {
		all = append(all, redlock.WithMaxTTL(s.maxTTL.value))
	}
	if s.noQuarantine {
		all = append(all, redlock.WithoutQuarantine())
	}
	return redlock.Open(nodes, append(all, opts...)...)
}

// splitNodes cuts lists of addresses at commas and white space.
func splitNodes(lists []string) (nodes []string, err error) {
	for _, list := range lists {
		pieces := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		for i := 1; i < len(pieces); i++ {
			if mayEndPassword(pieces[i-1], pieces[i]) {
				return nil, usageError("node %d may be the rest of a password; in a password write %%2C for a comma and %%20 "+
					"for a space, and if it is a node, start it with redis://", len(nodes)+i+1)
			}
		}
		nodes = append(nodes, pieces...)
	}
	if len(nodes) == 0 {
		return nil, usageError("no nodes; give --node for each, or list them in REDLOCK_NODES")
	}
	return nodes, nil
}

// mayEndPassword reports whether a list may have been cut inside a password, a part of which would
// then be dialled and printed as a host.
func mayEndPassword(previous, piece string) bool {
	return !strings.Contains(piece, "://") && (strings.Contains(piece, "@") || strings.Contains(previous, "password="))
}
