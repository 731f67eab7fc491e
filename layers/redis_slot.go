package layers

import (
	"strconv"
	"strings"
	"sync"
)

const slotCount = 16384

// userInCluster puts a user's keys in the slot of planKey. That key can have no
// hash tag of ours, since the webhook deletes it by its plain name.
func userInCluster(id, planKey string) keyOwner {
	if !strings.Contains(planKey, "}") {
		tag := "{" + planKey + "}"
		return keyOwner{tag, tag}
	}
	// A tag ends at the first brace, so this one is a number with the same slot.
	tag := "{" + tagsBySlot()[slotOf(planKey)] + "}"
	return keyOwner{tag + id, tag}
}

var tagsBySlot = sync.OnceValue(func() []string {
	tags := make([]string, slotCount)
	for n, missing := 0, slotCount; missing > 0; n++ {
		if tag := strconv.Itoa(n); tags[slotOf(tag)] == "" {
			tags[slotOf(tag)] = tag
			missing--
		}
	}
	return tags
})

// slotOf is CLUSTER KEYSLOT, which go-redis does not export: the CRC-16/XMODEM
// of the key's hash tag, or of the whole key if it has none.
func slotOf(key string) uint16 {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		key = tag
	}
	var crc uint16
	for _, b := range []byte(key) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
	}
	return crc % slotCount
}
