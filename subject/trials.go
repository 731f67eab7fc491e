package subject

import (
	"context"
	"errors"
)

// Trials returns a test of each setting that depends on a server, by the setting's name.
func (r *Resolver) Trials() map[string]func(context.Context) error {
	trials := map[string]func(context.Context) error{}
	if r.keys != nil && r.keys.opts.Query != "" {
		trials["api_key: query"] = func(ctx context.Context) error { return r.db.try(ctx, r.keys.opts.Query) }
	}
	if r.Plans.opts.Query != "" {
		trials["plans: query"] = func(ctx context.Context) error { return r.db.try(ctx, r.Plans.opts.Query) }
	}
	if r.tokens != nil && r.tokens.jwks != nil {
		trials["jwt: jwks_url"] = r.tokens.jwks.load
	}
	return trials
}

// try passes NULL, which suits a column of any type. A value that the type
// rejects would end the query before its privileges are checked.
func (db *database) try(ctx context.Context, query string) error {
	rows, err := db.pool.Query(ctx, query, nil)
	if err != nil {
		return err
	}
	rows.Next()
	columns := len(rows.FieldDescriptions())
	if rows.Close(); rows.Err() == nil && columns == 0 {
		return errors.New("it returns no column")
	}
	return rows.Err()
}
