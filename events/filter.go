package events

import (
	"net/netip"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// Filter selects events. A zero field selects all.
type Filter struct {
	// Since is included, and Until is not.
	Since, Until time.Time
	// These match the whole value.
	Layer, Plan, UserID, Route, VisitorID, ExactPath string
	// IP is a network; one address is a /32 or a /128.
	IP netip.Prefix
	// Path is a prefix.
	Path   string
	Shadow *bool
}

// where returns the conditions, but for those on time, and the arguments of all.
func (f Filter) where() (string, pgx.NamedArgs) {
	since, until := f.period()
	sql, args := "limiter = @limiter", pgx.NamedArgs{"since": since, "until": until}
	and := func(given bool, condition, name string, value any) {
		if given {
			sql += " AND " + condition
			args[name] = value
		}
	}
	and(f.Layer != "", "layer = @layer", "layer", storable(f.Layer))
	and(f.Plan != "", "plan = @plan", "plan", storable(f.Plan))
	and(f.UserID != "", "user_id = @user_id", "user_id", storable(f.UserID))
	and(f.Route != "", "route = @route", "route", storable(f.Route))
	and(f.VisitorID != "", "visitor_id = @visitor_id", "visitor_id", storable(f.VisitorID))
	and(f.ExactPath != "", "path = @exact_path", "exact_path", storable(f.ExactPath))
	and(f.Path != "", "path LIKE @path", "path", literally.Replace(storable(f.Path))+"%")
	and(f.IP.IsSingleIP(), "ip = @ip::inet", "ip", f.IP.String())
	and(f.IP.IsValid() && !f.IP.IsSingleIP(), "ip <<= @ip::inet", "ip", f.IP.Masked().String())
	and(f.Shadow != nil, "shadow = @shadow", "shadow", f.Shadow)
	return sql, args
}

// period closes an open end far away. The zero time is in the year 1.
func (f Filter) period() (since, until time.Time) {
	if f.Until.IsZero() {
		f.Until = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	return f.Since.UTC(), f.Until.UTC()
}

const inPeriod = "occurred_at >= @since AND occurred_at < @until"

var literally = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`)
