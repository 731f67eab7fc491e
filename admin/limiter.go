package admin

import (
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

// Limiter is what the console shows and changes. An ip is the key from
// subject.ParseIP: an IPv4 address, or an IPv6 /64.
type Limiter interface {
	Setup() Setup
	Health() Health
	// History is nil if events do not go to Postgres.
	History() *events.Reader

	UserUsage(id string) (Usage, error)
	IPUsage(ip string) (Usage, error)
	ResetUser(id string) error
	ResetIP(ip string) error
	DropPlan(id string) error
}

// Setup is a limiter's configuration.
type Setup struct {
	Name string
	Zone *time.Location
	// Layers has every layer of the module, enabled or not. Their order picks their colours.
	Layers []string
	// Plans are the plans of signed-in users, the default one first.
	Plans []string
	// DailyLimits has the limit of each plan that has one.
	DailyLimits map[string]int64
	// DailyInShadow says that those limits refuse nothing.
	DailyInShadow bool
	// Limits describes each rule in a line.
	Limits []string
	// LimitsDiffer says that handlers have different rules for one layer.
	LimitsDiffer bool
	// OnError is what happens while Redis is out: "local", "allow" or "deny".
	OnError string
}

// Health is the state of a limiter's servers.
type Health struct {
	Store, Sink Server
	Events      *events.Counts
}

// Server is where counters or events are kept.
type Server struct {
	Kind  string
	Fault error
}

// Usage is a client's current plan and counts.
type Usage struct {
	Plan   string    `json:"plan"`
	Layers []Counter `json:"layers"`
}

// Counter is a client's count in one layer.
type Counter struct {
	Layer string `json:"layer"`
	// Plan is empty if the layer counts all plans together.
	Plan  string `json:"plan,omitempty"`
	Used  int64  `json:"used"`
	Limit int64  `json:"limit"`
	// PeriodStart is when a quota's count began.
	PeriodStart time.Time `json:"period_start,omitzero"`
	// ResetAt is when the count resets, or the refusal ends.
	ResetAt time.Time `json:"reset_at"`
	// Refused says that the next request would be refused.
	Refused bool `json:"refused"`
	Shadow  bool `json:"shadow"`
}
