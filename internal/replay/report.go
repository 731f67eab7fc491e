package replay

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/accesslog"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
)

// How many of the busiest and of the most refused clients a row has, in JSON and in the table.
const topInJSON, topInTable = 10, 3

// shortestSecret is the length from which a logged user name may be an API key.
const shortestSecret = 16

// Report is the result, in the form of --json.
type Report struct {
	Requests     int64    `json:"requests"`
	WithUser     int64    `json:"requests_with_user"`
	Skipped      int64    `json:"skipped"`
	FirstSkipped string   `json:"first_skipped,omitempty"`
	Layers       []*Row   `json:"layers"`
	NotReplayed  []string `json:"not_replayed"`

	from, to      time.Time
	namesLimiters bool
	rows          map[rowKey]*Row
	// idle has the labels of the layers that have covered nothing.
	idle []string
	// authUser is the name that the server logged for the request in hand, if the limiter logged none.
	authUser string
}

type rowKey struct {
	limiter, layer, plan string
	shadow               bool
}

// Row is one layer and plan.
type Row struct {
	Limiter        string   `json:"limiter"`
	Layer          string   `json:"layer"`
	Shadow         bool     `json:"shadow"`
	Plan           string   `json:"plan"`
	Covered        int64    `json:"covered"`
	Refused        int64    `json:"refused"`
	Clients        int      `json:"clients"`
	ClientsRefused int      `json:"clients_refused"`
	Peak           Peak     `json:"peak"`
	Top            []Client `json:"top"`
	Busiest        []Client `json:"busiest"`
	// LogTooShort says that the log is shorter than the window or period, so the peaks may be too low.
	LogTooShort bool `json:"log_too_short"`

	label, limit string
	first        *limiter.HandlerLayer
	clients      map[clientKey]*Client
}

// Peak says how the clients' highest demands in one window or period are spread.
type Peak struct {
	P50 int64 `json:"p50"`
	P90 int64 `json:"p90"`
	P99 int64 `json:"p99"`
	Max int64 `json:"max"`
}

// Client is one client's highest demand in a window or period, and how many of its requests would have been refused.
type Client struct {
	Client  string `json:"client"`
	Peak    int64  `json:"peak"`
	Refused int64  `json:"refused"`
}

// clientKey keeps a user apart from an address of the same name.
type clientKey struct {
	kind limiter.OwnerKind
	name string
}

// Note adds to what the report says that it cannot know.
func (r *Report) Note(text string) {
	if !slices.Contains(r.NotReplayed, text) {
		r.NotReplayed = append(r.NotReplayed, text)
	}
}

func (r *Report) label(limiterName string, layer *limiter.HandlerLayer) string {
	if r.namesLimiters {
		return limiterName + "/" + layer.Label()
	}
	return layer.Label()
}

func (r *Report) count(logged *accesslog.Request) {
	if r.Requests++; r.Requests == 1 {
		r.from, r.rows = logged.Start, map[rowKey]*Row{}
	}
	r.to = logged.Start
	if logged.User != "" || logged.AuthUser != "" {
		r.WithUser++
	}
	if r.authUser = logged.AuthUser; logged.User != "" {
		r.authUser = ""
	}
}

func (r *Report) add(v limiter.Verdict) {
	row := r.rowOf(v)
	key := clientKey{v.Owner.Kind, cmp.Or(v.Owner.Key, v.Client.User)}
	c := row.clients[key]
	if c == nil {
		c, key.name = &Client{Client: r.nameOf(key, v.Client)}, strings.Clone(key.name)
		row.clients[key] = c
	}
	row.Covered++
	c.Peak = max(c.Peak, v.Demand)
	if v.Refused {
		row.Refused++
		c.Refused++
	}
}

// nameOf is how the report shows a client.
func (r *Report) nameOf(key clientKey, sender *limiter.Client) string {
	name, hash := key.name, ""
	if key.kind == limiter.OwnedByValues {
		// Such a key may hold a token, so it is shown as who sent it and the start of its hash.
		name, hash = cmp.Or(sender.User, sender.IPKey), fmt.Sprintf(" %.10s", key.name)
	}
	// Some APIs take their key as the Basic user name, which nginx logs.
	if name == r.authUser && len(name) >= shortestSecret && !strings.Contains(name, "@") {
		name = fmt.Sprintf("%.4s…%.4x", name, sha256.Sum256([]byte(name)))
	}
	return accesslog.Printable(name + hash)
}

func (r *Report) rowOf(v limiter.Verdict) *Row {
	key := rowKey{v.Limiter.Name, v.Name(), v.Plan, v.Shadow}
	row := r.rows[key]
	if row == nil {
		row = &Row{
			Limiter: key.limiter, Layer: key.layer, Shadow: key.shadow, Plan: key.plan,
			label: r.label(key.limiter, v.HandlerLayer), limit: describeLimit(v), first: v.HandlerLayer, clients: map[clientKey]*Client{},
		}
		r.rows[key] = row
	} else if row.first != v.HandlerLayer && row.limit != "several" && row.limit != describeLimit(v) {
		row.limit = "several" // handlers that share a layer's counters may differ in its limit
	}
	return row
}

func describeLimit(v limiter.Verdict) string {
	limit, _ := v.Limit(v.Plan)
	span := strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(v.Window.String())
	if calendar := v.Model().Calendar; calendar != nil {
		span = calendar.Unit
	}
	return setting.FormatLimit(limit) + "/" + span
}

// spanOf is how long a layer's window or period lasts, at the least.
func spanOf(layer *limiter.HandlerLayer) time.Duration {
	const day = 24 * time.Hour
	switch calendar := layer.Model().Calendar; {
	case calendar == nil:
		return layer.Window
	case calendar.Unit == "minute":
		return time.Minute
	case calendar.Unit == "month":
		return 28 * day
	}
	return day
}

func (r *Report) finish() {
	r.Layers, r.NotReplayed = []*Row{}, append([]string{}, r.NotReplayed...) // never null in JSON
	for _, row := range r.rows {
		row.finish()
		// A whole day's log begins a little after midnight, and ends a little before.
		row.LogTooShort = r.to.Sub(r.from) < spanOf(row.first)/10*9
		r.Layers = append(r.Layers, row)
		r.idle = slices.DeleteFunc(r.idle, func(label string) bool { return label == row.label })
	}
	slices.SortFunc(r.Layers, func(a, b *Row) int { return cmp.Or(cmp.Compare(a.label, b.label), cmp.Compare(a.Plan, b.Plan)) })
	slices.Sort(r.NotReplayed)
	slices.Sort(r.idle)
	r.idle = slices.Compact(r.idle)
}

func (row *Row) finish() {
	all, refused := make([]Client, 0, len(row.clients)), []Client{}
	for _, c := range row.clients {
		if all = append(all, *c); c.Refused > 0 {
			refused = append(refused, *c)
		}
	}
	row.Clients, row.ClientsRefused = len(all), len(refused)
	slices.SortFunc(all, func(a, b Client) int { return cmp.Or(cmp.Compare(b.Peak, a.Peak), cmp.Compare(a.Client, b.Client)) })
	slices.SortFunc(refused, func(a, b Client) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(a.Client, b.Client))
	})
	row.Busiest, row.Top = all[:min(len(all), topInJSON)], refused[:min(len(refused), topInJSON)]
	sparing := func(percent int) int64 { return all[len(all)*(100-percent)/100].Peak }
	row.Peak = Peak{sparing(50), sparing(90), sparing(99), sparing(100)}
}
