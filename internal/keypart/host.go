package keypart

import (
	"net/http"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

const (
	hostPlaceholder     = "http.request.host"
	hostportPlaceholder = "http.request.hostport"
)

// host is a Host header in its one usual spelling.
type host struct{ name, port string }

// hostHeader captures a name without its final dots or an IPv6 address, and a port without its leading zeros.
var hostHeader = regexp.MustCompile(`^(?:([\w.-]*?)\.*|\[(.+)\])(?::0*(\d*))?$`)

// parseHost is not ok for text such as example.com:1:2, in which servers find different hosts.
func parseHost(text string) (h host, ok bool) {
	groups := hostHeader.FindStringSubmatch(strings.ToLower(text))
	if groups == nil {
		return host{}, false
	}
	if groups[2] == "" {
		return host{groups[1], groups[3]}, true
	}
	addr, err := netip.ParseAddr(groups[2])
	return host{addr.WithZone("").String(), groups[3]}, err == nil
}

// hostValue gives {host}, {hostport} or {labels.N}, where Caddy would give them as the client spelt them.
func hostValue(r *http.Request, placeholder, header string) Value {
	h, ok := parseHost(header)
	if !ok {
		return ambiguous
	}
	if index, ok := strings.CutPrefix(placeholder, hostPlaceholder+".labels."); ok {
		labels := strings.Split(h.name, ".")
		if i, err := strconv.Atoi(index); err == nil && i >= 0 && i < len(labels) {
			return Value{Text: labels[len(labels)-1-i]}
		}
		return Value{}
	}
	if placeholder == hostPlaceholder {
		return Value{Text: h.name}
	}
	if strings.Contains(h.name, ":") {
		h.name = "[" + h.name + "]"
	}
	if h.port == "" || h.port == "443" && r.TLS != nil || h.port == "80" && r.TLS == nil {
		return Value{Text: h.name}
	}
	return Value{Text: h.name + ":" + h.port}
}
