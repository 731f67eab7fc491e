package replay

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/accesslog"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
)

// How many of the most refused clients a row has, in JSON and in the table.
const topInJSON, topInTable = 10, 3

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
}

type rowKey struct {
	limiter, layer, plan string
	shadow               bool
}

// Row is one layer and plan.
type Row struct {
	Limiter        string          `json:"limiter"`
	Layer          string          `json:"layer"`
	Shadow         bool            `json:"shadow"`
	Plan           string          `json:"plan"`
	Covered        int64           `json:"covered"`
	Refused        int64           `json:"refused"`
	Clients        int             `json:"clients"`
	ClientsRefused int             `json:"clients_refused"`
	Peak           Peak            `json:"peak"`
	Top            []RefusedClient `json:"top"`

	label, limit string
	first        *limiter.HandlerLayer
	clients      map[clientKey]*client
}

// Peak says how the clients' highest demands in one window or period are spread.
type Peak struct {
	P50 int64 `json:"p50"`
	P90 int64 `json:"p90"`
	P99 int64 `json:"p99"`
	Max int64 `json:"max"`
}

// RefusedClient is a client that would have been refused.
type RefusedClient struct {
	Client  string `json:"client"`
	Refused int64  `json:"refused"`
}

// clientKey keeps a user apart from an address of the same name.
type clientKey struct {
	kind limiter.OwnerKind
	name string
}

type client struct {
	peak, refused int64
	shownAs       string // set at the first refusal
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
}

func (r *Report) add(v limiter.Verdict) {
	row := r.rowOf(v)
	key := clientKey{v.Owner.Kind, cmp.Or(v.Owner.Key, v.Client.User)}
	c := row.clients[key]
	if c == nil {
		c, key.name = new(client), strings.Clone(key.name)
		row.clients[key] = c
	}
	row.Covered++
	c.peak = max(c.peak, v.Demand)
	if !v.Refused {
		return
	}
	row.Refused++
	if c.refused++; c.refused > 1 {
		return
	}
	if key.kind == limiter.OwnedByValues {
		// Such a key may hold a token, so it is shown as who sent it and the start of its hash.
		key.name = fmt.Sprintf("%s %.10s", cmp.Or(v.Client.User, v.Client.IPKey), key.name)
	}
	c.shownAs = accesslog.Printable(key.name)
}

func (r *Report) rowOf(v limiter.Verdict) *Row {
	key := rowKey{v.Limiter.Name, v.Name(), v.Plan, v.Shadow}
	row := r.rows[key]
	if row == nil {
		row = &Row{
			Limiter: key.limiter, Layer: key.layer, Shadow: key.shadow, Plan: key.plan, Top: []RefusedClient{},
			label: r.label(key.limiter, v.HandlerLayer), limit: describeLimit(v), first: v.HandlerLayer, clients: map[clientKey]*client{},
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
	case calendar.Unit == "month":
		return 28 * day
	}
	return day
}

func (r *Report) finish() {
	r.Layers, r.NotReplayed = []*Row{}, append([]string{}, r.NotReplayed...) // never null in JSON
	for _, row := range r.rows {
		row.finish()
		r.Layers = append(r.Layers, row)
		r.idle = slices.DeleteFunc(r.idle, func(label string) bool { return label == row.label })
	}
	slices.SortFunc(r.Layers, func(a, b *Row) int { return cmp.Or(cmp.Compare(a.label, b.label), cmp.Compare(a.Plan, b.Plan)) })
	slices.Sort(r.NotReplayed)
	slices.Sort(r.idle)
	r.idle = slices.Compact(r.idle)
}

func (row *Row) finish() {
	peaks := make([]int64, 0, len(row.clients))
	for _, c := range row.clients {
		if peaks = append(peaks, c.peak); c.refused > 0 {
			row.Top = append(row.Top, RefusedClient{c.shownAs, c.refused})
		}
	}
	row.Clients, row.ClientsRefused = len(peaks), len(row.Top)
	slices.SortFunc(row.Top, func(a, b RefusedClient) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(a.Client, b.Client))
	})
	row.Top = row.Top[:min(len(row.Top), topInJSON)]
	slices.Sort(peaks)
	sparing := func(percent int) int64 { return peaks[(len(peaks)*percent+99)/100-1] }
	row.Peak = Peak{sparing(50), sparing(90), sparing(99), sparing(100)}
}
