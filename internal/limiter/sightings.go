package limiter

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/flatcache"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

const (
	maxSightedClients  = 200_000
	maxSightedBytes    = 8 << 20
	maxSightedRefusals = 8
)

// Sightings keeps what only a request can tell, and the console needs to say
// why a client is refused: the plan in a token, and whose counter refused.
type Sightings struct {
	plans *flatcache.Cache[struct{}]
	// refusals has a line for each of a client's last few, newest first: its layer, address and owner.
	refusals *flatcache.Cache[struct{}]
}

// SightedRefusal is a refusal that this instance gave.
type SightedRefusal struct {
	Layer layers.Layer
	Addr  netip.Addr
	// Owner is set where it is of the kind [OwnedByValues]. The others follow from the client.
	Owner Owner
}

func newSightings() *Sightings {
	return &Sightings{
		plans:    flatcache.New[struct{}](maxSightedClients, maxSightedBytes),
		refusals: flatcache.New[struct{}](maxSightedClients, maxSightedBytes),
	}
}

// noteSighting writes only what is new, so a flood of refusals costs a read each.
func (e *Evaluation) noteSighting() {
	s, d, c := e.limiter.Sightings, &e.decision, &e.client
	if c.User != "" && e.limiter.Settings.Subject.Plans.Claim != "" && d.Plan != "" && s.PlanOf(c.User) != d.Plan {
		s.plans.Set(c.User, d.Plan, struct{}{})
	}
	if !d.Refused {
		return
	}
	var owner Owner
	if m := e.matchOf(d.Rule); m != nil && m.Owner.Kind == OwnedByValues {
		owner = m.Owner
	} else if c.User == "" {
		return // the console finds an address's own counters unaided
	}
	noted := string(d.Layer) + " " + string(c.Addr.AppendTo(make([]byte, 0, 40))) + " " + owner.Key + " " + strconv.FormatBool(owner.HasUser) + "\n"
	earlier, _, _ := s.refusals.Get(c.name())
	for line := range strings.Lines(earlier) {
		if line == noted {
			return
		}
	}
	lines := strings.SplitAfter(earlier, "\n")
	s.refusals.Set(c.name(), noted+strings.Join(lines[:min(len(lines), maxSightedRefusals-1)], ""), struct{}{})
}

// name is the user, or else the address.
func (c *Client) name() string {
	if c.User != "" {
		return "user " + c.User
	}
	return c.IPKey
}

// PlanOf returns the plan of a user's last request, where plans come from a claim.
func (s *Sightings) PlanOf(user string) string {
	plan, _, _ := s.plans.Get(user)
	return plan
}

// RefusalsOf returns a client's last few refusals, newest first.
func (s *Sightings) RefusalsOf(c *Client) (refusals []SightedRefusal) {
	text, _, _ := s.refusals.Get(c.name())
	for line := range strings.Lines(text) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), " ")
		refusal := SightedRefusal{Layer: layers.Layer(fields[0])}
		refusal.Addr, _ = netip.ParseAddr(fields[1]) // it is empty where a request has none
		if fields[2] != "" {
			refusal.Owner = Owner{OwnedByValues, fields[2], fields[3] == "true"}
		}
		refusals = append(refusals, refusal)
	}
	return refusals
}

// Forget drops all that is known of a user.
func (s *Sightings) Forget(user string) {
	s.plans.Set(user, "", struct{}{})
	s.refusals.Set((&Client{User: user}).name(), "", struct{}{})
}
