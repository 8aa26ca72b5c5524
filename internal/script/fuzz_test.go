package script

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func FuzzValue(f *testing.F) {
	for _, text := range []string{"", "host:42", "redlock:", "redlock:token:10000:a:b", "redlock:t:-1:", "redlock:t:4294967296:", "\x00\xff"} {
		f.Add(uint32(10_000), text)
	}
	f.Fuzz(func(t *testing.T, millis uint32, text string) {
		want := time.Duration(millis) * time.Millisecond
		var random [16]byte
		copy(random[:], text)
		if ttl, label, ours := ParseValue(NewValue(Token{Random: random, Acquired: 1e15, Lasts: want, Claims: text}, Millis(want), text)); !ours || ttl != want || label != text {
			t.Errorf("a value with the TTL %v and the label %q reads as %v, %q, %v", want, text, ttl, label, ours)
		}

		ttl, label, ours := ParseValue(text) // as another library may have stored it
		if ours && (ttl < 0 || !strings.HasPrefix(text, valuePrefix) || !strings.HasSuffix(text, ":"+label)) || !ours && (ttl != 0 || label != "") {
			t.Errorf("%q reads as %v, %q, %v", text, ttl, label, ours)
		}
	})
}

func FuzzKey(f *testing.F) {
	f.Add("", "k", "k2")
	f.Add("{app}:", "a{b}c", "a")
	f.Add("lock:", "{}{x}", "fence")
	f.Add("}", "{", "line:{")
	f.Add("~redlock", "a~", "\x00\xff")
	f.Fuzz(func(t *testing.T, prefix, name, other string) {
		if !KeepsSlots(prefix) || strings.Contains(prefix+name, Reserved) || strings.Contains(prefix+other, Reserved) {
			return // the client refuses these
		}
		own := func(k Key) []string { return []string{k.Lock, k.Line(), k.Holders(), k.Barred()} }
		key := NewKey(prefix, name)
		seen := make(map[string]bool)
		for _, stored := range append(own(key), key.Fence()) {
			if slotOf(stored) != key.Slot || !strings.HasPrefix(stored, prefix) || seen[stored] {
				t.Errorf("%q is outside slot %d or the prefix, or is used twice", stored, key.Slot)
			}
			seen[stored] = true
		}
		for _, stored := range own(NewKey(prefix, other)) {
			if other != name && seen[stored] {
				t.Errorf("the locks %q and %q share %q", name, other, stored)
			}
		}
	})
}

// FuzzReply takes the entries of replies as JSON, which has the same shapes and is easier to read and to mutate.
func FuzzReply(f *testing.F) {
	for _, reply := range []string{
		`1800000000000001`, `0`, `["id", "12", "cluster", "master", "new", "old", 3000]`, `["refused", "0110", 120000]`, `["damaged", "k"]`, `9007199254740992`, `-1`, `["error", "OOM"]`,
		`["view", "redlock:t:10:label", 7, 2]`, `["view", "~redlock~permits:2", 9, 0, "1:redlock:t:10:", 9]`, `["view", 1, -1]`,
		`["view", [], null]`, `[]`, `null`, `"OK"`, `[1, 2, 3]`, `["held"]`, `["claimed", 5, 100]`, `["claimed", -5, 100]`,
	} {
		f.Add([]byte(reply))
	}
	key := NewKey("", "k")
	f.Fuzz(func(t *testing.T, text []byte) {
		var result any
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		if decoder.Decode(&result) != nil {
			return
		}
		entry := asRedis(result)
		reply := ParseReply(entry)
		number, isNumber := entry.(int64)
		if number < 0 || number >= 1<<53 {
			number, isNumber = 0, false // no fence is out of this range
		}
		list, _ := entry.([]any)
		switch kind, fence := at[string](list, 0), at[int64](list, 1); {
		case kind == "view", kind == "held":
			number = 1
		case kind == "claimed" && fence > 0 && fence < 1<<53 && at[int64](list, 2) > 0:
			number = fence
		}
		if reply.Number != number || reply.IsBare() != isNumber {
			t.Errorf("%#v reads as %+v", entry, reply)
		}
		for _, holder := range reply.View(&key).Holders {
			if holder.Key != &key || holder.Mode < Readers {
				t.Errorf("%#v has the holder %+v", entry, holder)
			}
		}
		if id := ParseIdentity(entry); id.Err == nil && id.RunID == "" {
			t.Errorf("%#v passes as an identity without a run id", entry)
		}
	})
}

// asRedis gives decoded JSON the types that the reader of replies gives.
func asRedis(value any) any {
	switch value := value.(type) {
	case json.Number:
		number, _ := value.Int64()
		return number
	case []any:
		for i := range value {
			value[i] = asRedis(value[i])
		}
	}
	return value
}
