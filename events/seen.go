package events

import (
	"context"
	"net/netip"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/usagetable"
)

// recentRows is how many of a user's latest events are searched. It is more than
// the rows that one instance writes for a user in ten minutes.
const recentRows = 2000

// RecentRefusals returns the user's latest event for each address, layer, route and
// plan, newest first. Those in shadow are listed apart from the enforced. Hits is the
// sum over all such events since the given time, among the user's latest 2,000.
func (r *Reader) RecentRefusals(ctx context.Context, userID string, since time.Time) ([]Event, error) {
	if userID == "" { // which a filter takes for all
		return nil, nil
	}
	page, _, err := r.Events(ctx, Filter{UserID: userID, Since: since}, "", recentRows)
	if err != nil {
		return nil, err
	}
	var latest []Event
	indexOf := map[Event]int{}
	for _, e := range page {
		kind := Event{IP: e.IP, Layer: e.Layer, Route: e.Route, Plan: e.Plan, Shadow: e.Shadow}
		if i, seen := indexOf[kind]; seen {
			latest[i].Hits += e.Hits
			continue
		}
		indexOf[kind] = len(latest)
		latest = append(latest, e)
	}
	return latest, nil
}

// LastPlan returns the plan that the records last show for the user, or "" if they
// show none. Usage has no time of day, and its days are those of zone. So of
// two plans on one day, that of the latest refusal wins, or else the more used one.
func (r *Reader) LastPlan(ctx context.Context, userID string, zone *time.Location) (string, error) {
	if userID == "" {
		return "", nil
	}
	f := Filter{UserID: userID}
	refusals, _, err := r.Events(ctx, f, "", 1)
	if err != nil {
		return "", err
	}
	plan, laterDays := "", Days{}
	if len(refusals) > 0 {
		plan, laterDays.First = refusals[0].Plan, refusals[0].OccurredAt.In(zone).AddDate(0, 0, 1)
	}
	where, args := f.where()
	laterDays.addTo(args)
	inEachLayer := strings.NewReplacer("$1", "@limiter", "@layer", "layers.layer").Replace(`(` + layersWithUsage + `) layers, LATERAL (
		SELECT day, admitted, plan FROM cnpj_ratelimit.quota_usage
		WHERE ` + where + ` AND layer = @layer AND day = ANY (ARRAY(` + usagetable.Quota.Days() + `))) own`)
	used, err := collect(ctx, r, `SELECT plan FROM (
		SELECT day, admitted, plan FROM cnpj_ratelimit.daily_usage WHERE `+where+` AND day = ANY (ARRAY(`+usagetable.Daily.Days()+`))
		UNION ALL SELECT own.* FROM `+inEachLayer+`
	) used ORDER BY day DESC, admitted DESC, plan LIMIT 1`, args, pgx.RowTo[string])
	if len(used) > 0 {
		plan = used[0]
	}
	return plan, err
}

// SeenUser is a signed-in user who was refused in some network.
type SeenUser struct {
	UserID string
	// Plan is the plan of their latest refusal there, and LastSeen its time.
	Plan     string
	LastSeen time.Time
	Hits     int64
}

// SeenUsers is the answer of [Reader.UsersSeen].
type SeenUsers struct {
	// Users are the latest seen, newest first, and Total is how many there are in all.
	Users []SeenUser
	Total int64
	// AtLeast says that the network has too many events to read in time, so
	// that only a sample was searched. There may be more users, with more hits.
	AtLeast bool
}

// UsersSeen returns up to limit of the signed-in users who have events in the network
// since the given time. Only refusals are recorded with an address, in shadow or not,
// so a user who was always served is not among them.
func (r *Reader) UsersSeen(ctx context.Context, network netip.Prefix, since time.Time, limit int) (seen SeenUsers, err error) {
	where, args := Filter{IP: network, Since: since}.where()
	args["limit"] = max(limit, 1)
	search := func(s snapshot, in sample) (err error) {
		seen = SeenUsers{AtLeast: in != wholeTable}
		seen.Users, err = query(s, `
			SELECT user_id, (array_agg(plan ORDER BY occurred_at DESC))[1], max(occurred_at), sum(hits)::bigint, count(*) OVER ()
			FROM `+in.table()+` WHERE `+where+` AND `+inPeriod+` AND user_id IS NOT NULL
			GROUP BY user_id ORDER BY 3 DESC, user_id LIMIT @limit`, args, func(row pgx.CollectableRow) (u SeenUser, err error) {
			err = row.Scan(&u.UserID, &u.Plan, &u.LastSeen, &u.Hits, &seen.Total)
			u.LastSeen = u.LastSeen.UTC()
			return u, err
		})
		return err
	}
	err = r.readAllOrSample(ctx, search)
	return seen, err
}
