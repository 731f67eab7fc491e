package events

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/schema"
)

const missingPrivileges = `
SELECT privilege || ' on ' || tablename
FROM pg_tables, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege
WHERE schemaname = 'cnpj_ratelimit' AND tablename <> 'migrations'
	AND NOT has_table_privilege(format('%I.%I', schemaname, tablename), privilege)
ORDER BY tablename, privilege`

// Check tries the pending migrations and the role's privileges, and changes nothing.
func (r *Recorder) Check(ctx context.Context) error {
	if r.db == nil {
		return nil
	}
	tx, err := r.db.pool.BeginTx(ctx, schema.TxOptions)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // a lost connection rolls back too

	if err := schema.Migrate(ctx, tx); err != nil {
		return fmt.Errorf("the schema cnpj_ratelimit: %w", err)
	}
	rows, _ := tx.Query(ctx, missingPrivileges)
	missing, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		return fmt.Errorf("in the schema cnpj_ratelimit, grant the role %s", strings.Join(missing, ", "))
	}
	return upsert(ctx, tx.Conn(), nil) // fails on a read-only replica
}
