package script

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
)

// Reserved follows the prefix in every companion key and channel. Users' keys may not contain it.
const Reserved = "~redlock~"

// Slots is the number of hash slots in a Redis Cluster.
const Slots = 16384

// A Key names a lock, and through it the lock's companions, which all hash to its slot.
type Key struct {
	Name string // as the user gave it
	Lock string // the prefix and the name
	Slot int
	tag  string // the hash tag of its companions
}

// NewKey lays out the lock of this name. The prefix must pass [KeepsSlots].
func NewKey(prefix, name string) Key {
	lock := prefix + name
	slot := slotOf(lock)
	return Key{Name: name, Lock: lock, Slot: slot, tag: slotTags()[slot]}
}

// A kind is one of a lock's companions. It is the part of that key's name between the hash tag and the lock's name.
type kind string

const (
	fence   kind = "fence" // all locks of a slot share it, so no name follows
	line    kind = "line:"
	holders kind = "holders:"
	barred  kind = "barred:"
	resumed kind = "resumed:" // the record of the last handle that was resumed
	shadows kind = "shadows"  // all locks of a slot share it on a cluster, and all of a server otherwise
)

func (k *Key) prefix() string { return k.Lock[:len(k.Lock)-len(k.Name)] }

func (k *Key) nameIn(companion kind) string {
	if companion == fence || companion == shadows {
		return ""
	}
	return k.Name
}

func (k *Key) sizeOf(companion kind) int {
	return len(k.prefix()) + len(Reserved+"{}") + len(k.tag) + len(companion) + len(k.nameIn(companion))
}

// appendName spells a companion out. A Key does not keep those names, since most go straight into a request.
func (k *Key) appendName(out []byte, companion kind) []byte {
	out = append(append(append(out, k.prefix()...), Reserved+"{"...), k.tag...)
	return append(append(append(out, '}'), companion...), k.nameIn(companion)...)
}

// Weight is the key's share of a batch: 1, and 1 more for each KiB that the names of the lock and its
// companions add to a request.
func (k *Key) Weight() int {
	return 1 + (len(k.Lock)+k.sizeOf(fence)+k.sizeOf(line)+k.sizeOf(holders))>>10
}

// Fence names the counter of the lock's slot.
func (k Key) Fence() string { return string(k.appendName(nil, fence)) }

// Line names the set of the lock's waiters.
func (k Key) Line() string { return string(k.appendName(nil, line)) }

// Holders names the set of the lock's readers or permit holders.
func (k Key) Holders() string { return string(k.appendName(nil, holders)) }

// Barred names the set of lock values that were released by force.
func (k Key) Barred() string { return string(k.appendName(nil, barred)) }

// record names a key that belongs to a slot, and to no one lock.
func record(prefix string, slot int, what kind) string {
	return string((&Key{Lock: prefix, tag: slotTags()[slot]}).appendName(nil, what))
}

// ClientIDs is how many there are.
const ClientIDs = 1e16

// ClientID returns the 16 digits of the nth.
func ClientID(n int64) string { return fmt.Sprintf("%016d", n) }

// Channel names the channel on which a client's waiters are woken.
func Channel(prefix, clientID string) string { return prefix + Reserved + "wake:" + clientID }

// ParseWakeUp takes apart a message on that channel. The permit is one that has just been freed, or else -1.
func ParseWakeUp(message string) (ticket string, permit int) {
	ticket, number, _ := strings.Cut(message, " ")
	if n, err := strconv.ParseUint(number, 10, 16); err == nil {
		return ticket, int(n)
	}
	return ticket, -1
}

// KeepsSlots reports whether companions under this prefix can share their lock's slot. They cannot
// after a "{" that starts no hash tag, since Redis looks at the first "{" alone.
func KeepsSlots(prefix string) bool {
	return !strings.Contains(prefix, "{") || hashTag(prefix) != ""
}

func hashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed {
		return tag
	}
	return ""
}

// slotOf is the cluster's key hash: CRC-16/XMODEM of the hash tag, or else of the whole key.
func slotOf(key string) int {
	if tag := hashTag(key); tag != "" {
		key = tag
	}
	var crc uint16
	for i := range len(key) {
		x := crc>>8 ^ uint16(key[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return int(crc % Slots)
}

// slotTags has, for each slot, the lowest number in base 36 that hashes to it. The tags are part of
// the stored format: other ones would lose the fence counters.
var slotTags = sync.OnceValue(func() *[Slots]string {
	var tags [Slots]string
	for n, missing := int64(0), Slots; missing > 0; n++ {
		tag := strconv.FormatInt(n, 36)
		if slot := slotOf(tag); tags[slot] == "" {
			tags[slot] = tag
			missing--
		}
	}
	return &tags
})
