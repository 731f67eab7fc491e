package schema

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

// ExplainDenial adds the remedy to an error that says that the role lacks a privilege.
func ExplainDenial(err error) error {
	const insufficientPrivilege = "42501"
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == insufficientPrivilege {
		return fmt.Errorf("%w; let the role own the schema cnpj_ratelimit, or grant it SELECT, INSERT, UPDATE and DELETE on all tables there", err)
	}
	return err
}
