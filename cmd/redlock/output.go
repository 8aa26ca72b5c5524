package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// say writes one line to standard error.
func say(format string, args ...any) {
	text := strings.TrimPrefix(fmt.Sprintf(format, args...), "redlock: ")
	fmt.Fprintln(os.Stderr, "redlock:", escape(hidePasswords(inFlags(text))))
}

// inFlags rewords the library's advice for the command's settings.
func inFlags(text string) string {
	const wrongPassword = "check the user and the password"
	if leftover := leftoverInPassword(os.Getenv("REDLOCK_NODES")); leftover != nil {
		text = strings.ReplaceAll(text, wrongPassword, fmt.Sprintf("%s (in REDLOCK_NODES, %v)", wrongPassword, leftover))
	}
	return optionsAsFlags(text)
}

var optionsAsFlags = strings.NewReplacer(
	"WithoutQuarantine", "--no-quarantine", "WithMaxTTL", "--max-ttl", "WithNodeTimeout", "--node-timeout",
	"RootCAs in WithTLS or TLSConfig", "--cacert", "Certificates in WithTLS or TLSConfig", "--cert and --key", "WithTLS", "--cacert or --cert",
).Replace

var urlPassword = regexp.MustCompile(`(?i)((?:redis|valkey|unix)[a-z+]*://)\S*(@)|([?&,;](?:password|passwd|pass|pwd|auth)=)[^\s"]+`)

// hidePasswords is for a node's URL that was given in the place of a key or a command.
func hidePasswords(text string) string {
	const example = " redis://user:password@host:port" // of the library's advice
	parts := strings.Split(text, example)
	for i, part := range parts {
		parts[i] = urlPassword.ReplaceAllString(part, "$1$3...$2")
	}
	return strings.Join(parts, example)
}

// escape writes as Go escapes all that a terminal could act on or hide.
func escape(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if r == utf8.RuneError || !strconv.IsPrint(r) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		out.WriteString(char)
		text = text[size:]
	}
	return out.String()
}

// problem is an error's text for a report, and empty for nil.
func problem(err error) string {
	if err == nil {
		return ""
	}
	return inFlags(suspectDistance(err.Error()))
}

var nodeTimedOut = regexp.MustCompile(`gave no reply within \d|timed out|i/o timeout`)

// suspectDistance adds a hint to the text of a node's timeout. Each run of the command has to connect anew,
// which takes several round trips, so a node that serves a long-lived program well can be too far away for it.
func suspectDistance(text string) string {
	if nodeTimedOut.MatchString(text) && !strings.Contains(text, "WithNodeTimeout") {
		return text + "; if a node is only far away, raise WithNodeTimeout"
	}
	return text
}

// A report is a command's result. Its JSON form is its fields, which scripts rely on.
type report interface{ writeText(w io.Writer) }

// A printer writes a report in the form that --json chooses.
type printer struct{ json bool }

func (p *printer) addFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&p.json, "json", false, "print one JSON object")
}

func (p *printer) print(r report) error {
	var out strings.Builder
	if p.json {
		encoded, err := json.MarshalIndent(r, "", "  ")
		if err != nil {
			return err
		}
		fmt.Fprintln(&out, escapeJSON(string(encoded)))
	} else {
		table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
		r.writeText(table)
		if err := table.Flush(); err != nil {
			return err
		}
	}
	_, err := os.Stdout.WriteString(out.String())
	return err
}

// escapeJSON escapes the control characters that JSON allows, such as DEL, CSI and those that
// reorder text.
func escapeJSON(encoded string) string {
	var out strings.Builder
	for _, r := range encoded {
		if r == '\n' || strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// row writes one line of a table.
func row(w io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(escape(cell), "-")
	}
	fmt.Fprintln(w, strings.Join(cells, "\t"))
}

// brief rounds a duration to about three digits.
func brief(d time.Duration) string {
	unit := time.Microsecond
	for unit < time.Second && d.Abs() >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit).String()
}
