package main

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

const encodingAdvice = "percent-encode every character of a password but ASCII letters and digits"

// splitNodes cuts lists of addresses at commas and white space. The library judges each address; this refuses what
// only the list shows, and the leftovers of an env file.
func splitNodes(lists []string) (nodes []string, err error) {
	for _, list := range lists {
		previous := ""
		for piece := range strings.FieldsFuncSeq(list, separatesNodes) {
			nodes = append(nodes, piece)
			isCut := previous != "" && mayEndPassword(previous, piece)
			switch invisible := invisibleIn(piece); {
			case piece == "#", piece == "//", strings.HasPrefix(piece, "#") && !isCut:
				return nil, usageError("the list of nodes %w", errComment)
			case piece == ";", strings.HasPrefix(piece, ";") && !isCut, semicolonAfterPort.MatchString(piece):
				return nil, usageError("the list of nodes has a semicolon; put a comment on a line of its own, and a comma between nodes")
			case isCut:
				return nil, usageError("node %d may be the rest of a password; %s, as in %%2C for a comma and %%20 for a space, "+
					"and if it is a node, start it with redis://", len(nodes), encodingAdvice)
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

func separatesNodes(r rune) bool { return r == ',' || unicode.IsSpace(r) }

var (
	passwordParameter  = regexp.MustCompile(`[?&]password=`)
	semicolonAfterPort = regexp.MustCompile(`:\d+(/\d*)?;$`)
	// The parts of a URL in which a "$" or a quote may be meant. No URL can have a "{" before its "@".
	freeText = regexp.MustCompile(`^[^{?]*@|[?&](password|username|client_name|identity_suffix)=[^&]*`)
)

// strayInNodes names an env file's leftover in the variable's list, where it cannot be a part of a password that works.
func strayInNodes(list string) error {
	for i, piece := range strings.FieldsFunc(list, separatesNodes) {
		if strings.IndexAny(piece, "#;") == 0 || piece == "//" {
			break // splitNodes names the comment
		}
		switch err := leftoverIn(freeText.ReplaceAllString(piece, "_")); {
		case err != nil && strings.Contains(list, "@"):
			return fmt.Errorf("at node %d %w, or if it belongs to a password, %s", i+1, err, encodingAdvice)
		case err != nil:
			return fmt.Errorf("at node %d %w", i+1, err)
		}
	}
	return nil
}

// leftoverInPassword is for a list that a server has refused a password of. Only then is a "$" in one suspect.
func leftoverInPassword(list string) error {
	for i, piece := range strings.FieldsFunc(list, separatesNodes) {
		if err := leftoverIn(piece); err != nil {
			return fmt.Errorf("it may be that node %d %w", i+1, err)
		}
	}
	return nil
}

func leftoverIn(node string) error {
	switch {
	case unexpanded.MatchString(node):
		return errUnexpanded
	case strings.TrimRight(node, quotes) != node:
		return errQuote
	}
	return nil
}

// mayEndPassword reports whether a list may have been cut inside a password, a part of which would
// then be dialled and printed as a host.
func mayEndPassword(previous, piece string) bool {
	return !strings.Contains(piece, "://") && (strings.Contains(piece, "@") || passwordParameter.MatchString(previous))
}
