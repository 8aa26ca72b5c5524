package main

import (
	"regexp"
	"strings"
	"unicode"
)

// splitNodes cuts lists of addresses at commas and white space. The library judges each address; this refuses what
// only the list shows, and the leftovers of an env file.
func splitNodes(lists []string) (nodes []string, err error) {
	for _, list := range lists {
		previous := ""
		for piece := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
			nodes = append(nodes, piece)
			isCut := previous != "" && mayEndPassword(previous, piece)
			switch invisible := invisibleIn(piece); {
			case piece == "#", piece == "//", strings.HasPrefix(piece, "#") && !isCut:
				return nil, usageError("the list of nodes %w", errComment)
			case isCut:
				return nil, usageError("node %d may be the rest of a password; percent-encode every character of a password but ASCII letters "+
					"and digits, as in %%2C for a comma and %%20 for a space, and if it is a node, start it with redis://", len(nodes))
			case invisible != nil:
				return nil, usageError("node %d %w", len(nodes), invisible)
			case strings.TrimLeft(piece, quotes) != piece: // one at the end may belong to a password
				return nil, usageError("node %d %w", len(nodes), errQuote)
			}
			previous = piece
		}
	}
	if len(nodes) == 0 {
		return nil, usageError("no nodes; give --node for each, or list them in REDLOCK_NODES")
	}
	return nodes, nil
}

var passwordParameter = regexp.MustCompile(`[?&]password=`)

// mayEndPassword reports whether a list may have been cut inside a password, a part of which would
// then be dialled and printed as a host.
func mayEndPassword(previous, piece string) bool {
	return !strings.Contains(piece, "://") && (strings.Contains(piece, "@") || passwordParameter.MatchString(previous))
}
