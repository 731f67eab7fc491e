package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// ExecWithArrays runs a statement that takes an array for each column of some rows. types
// names the columns' types as pg_type does. The arrays go in binary, which is cheaper at both
// ends: pgx's Exec sends text unless it may prepare statements, which PgBouncer cannot keep.
func ExecWithArrays[R any](ctx context.Context, conn *pgx.Conn, sql string, types []string, rows []R, values func(*R) []any) (err error) {
	cells := make(pgtype.FlatArray[any], len(types)*len(rows))
	for i := range rows {
		for column, value := range values(&rows[i]) {
			cells[column*len(rows)+i] = value
		}
	}
	arrays := make([][]byte, len(types))
	for column, name := range types {
		arrayType, _ := conn.TypeMap().TypeForName("_" + name)
		array := cells[column*len(rows):][:len(rows)]
		arrays[column], err = conn.TypeMap().Encode(arrayType.OID, pgx.BinaryFormatCode, array, make([]byte, 0, 20*len(rows)))
		if err != nil {
			return err
		}
	}
	_, err = conn.PgConn().ExecParams(ctx, sql, arrays, nil, []int16{pgx.BinaryFormatCode}, nil).Close()
	return err
}
