package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// fields says where the value of each member of a JSON object goes.
type fields map[string]any

// decode reads an object that has each of the fields exactly once. Decoding into a
// struct would take a missing balance for 0, and the last of two amounts, where a
// gateway may have approved the first.
func decode(body io.Reader, into fields) error {
	text, err := io.ReadAll(body)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return refuse(http.StatusRequestEntityTooLarge, "the body is over %d bytes", maxBodyBytes)
	}
	if err == nil {
		err = json.Unmarshal(text, new(json.RawMessage))
	}
	if err != nil {
		return refuse(http.StatusBadRequest, "the body must be one JSON object: %v", err)
	}

	// The text is well-formed, so reading it again cannot fail.
	decoder := json.NewDecoder(bytes.NewReader(text))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return refuse(http.StatusBadRequest, "the body must be one JSON object")
	}
	names, seen := slices.Sorted(maps.Keys(into)), map[string]bool{}
	for decoder.More() {
		token, _ := decoder.Token()
		name := token.(string)
		var value json.RawMessage
		_ = decoder.Decode(&value)
		switch {
		case into[name] == nil:
			return refuse(http.StatusBadRequest, "%.80q is no field; send %s", name, strings.Join(names, ", "))
		case seen[name]:
			return refuse(http.StatusBadRequest, "%s is given twice", name)
		case string(value) == "null" || json.Unmarshal(value, into[name]) != nil:
			return refuse(http.StatusBadRequest, "%s cannot be %.80s: names are strings, and money is a whole number up to %d", name, value, int64(maxMoney))
		}
		seen[name] = true
	}
	for _, name := range names {
		if !seen[name] {
			return refuse(http.StatusBadRequest, "%s is missing", name)
		}
	}
	return nil
}
