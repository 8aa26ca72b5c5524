package stream

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"

	"github.com/redlock/redlock/internal/script"
)

const (
	usualBuffer = 16 << 10
	// These bound the memory and the stack that a broken server can take.
	longestReplies = 1 << 30
	longestLine    = 64 << 10
	deepestReply   = 8
)

var errNotRESP = errors.New("gave a malformed reply, which is not the RESP that the lock script gives")

// A replyReader reads RESP2. It first waits until whole replies have come, and then decodes them. So a deadline
// may end the wait at any byte, and another goroutine can go on with it.
type replyReader struct {
	from    io.Reader
	buffer  []byte
	decoded int // bytes that have been taken
	scanned int // bytes that are known to be whole elements
	missing int // elements, of the replies that are being waited for
}

// fill reads some more bytes.
func (r *replyReader) fill() error {
	if r.decoded == len(r.buffer) && cap(r.buffer) != usualBuffer {
		r.buffer, r.decoded, r.scanned = make([]byte, 0, usualBuffer), 0, 0
	}
	if r.decoded > 0 {
		r.buffer = r.buffer[:copy(r.buffer, r.buffer[r.decoded:])]
		r.decoded, r.scanned = 0, r.scanned-r.decoded
	}
	if len(r.buffer) >= longestReplies {
		return errNotRESP
	}
	r.buffer = slices.Grow(r.buffer, usualBuffer/4)
	n, err := r.from.Read(r.buffer[len(r.buffer):cap(r.buffer)])
	r.buffer = r.buffer[:len(r.buffer)+n]
	if n > 0 {
		return nil // an error comes again with the next read
	}
	return err
}

// awaitByte returns once a reply has begun.
func (r *replyReader) awaitByte() (err error) {
	for r.decoded == len(r.buffer) && err == nil {
		err = r.fill()
	}
	return err
}

// await returns once the next n replies have come. After a timeout it may be called again, for the same ones.
func (r *replyReader) await(n int) error {
	if r.scanned == r.decoded {
		r.missing = n
	}
	for r.missing > 0 {
		e, err := elementIn(r.buffer[r.scanned:])
		if err == nil && e.size == 0 {
			err = r.fill()
		} else if err == nil {
			r.scanned, r.missing = r.scanned+e.size, r.missing-1+e.children()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// An element is a reply, or a part of one. The elements of an array follow it.
type element struct {
	kind   byte
	number int64 // an integer, or a length, which is -1 for a null
	text   []byte
	size   int // in bytes; 0 if some have yet to come
}

func (e *element) children() int {
	if e.kind == '*' {
		return int(max(e.number, 0))
	}
	return 0
}

func elementIn(b []byte) (e element, err error) {
	end := bytes.IndexByte(b[:min(len(b), longestLine)], '\n')
	switch {
	case end < 0 && len(b) < longestLine:
		return element{}, nil
	case end < 2 || b[end-1] != '\r':
		return element{}, errNotRESP
	}
	e = element{kind: b[0], text: b[1 : end-1], size: end + 1}
	if e.kind == '+' || e.kind == '-' {
		return e, nil
	}
	e.number, err = strconv.ParseInt(string(e.text), 10, 64)
	isLength := (e.kind == '*' || e.kind == '$') && e.number >= -1 && e.number < longestReplies
	switch {
	case err != nil, e.kind != ':' && !isLength:
		return element{}, errNotRESP
	case e.kind != '$' || e.number < 0:
		return e, nil
	case len(b) < e.size+int(e.number)+2:
		return element{}, nil
	}
	e.text, e.size = b[e.size:][:e.number], e.size+int(e.number)+2
	if string(b[e.size-2:e.size]) != "\r\n" {
		return element{}, errNotRESP
	}
	return e, nil
}

// next takes an element that await has waited for.
func (r *replyReader) next() element {
	e, _ := elementIn(r.buffer[r.decoded:r.scanned])
	r.decoded += e.size
	return e
}

// value returns what starts with e, as an int64, a string, a list of such, or nil.
func (r *replyReader) value(e element, depth int) (_ any, err error) {
	switch {
	case e.kind == ':':
		return e.number, nil
	case e.kind == '-' || depth > deepestReply:
		return nil, script.ErrMalformed
	case e.number < 0:
		return nil, nil
	case e.kind != '*':
		return string(e.text), nil
	}
	list := make([]any, e.number)
	for i := 0; i < len(list) && err == nil; i++ {
		list[i], err = r.value(r.next(), depth+1)
	}
	return list, err
}

// beginCall takes the start of the reply to a call that has n entries, and returns the first of them. If the server has
// refused the whole call, it returns that instead.
func (r *replyReader) beginCall(n int) (first element, refused, broken error) {
	switch e := r.next(); {
	case e.kind == '-':
		return e, script.ServerError(e.text), nil
	case e.kind == ':' && n == 1:
		return e, nil, nil
	case e.kind == '*' && e.number == int64(n):
		return r.next(), nil, nil
	}
	return element{}, nil, script.ErrMalformed
}

// identity decodes the reply to a call that only identifies the server.
func (r *replyReader) identity() (id script.Identity, refused, broken error) {
	e, refused, broken := r.beginCall(1)
	if refused != nil || broken != nil {
		return id, refused, broken
	}
	entry, broken := r.value(e, 0)
	if _, isList := entry.([]any); !isList {
		broken = script.ErrMalformed
	}
	return script.ParseIdentity(entry), nil, broken
}

// text decodes the reply to a plain read. It is empty for a null or a refusal, and lasts until the next wait.
func (r *replyReader) text() (text []byte, broken error) {
	switch e := r.next(); {
	case e.kind == '-', e.kind == '$' && e.number < 0:
		return nil, nil
	case e.kind == '$':
		return e.text, nil
	}
	return nil, script.ErrMalformed
}

// answers decodes the reply to a call that has an operation for each of them.
func (r *replyReader) answers(into []Answer) (refused, broken error) {
	e, refused, broken := r.beginCall(len(into))
	if refused != nil || broken != nil {
		return refused, broken
	}
	for i := range into {
		if i > 0 {
			e = r.next()
		}
		if e.kind == ':' {
			into[i].Reply = script.NumberReply(e.number)
			continue
		}
		entry, err := r.value(e, 0)
		if err != nil {
			return nil, err
		}
		into[i].Reply = script.ParseReply(entry)
		into[i].Err = Classify(into[i].Err)
	}
	return nil, nil
}
