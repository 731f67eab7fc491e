package subject

import "net/netip"

// ParseIP reads a client's address. key is how counters spell it: an IPv6
// client counts by its /64, since it can pick any address in that. Both results
// are zero where there is no address.
func ParseIP(text string) (addr netip.Addr, key string) {
	addr, err := netip.ParseAddr(text)
	switch {
	case err != nil:
		return netip.Addr{}, ""
	case addr.Is4():
		return addr, text
	case addr.Is4In6():
		return addr.Unmap(), addr.Unmap().String()
	}
	addr = addr.WithZone("")
	return addr, netip.PrefixFrom(addr, 64).Masked().String()
}
