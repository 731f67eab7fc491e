package events

import (
	"net/netip"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

// Filter selects events. A zero field selects all.
type Filter struct {
	// Since is included, and Until is not.
	Since, Until time.Time
	// These match the whole value. Plan also matches its lower case, in which plans are recorded.
	Layer, Plan, UserID, Route, VisitorID, ExactPath string
	// IP is a network; one address is a /32 or a /128.
	IP netip.Prefix
	// Path is a prefix.
	Path   string
	Shadow *bool
}

// where returns the SQL conditions on everything except time. The arguments
// also hold the period, for use with inPeriod.
func (f Filter) where() (string, pgx.NamedArgs) {
	since, until := f.period()
	sql, args := "limiter = @limiter", pgx.NamedArgs{"since": since, "until": until}
	and := func(given bool, condition, name string, value any) {
		if given {
			sql += " AND " + condition
			args[name] = value
		}
	}
	and(f.Layer != "", "layer = @layer", "layer", postgres.Storable(f.Layer))
	plan := postgres.Storable(f.Plan)
	lower := strings.ToLower(plan)
	and(plan != "" && plan == lower, "plan = @plan", "plan", plan)
	and(plan != lower, "plan = ANY (@plans)", "plans", []string{plan, lower})
	and(f.UserID != "", "user_id = @user_id", "user_id", postgres.Storable(f.UserID))
	and(f.Route != "", "route = @route", "route", postgres.Storable(f.Route))
	and(f.VisitorID != "", "visitor_id = @visitor_id", "visitor_id", postgres.Storable(f.VisitorID))
	and(f.ExactPath != "", "path = @exact_path", "exact_path", postgres.Storable(f.ExactPath))
	and(f.Path != "", "path LIKE @path", "path", likeEscaper.Replace(postgres.Storable(f.Path))+"%")
	and(f.IP.IsSingleIP(), "ip = @ip::inet", "ip", f.IP.String())
	and(f.IP.IsValid() && !f.IP.IsSingleIP(), "ip <<= @ip::inet", "ip", f.IP.Masked().String())
	and(f.Shadow != nil, "shadow = @shadow", "shadow", f.Shadow)
	return sql, args
}

// period replaces an open end with a distant time. An open start needs no
// change, since the zero time is in the year 1.
func (f Filter) period() (since, until time.Time) {
	if f.Until.IsZero() {
		f.Until = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	return f.Since.UTC(), f.Until.UTC()
}

const inPeriod = "occurred_at >= @since AND occurred_at < @until"

var likeEscaper = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`)
