package lookup

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// guardedTablesSQL lists the tables that this transaction has locked, and whose
// policies bind the role. The last column says whether one of them names the role
// and is of the kind that can show it rows.
const guardedTablesSQL = `
	SELECT c.oid::regclass::text, EXISTS (
		SELECT FROM pg_policy p, unnest(p.polroles) AS grantee
		WHERE p.polrelid = c.oid AND p.polpermissive AND p.polcmd IN ('r', '*')
			AND CASE WHEN grantee = 0 THEN pg_get_expr(p.polqual, p.polrelid) = 'true' ELSE pg_has_role(grantee, 'USAGE') END)
	FROM pg_class c
	WHERE c.oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())
		AND c.relrowsecurity AND row_security_active(c.oid) AND has_any_column_privilege(c.oid, 'SELECT')
	ORDER BY 1`

// HiddenTables returns the query's tables in which row-level security shows the
// role no row. It uses a connection of its own, so no lookup waits for it.
func (q *Query) HiddenTables(ctx context.Context) (hidden []string, err error) {
	c, err := pgx.ConnectConfig(ctx, q.config.ConnConfig)
	if err != nil {
		return nil, err
	}
	defer c.Close(ctx)
	tx, err := c.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // it changed nothing
	// Planning locks each table that the query reads, through views too, and runs nothing.
	if _, err := tx.Exec(ctx, "EXPLAIN "+q.SQL, nil); err != nil {
		return nil, err
	}
	type guardedTable struct {
		Name      string
		HasPolicy bool
	}
	rows, _ := tx.Query(ctx, guardedTablesSQL) // CollectRows returns the error
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[guardedTable])
	if err != nil {
		return nil, err
	}
	for _, table := range tables {
		if table.HasPolicy { // the table may simply be empty
			continue
		}
		// A policy for all roles may show rows or, like Supabase's by auth.uid(), none.
		var visible bool
		if err := tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+table.Name+")").Scan(&visible); err != nil {
			return nil, err
		}
		if !visible {
			hidden = append(hidden, table.Name)
		}
	}
	return hidden, nil
}
