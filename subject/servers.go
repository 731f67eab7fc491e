package subject

import (
	"context"
	"fmt"
	"slices"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/lookup"
)

// queries lists those that are configured.
func (r *Resolver) queries() (all []*lookup.Query) {
	if r.keys != nil && r.keys.query != nil {
		all = append(all, r.keys.query)
	}
	if r.Plans.query != nil {
		all = append(all, r.Plans.query)
	}
	if r.BillingDays != nil {
		all = append(all, r.BillingDays.query)
	}
	return all
}

// Start connects to Postgres and fetches the JWKS in the background, so that no request has to.
func (r *Resolver) Start() {
	for _, q := range r.queries() {
		q.Start()
	}
	if r.jwks != nil {
		r.jwks.Start()
	}
}

// Ready reports whether each server has answered once, after which it stays true.
// It does no I/O: from [Resolver.Start] on, the servers are tried until they answer.
func (r *Resolver) Ready() bool {
	return r.queriesAnswered() && (r.jwks == nil || r.jwks.Answered())
}

func (r *Resolver) queriesAnswered() bool {
	return r.postgresAnswered || !slices.ContainsFunc(r.queries(), func(q *lookup.Query) bool { return !q.Answered() })
}

// Close ends the lookups in flight and releases their connections.
func (r *Resolver) Close() {
	for _, q := range r.queries() {
		q.Close()
	}
	if r.jwks != nil {
		r.jwks.Close()
	}
}

// Trials returns a self-test for each setting that depends on a server (the
// queries and the JWKS URL), by the setting's name. Each one contacts its server,
// and returns nil if the setting works. `caddy cnpj-ratelimit check` runs them.
func (r *Resolver) Trials() map[string]func(context.Context) error {
	trials := map[string]func(context.Context) error{}
	for _, q := range r.queries() {
		trials[q.Setting+": query"] = func(ctx context.Context) error { return q.AskNull().Err(ctx) }
	}
	if r.jwks != nil {
		trials["jwt: jwks_url"] = r.jwks.Load
	}
	return trials
}

// CheckDatabase returns why lookups fail now, or nil if they work or no query is
// configured. It runs each query with NULL, so it also notices a fault while all
// answers are cached. It waits for about a second if the database hangs.
func (r *Resolver) CheckDatabase() error {
	for _, q := range r.queries() {
		if _, err := q.NewWait(true).Result(q.AskNull()); err != nil {
			return fmt.Errorf("%s: query: %w", q.Setting, err)
		}
	}
	return nil
}

// Inspect asks Postgres whether row-level security hides the tables of the
// queries from the role, and returns a warning for each that it does. err says that it could not ask.
func (r *Resolver) Inspect(ctx context.Context) (warnings []string, err error) {
	for _, q := range r.queries() {
		tables, err := q.HiddenTables(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: query: %w", q.Setting, err)
		}
		for _, table := range tables {
			warnings = append(warnings, fmt.Sprintf("%s: query: row-level security hides every row of %s from the role, so the query finds nobody; "+
				"run `CREATE POLICY cnpj_ratelimit ON %[2]s FOR SELECT TO <role> USING (true)`, or give the role BYPASSRLS", q.Setting, table))
		}
	}
	return warnings, nil
}
