package limiter

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/keypart"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// Client is who is asking. Any of it may be missing.
type Client struct {
	User string
	// APIKey is the known key that gave the user.
	APIKey string
	Addr   netip.Addr
	// IPKey is the address as it is written in keys.
	IPKey string
}

// NewClient returns a client that has sent no API key.
func NewClient(user string, addr netip.Addr) Client {
	_, ipKey := subject.ParseIP(addr.String())
	return Client{User: user, Addr: addr, IPKey: ipKey}
}

// OwnerKind is the sort of thing that a counter belongs to.
type OwnerKind uint8

// The kinds of owner.
const (
	OwnedByUser OwnerKind = iota
	OwnedByNetwork
	OwnedByEveryone
	// OwnedByValues is any other key: an API key, a field, a placeholder, or several parts.
	OwnedByValues
)

// Owner says whose a counter is. The zero Owner is the client's user.
type Owner struct {
	Kind OwnerKind
	// Key names any other owner in the store: an address or a network, "all", or a hash.
	Key string
	// HasUser says that the values behind a hash include a user or their API key.
	HasUser bool
}

// OwnerOf is the one place that says whose counter a client meets in a layer, for
// requests, usage and the console alike. read gives the parts that only a request has.
func (layer *HandlerLayer) OwnerOf(c *Client, read func(Part) keypart.Value) Owner {
	if layer.Model().Quota && !layer.Own {
		return Owner{} // always the user's, so an anonymous client has no counter
	}
	values := make([]partValue, 0, maxParts)
	for _, part := range layer.Key.Parts {
		values = append(values, layer.Key.valueOf(part, c, read))
	}
	return ownerOfValues(values)
}

// partValue is what a part came out as. The kind keeps a body's "192.0.2.1" apart from that address.
type partValue struct {
	kind PartKind
	text string
}

// valueOf falls back on the address, so that a client cannot escape a layer by leaving a value out.
func (k *Key) valueOf(part Part, c *Client, read func(Part) keypart.Value) partValue {
	switch {
	case part.Kind == PartGlobal:
		return partValue{kind: PartGlobal}
	case part.Kind == PartAPIKey && c.APIKey != "":
		return apiKeyValue(c.APIKey)
	case (part.Kind == PartAPIKey || part.Kind == PartUser) && c.User != "":
		return partValue{PartUser, c.User}
	case part.NeedsRequest():
		if value := read(part); value.Ambiguous {
			return partValue{kind: "ambiguous"}
		} else if value.Text != "" {
			return partValue{part.Kind, value.Text}
		}
	}
	return partValue{PartIP, k.network(c)}
}

// network returns the addresses that count together with a client's, as keys have them.
func (k *Key) network(c *Client) string {
	bits := k.IPv6Bits
	if c.Addr.Is4() {
		bits = k.IPv4Bits
	}
	switch {
	case bits == 0 || !c.Addr.IsValid():
		return c.IPKey
	case bits == c.Addr.BitLen():
		return c.Addr.String()
	}
	return netip.PrefixFrom(c.Addr, bits).Masked().String()
}

var uuidPunctuation = strings.NewReplacer("-", "", "{", "", "}", "")

// apiKeyValue gives a UUID one spelling. A uuid column finds it under many, and each would have a counter.
func apiKeyValue(key string) partValue {
	digits := uuidPunctuation.Replace(key)
	if len(digits) == 32 && strings.Trim(digits, "0123456789abcdefABCDEF") == "" {
		key = strings.ToLower(digits)
	}
	return partValue{PartAPIKey, key}
}

// ownerOfValues hashes all but a lone user or address, so that no secret and no e-mail address reaches Redis.
func ownerOfValues(values []partValue) Owner {
	first := values[0]
	if !slices.ContainsFunc(values, func(v partValue) bool { return v != first }) {
		switch first.kind {
		case PartUser:
			return Owner{}
		case PartIP:
			return Owner{Kind: OwnedByNetwork, Key: first.text}
		case PartGlobal:
			return Owner{Kind: OwnedByEveryone, Key: "all"}
		}
	}
	text, hasUser := make([]byte, 0, 128), false
	for _, v := range values {
		hasUser = hasUser || v.kind == PartUser || v.kind == PartAPIKey
		text = binary.AppendUvarint(append(text, v.kind...), uint64(len(v.text)))
		text = append(text, v.text...)
	}
	hash := sha256.Sum256(text)
	return Owner{OwnedByValues, string(hex.AppendEncode(append(text[:0], "h:"...), hash[:16])), hasUser}
}
