package script

// HasHashTag reports whether all keys with this prefix fall in one slot.
func HasHashTag(prefix string) bool { return hashTag(prefix) != "" }

// SlotsUnder lists the slots that locks with this prefix can fall in: all, or that of its hash tag.
func SlotsUnder(prefix string) []int {
	if HasHashTag(prefix) {
		return []int{slotOf(prefix)}
	}
	slots := make([]int, Slots)
	for slot := range slots {
		slots[slot] = slot
	}
	return slots
}

// KeyIn returns some key that falls in a slot.
func KeyIn(slot int) string { return slotTags()[slot] }

// FenceKey names a slot's fence counter.
func FenceKey(prefix string, slot int) string { return record(prefix, slot, fence) }

// ShadowsKey names the hash of a slot's shadows. A server that is no shard has all its shadows in that of slot 0.
func ShadowsKey(prefix string, slot int) string { return record(prefix, slot, shadows) }

// MaxTTLKey names a slot's record of the longest MaxTTL in use, in milliseconds.
func MaxTTLKey(prefix string, slot int) string { return record(prefix, slot, "maxttl") }

// PromotionKey names a slot's record of when a client first saw its server promoted.
func PromotionKey(prefix string, slot int) string { return record(prefix, slot, "promoted") }

// CanaryName is a name that no user's lock can have. It falls in the slot, unless the prefix has a hash tag.
func CanaryName(slot int) string { return record("", slot, "check") }
