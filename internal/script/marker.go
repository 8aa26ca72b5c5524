package script

import (
	"strings"
	"time"
)

// markerField is the field of the marker, in the hash of shadows. No lock has that name.
const markerField = Reserved

// A Marker says since when a process has had its data. It is stored with the shadows, so that losing them loses it.
type Marker struct {
	Text string // as it is stored; empty if Err is set
	Loss Loss
	// Age is how long ago, at least, that loss was.
	Age time.Duration
	// IsExposed says that the server is a shard whose eviction policy could take shadows and leave the marker.
	IsExposed bool
	Err       error
}

// A Loss is how a process may have lost locks before it got its marker.
type Loss uint8

// The losses.
const (
	NoLoss   Loss = iota
	Flush         // or anything else that has removed an earlier marker
	Eviction      // under an allkeys policy
)

// ID is the part of the text that never changes.
func (m Marker) ID() string {
	id, _, _ := strings.Cut(m.Text, " ")
	return id
}

func parseMarker(entry any) Marker {
	list, _ := entry.([]any)
	text := at[string](list, 1)
	if at[string](list, 0) != "marker" || text == "" {
		if err := ParseReply(entry).Err; err != nil {
			return Marker{Err: err}
		}
		return Marker{Err: ErrMalformed}
	}
	m := Marker{Text: text, Loss: Flush, Age: max(millisAt(list, 2), 0), IsExposed: at[int64](list, 3) != 0}
	switch {
	case strings.HasSuffix(text, " none"):
		m.Loss = NoLoss
	case strings.HasSuffix(text, " eviction"):
		m.Loss = Eviction
	}
	return m
}

// AppendMarkerRead appends a plain command that replies with the text of a slot's marker.
func (e *Encoder) AppendMarkerRead(out []byte, slot int) []byte {
	out = appendBulk(appendLength(out, '*', 3), "hget")
	return appendBulk(e.appendShadowsKey(out, slot), markerField)
}
