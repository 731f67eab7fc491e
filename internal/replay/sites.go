package replay

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// site is a block of a Caddyfile.
type site struct {
	server *caddyhttp.Server
	stage  *stage
	port   string
	// hosts is empty if the site serves any.
	hosts caddyhttp.MatchHost
}

func (p *replay) findSites() {
	for _, h := range p.handlers {
		s := site{server: h.rules.Place.Server, hosts: h.rules.Place.Hosts()}
		s.stage = newStage(s.server)
		if len(s.server.Listen) > 0 {
			s.port = portOf(s.server.Listen[0])
		}
		if !slices.ContainsFunc(p.sites, func(other site) bool { return other.String() == s.String() }) {
			p.sites = append(p.sites, s)
		}
	}
	slices.SortFunc(p.sites, func(a, b site) int { return cmp.Compare(a.String(), b.String()) })
}

func portOf(listenAddress string) string {
	_, _, port, _ := caddy.SplitNetworkAddress(listenAddress) // Caddy validates it
	return port
}

// portAskedFor is the port that a client connected to, as far as its request tells.
func portAskedFor(host string, isTLS bool) string {
	port := "80"
	if isTLS {
		port = "443"
	}
	return cmp.Or((&url.URL{Host: host}).Port(), port)
}

// isAnothersPort reports whether the configuration listens on a port, but not for this site.
func (p *replay) isAnothersPort(s *site, port string) bool {
	return port != s.port && slices.Contains(p.ports, port) &&
		!slices.ContainsFunc(s.server.Listen, func(address string) bool { return portOf(address) == port })
}

func (s site) String() string {
	if len(s.hosts) == 0 {
		return ":" + s.port
	}
	return net.JoinHostPort(s.hosts[0], s.port)
}

func (s site) serves(host string) bool {
	if name, _, _ := strings.Cut(host, ":"); slices.Contains(s.hosts, name) {
		return true // as usual, and quicker to tell than by the matcher
	}
	s.stage.request.Host = host
	return s.hosts.Match(s.stage.request)
}

// siteOf returns the site with a limiter that serves a host, or nil. The port only breaks
// a tie, since a log is often replayed against a configuration that listens elsewhere.
func (p *replay) siteOf(host, port string) (best *site) {
	bestScore := 0
	for i := range p.sites {
		s, score := &p.sites[i], 1
		if len(s.hosts) > 0 {
			if score++; !s.serves(host) {
				continue
			}
		}
		if s.port == port {
			score += 2
		}
		if score > bestScore {
			best, bestScore = s, score
		}
	}
	return best
}

// pickHost returns the host of the requests that have none in the log.
func (p *replay) pickHost(named string) (string, error) {
	if named == "" && len(p.sites) == 1 {
		return p.sites[0].String(), nil
	}
	names := make([]string, len(p.sites))
	for i, s := range p.sites {
		names[i] = s.String()
	}
	if named == "" {
		return "", fmt.Errorf("the log has no hosts, and several sites have a limiter; name one with --site: %s", strings.Join(names, ", "))
	}
	if address, err := url.Parse(named); err == nil && address.Host != "" {
		named = address.Host
	}
	if p.siteOf(named, portAskedFor(named, false)) == nil {
		return "", fmt.Errorf("--site: no site with a limiter serves %q; choose from %s", named, strings.Join(names, ", "))
	}
	return named, nil
}
