package admin

import (
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/subject"
)

// parseUser refuses what no request could have had as its user.
func parseUser(id string) (string, error) {
	const longest = 256
	if id == "" || len(id) > longest || !isText(id) {
		return "", badParameter("id", "give a user's id, of up to 256 bytes of UTF-8")
	}
	return id, nil
}

// parseIP takes an address, or the network that counters have for it, and
// returns that as counters spell it.
func parseIP(text string) (string, error) {
	network, _ := parseNetwork(text)
	_, key := subject.ParseIP(network.Addr().String())
	if key == "" || !network.IsSingleIP() && network.String() != key {
		return "", badParameter("ip", "write one address, such as 192.0.2.7, or the /64 of an IPv6 client")
	}
	return key, nil
}

// networkOf returns the addresses that share the counters of a result of parseIP.
func networkOf(ip string) netip.Prefix {
	network, _ := parseNetwork(ip)
	return network
}

// presentable puts the store's answer in the limiter's zone.
func (r *request) presentable(usage Usage, err error) (Usage, error) {
	usage.Layers = append([]Counter{}, usage.Layers...)
	for i := range usage.Layers {
		// Up, as Retry-After is rounded.
		at := &usage.Layers[i].ResetAt
		*at = at.Add(time.Second - 1).Truncate(time.Second).In(r.setup.Zone)
	}
	return usage, storeProblem(err)
}

// change is something that the operator does to a user or an address.
type change struct {
	name  string // in forms and in the log
	done  string
	apply func(r *request, client string) error
}

var (
	resetUser = change{"reset_user", "The user's counters were reset.", func(r *request, id string) error {
		return storeProblem(r.limiter.ResetUser(id))
	}}
	resetIP = change{"reset_ip", "The address's counters and locks were reset.", func(r *request, ip string) error {
		return storeProblem(r.limiter.ResetIP(ip))
	}}
	dropPlan = change{"drop_plan", "The cached plan was dropped. The next request looks it up again.", func(r *request, id string) error {
		return storeProblem(r.limiter.DropPlan(id))
	}}
	eraseUser = change{"erase_user", "The user's events and daily usage were erased.", func(r *request, id string) error {
		history, err := r.history()
		if err == nil {
			_, err = history.EraseUser(r.Context(), id)
		}
		return err
	}}
)

// make logs a failed change too, since it may have been made in part.
func (c change) make(r *request, client string) error {
	log := r.log.With(zap.String("change", c.name), zap.String("client", client))
	if err := c.apply(r, client); err != nil {
		log.Warn("a change failed", zap.Error(err))
		return err
	}
	log.Info("a change was made")
	return nil
}
