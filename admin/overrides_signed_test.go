package admin_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

func TestASignedLimitIsRefused(t *testing.T) {
	t.Parallel()
	r := withHistory(t)
	for _, limit := range []string{`"+10000"`, `" +10000 "`, `"+0"`, `"-0"`, `-0`, `"-10000"`, `-1`, `"+ 10000"`, `"+unlimited"`} {
		response := r.post("/api/overrides", `{"user_id": "42", "layer": "daily", "limit": `+limit+`}`)
		equal(t, limit, fmt.Sprint(response.Code, " ", strings.Contains(response.Body.String(), "is not added")), "400 true")
		response = r.post("/override?user_id=42", "layer=daily&limit="+url.QueryEscape(strings.Trim(limit, `"`)))
		equal(t, limit+" in the form", response.Code, http.StatusBadRequest)
	}
	equal(t, "overrides", len(decode[list[any]](t, r.get("/api/overrides")).Items), 0)
}
