// Package schema creates and upgrades the module's tables in Postgres.
package schema

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A released file is never changed: add the next number, and list what it creates in
// [isIntact]. It must be able to run a second time, since [restore] runs it again.
//
//go:embed migrations/*.sql
var migrations embed.FS

// migrationLock is "cnpj_rl" in ASCII.
const migrationLock = 0x636e706a5f726c

// TxOptions are for the transaction of [Migrate], in which each statement
// must see what the instance that migrated just before has committed.
var TxOptions = pgx.TxOptions{IsoLevel: pgx.ReadCommitted}

// Migrate applies the migrations that the database lacks, and brings back what was dropped.
func Migrate(ctx context.Context, tx pgx.Tx) error {
	files, _ := fs.Glob(migrations, "migrations/*.sql") // only a bad pattern fails
	version, err := lockSchema(ctx, tx)
	if err != nil || version > len(files) { // a newer release looks after its own schema
		return err
	}
	var intact bool
	if err := tx.QueryRow(ctx, isIntact, version).Scan(&intact); err != nil {
		return err
	}
	if !intact {
		return restore(ctx, tx, files)
	}
	return apply(ctx, tx, files, version, strings.NewReplacer())
}

// lockSchema returns the schema's version. Its lock ends with the transaction,
// so it works through PgBouncer. It looks before it creates, because CREATE IF
// NOT EXISTS needs the right to create even when the object exists.
func lockSchema(ctx context.Context, tx pgx.Tx) (version int, err error) {
	if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(migrationLock)); err != nil {
		return 0, err
	}
	_, err = tx.Exec(ctx, `DO $$ BEGIN
		IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'cnpj_ratelimit') THEN
			CREATE SCHEMA cnpj_ratelimit;
		END IF;
		IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'cnpj_ratelimit' AND tablename = 'migrations') THEN
			CREATE TABLE cnpj_ratelimit.migrations (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
		END IF;
	END $$`)
	if err != nil {
		return 0, err
	}
	err = tx.QueryRow(ctx, `SELECT coalesce(max(version), 0) FROM cnpj_ratelimit.migrations`).Scan(&version)
	return version, err
}

// apply runs the files that follow a version, as edited by a replacer, and records each.
func apply(ctx context.Context, tx pgx.Tx, files []string, version int, edit *strings.Replacer) error {
	for _, file := range files[version:] {
		version++
		script, _ := migrations.ReadFile(file) // it is embedded
		if _, err := tx.Exec(ctx, edit.Replace(string(script))); err != nil {
			return fmt.Errorf("migration %d: %w", version, err)
		}
		if _, err := tx.Exec(ctx, `INSERT INTO cnpj_ratelimit.migrations (version) VALUES ($1) ON CONFLICT DO NOTHING`, version); err != nil {
			return err
		}
	}
	return nil
}
