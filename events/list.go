package events

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/postgres"
)

// ErrCursor is returned for a cursor that [Reader.Events] did not give out.
var ErrCursor = errors.New("not the `next` of an earlier answer")

// Page is the answer of [Reader.EventPage].
type Page struct {
	Events []Event
	// Newer and Older are the cursors of the pages before and after this one. Each
	// is empty if there is no such page.
	Newer, Older string
	// SearchedBackTo is set if the search ran out of time before the page was full,
	// as it can under filters that few of many events meet. Older goes on from there.
	SearchedBackTo time.Time
}

// newerMark begins a cursor that leads back to newer events.
const newerMark = "newer."

// EventPage returns up to limit events, newest first, with times in UTC. The cursor is
// empty for the newest events, or else the Newer or Older of a page with the same filter.
func (r *Reader) EventPage(ctx context.Context, f Filter, cursor string, limit int) (Page, error) {
	limit = max(limit, 1)
	cursor, goesBack := strings.CutPrefix(cursor, newerMark)
	if !goesBack {
		found, err := r.search(ctx, f, cursor, older, limit+1)
		page := Page{Events: found.events}
		if len(found.events) > limit {
			page.Events, page.Older = found.events[:limit], encodeCursor(&found.events[limit-1])
		} else if found.stoppedAt != nil {
			page.Older, page.SearchedBackTo = encodeCursor(found.stoppedAt), found.stoppedAt.OccurredAt
		}
		if cursor != "" && len(page.Events) > 0 {
			page.Newer = newerMark + encodeCursor(&page.Events[0])
		}
		return page, err
	}

	if cursor == "" {
		return Page{}, ErrCursor
	}
	found, err := r.search(ctx, f, cursor, newer, limit+1)
	if err != nil {
		return Page{}, err
	}
	if len(found.events) <= limit {
		return r.EventPage(ctx, f, "", limit)
	}
	events := found.events[:limit]
	slices.Reverse(events)
	return Page{Events: events, Newer: newerMark + encodeCursor(&events[0]), Older: encodeCursor(&events[limit-1])}, nil
}

// Events returns up to limit events, newest first, with times in UTC. The
// cursor is empty for the first page, and next is empty after the last. An earlier
// page may be short or empty: see [Page.SearchedBackTo].
func (r *Reader) Events(ctx context.Context, f Filter, cursor string, limit int) (page []Event, next string, err error) {
	found, err := r.EventPage(ctx, f, cursor, limit)
	return found.Events, found.Older, err
}

// HasLayer reports whether any event, of any limiter, has the layer.
func (r *Reader) HasLayer(ctx context.Context, layer string) (bool, error) {
	// ORDER BY makes Postgres use the index; without it, it might scan the table.
	found, err := collect(ctx, r, `SELECT true FROM cnpj_ratelimit.throttle_events WHERE layer = @layer ORDER BY plan, route LIMIT 1`,
		pgx.NamedArgs{"layer": postgres.Storable(layer)}, pgx.RowTo[bool])
	return len(found) > 0, err
}

func scanEvent(row pgx.CollectableRow) (e Event, err error) {
	var ip netip.Prefix // an inet may have a mask
	err = row.Scan((*[16]byte)(&e.ID), &e.OccurredAt, &e.Limiter, &e.Layer, &e.UserID, &e.Plan, &ip,
		&e.Host, &e.Method, &e.Path, &e.Route, &e.VisitorID, &e.Hits, &e.Shadow)
	e.OccurredAt, e.IP = e.OccurredAt.UTC(), ip.Addr()
	return e, err
}

// A cursor is the id and the time of the event at a page's edge.
func encodeCursor(e *Event) string {
	return base64.RawURLEncoding.EncodeToString(binary.AppendVarint(e.ID[:], e.OccurredAt.UnixMicro()))
}

func decodeCursor(cursor string) (at time.Time, id string, err error) {
	const idBytes = len(uuid.Nil)
	raw, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || len(raw) <= idBytes {
		return at, "", ErrCursor
	}
	micros, n := binary.Varint(raw[idBytes:])
	at = time.UnixMicro(micros).UTC()
	if idBytes+n != len(raw) || at.Year() < 1 || at.Year() > 9999 {
		return at, "", ErrCursor
	}
	return at, uuid.UUID(raw[:idBytes]).String(), nil
}
