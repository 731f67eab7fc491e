package events

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

// noteStatements makes a table of the first word of each statement that adds events.
const noteStatements = `CREATE TABLE statements (place serial, word text);
	CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
		$$BEGIN INSERT INTO statements (word) VALUES (upper(substring(current_query() FROM '\w+'))); RETURN NULL; END$$;
	CREATE TRIGGER note AFTER INSERT ON cnpj_ratelimit.throttle_events EXECUTE FUNCTION note()`

func TestRowsAreReadBackAsTheyWereWritten(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.pg.Exec(noteStatements)
	db := newRig(t, testbed.StartPgBouncer(t, c.pg), t.TempDir()).db
	for _, size := range []int{6, minRowsToCopy} {
		c.pg.Exec("TRUNCATE cnpj_ratelimit.throttle_events")
		rows := someRows(size)
		for i := range rows {
			r := &rows[i]
			r.OccurredAt, r.Shadow = t0.Add(-time.Duration(i)*time.Microsecond), i%2 == 0
			r.IP = []netip.Addr{{}, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}[i%3]
			r.UserID, r.VisitorID = []string{"", "NULL"}[i%2], []string{`"{,}\`, "", "\\.\n"}[i%3]
		}
		must(t, db.insert(t.Context(), rows))
		page, _, err := c.Events(t.Context(), Filter{}, "", size)
		must(t, err)
		for i := range rows {
			equal(t, fmt.Sprintf("row %d of %d", i, size), page[i], rows[i].Event)
		}
		equal(t, "NULLs", scalar(t, c.pg, "SELECT count(*) FROM cnpj_ratelimit.throttle_events WHERE user_id = '' OR visitor_id = ''"), "0")
	}
	equal(t, "statements", scalar(t, c.pg, "SELECT string_agg(word, ' ' ORDER BY place) FROM statements"), "INSERT COPY")
}

func TestALargeBatchIsStoredOnceAndWithoutErasedUsers(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	first := someRows(300)
	grown := slices.Clone(first[:1])
	grown[0].Hits = 8
	erased := someRows(300)
	erased[0].UserID = "7"
	for _, step := range []struct {
		what string
		rows []row
		want string
	}{
		{"a batch", first, "300 rows, 300 hits"},
		{"again", first, "300 rows, 300 hits"},
		{"again, with others", slices.Concat(someRows(300), first), "600 rows, 600 hits"},
		{"new rows, and one that has grown", slices.Concat(someRows(300), grown), "900 rows, 907 hits"},
	} {
		must(t, c.rig.db.insert(t.Context(), step.rows))
		equal(t, step.what, stored(t, c.pg), step.want)
	}
	_, err := c.EraseUser(t.Context(), "7")
	must(t, err)
	must(t, c.rig.db.insert(t.Context(), erased))
	equal(t, "with a row of an erased user", stored(t, c.pg), "1199 rows, 1206 hits")
}
