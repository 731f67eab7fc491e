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
	Layer, Plan, UserID, Route, VisitorID string
	// IP is a network; one address is a /32 or a /128.
	IP netip.Prefix
	// Path is a prefix.
	Path   string
	Shadow *bool
}

// where returns the conditions, but for those on time, and the arguments of all.
func (f Filter) where() (string, pgx.NamedArgs) {
	sql, args := "limiter = @limiter", pgx.NamedArgs{"since": "-infinity", "until": "infinity"}
	if !f.Since.IsZero() {
		args["since"] = f.Since
	}
	if !f.Until.IsZero() {
		args["until"] = f.Until
	}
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
	and(f.Path != "", "path LIKE @path", "path", literally.Replace(storable(f.Path))+"%")
	and(f.IP.IsSingleIP(), "ip = @ip::inet", "ip", f.IP.String())
	and(f.IP.IsValid() && !f.IP.IsSingleIP(), "ip <<= @ip::inet", "ip", f.IP.Masked().String())
	and(f.Shadow != nil, "shadow = @shadow", "shadow", f.Shadow)
	return sql, args
}

const inPeriod = " AND occurred_at >= @since AND occurred_at < @until"

var literally = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`)

// storable spells text as it would have been stored.
func storable(text string) string { return unstorable.Replace(strings.ToValidUTF8(text, "\uFFFD")) }
