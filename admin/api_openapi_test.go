package admin_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/admin"
)

// operation is a route of the OpenAPI file.
type operation struct{ *routers.Route }

func operations(t *testing.T) map[string]operation {
	spec, err := openapi3.NewLoader().LoadFromFile("openapi.yaml")
	must(t, err)
	must(t, spec.Validate(t.Context()))
	all := map[string]operation{}
	for path, item := range spec.Paths.Map() {
		for method, op := range item.Operations() {
			if op.Security == nil { // the others are answered before the gate, and are not in the table of routes
				all[method+" "+path] = operation{&routers.Route{Spec: spec, Path: path, PathItem: item, Method: method, Operation: op}}
			}
		}
	}
	return all
}

// example is a request with the example of every parameter.
func (o operation) example() *http.Request {
	path, query := o.Path, url.Values{}
	for _, p := range o.Operation.Parameters {
		if p.Value.In == openapi3.ParameterInPath {
			path = strings.Replace(path, "{"+p.Value.Name+"}", fmt.Sprint(p.Value.Example), 1)
		} else if p.Value.Example != nil {
			query.Set(p.Value.Name, fmt.Sprint(p.Value.Example))
		}
	}
	var body []byte
	if o.Operation.RequestBody != nil {
		body, _ = json.Marshal(o.Operation.RequestBody.Value.Content.Get("application/json").Example)
	}
	return withBody(o.Method, path+"?"+query.Encode(), string(body))
}

// send checks that the answer has the status, and is as the file says.
func (o operation) send(r *rig, request *http.Request, status int) string {
	r.t.Helper()
	response := r.send(request)
	body := response.Body.String()
	equal(r.t, fmt.Sprint(o.Method, " ", request.URL, " ", body), response.Code, status)
	input := &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{Request: request, Route: o.Route},
		Status:                 response.Code, Header: response.Header(),
	}
	if err := openapi3filter.ValidateResponse(r.t.Context(), input.SetBodyBytes([]byte(body))); err != nil {
		r.t.Errorf("%s %s: %v", o.Method, request.URL, err)
	}
	return body
}

func (o operation) success() int {
	for _, status := range []int{http.StatusCreated, http.StatusNoContent} {
		if o.Operation.Responses.Status(status) != nil {
			return status
		}
	}
	return http.StatusOK
}

func TestOpenAPIHasEveryRoute(t *testing.T) {
	t.Parallel()
	served := slices.DeleteFunc(admin.Routes(), func(pattern string) bool { return !strings.Contains(pattern, " /api/") })
	equal(t, "routes", fmt.Sprint(slices.Sorted(maps.Keys(operations(t)))), fmt.Sprint(served))
}

func TestOpenAPIHasEveryParameter(t *testing.T) {
	t.Parallel()
	r := withoutHistory(t)
	for name, o := range operations(t) {
		var documented []string
		for _, p := range o.Operation.Parameters {
			if p.Value.In != openapi3.ParameterInQuery {
				continue
			}
			documented = append(documented, p.Value.Name)
			request := o.example()
			query := request.URL.Query()
			query.Del(p.Value.Name)
			request.URL.RawQuery = query.Encode()
			equal(t, name+" requires "+p.Value.Name, r.send(request).Code == http.StatusBadRequest, p.Value.Required)
		}
		// The answer to an unknown parameter lists those that the handler reads.
		request := o.example()
		request.URL.RawQuery += "&unheard_of=1"
		_, read, _ := strings.Cut(strings.Split(o.send(r, request, http.StatusBadRequest), `"`)[3], "choose from ")
		equal(t, name, read, strings.Join(documented, ", "))
	}
	equal(t, "changes made by bad requests", r.changes(), "")
}

func TestAnswersMatchOpenAPI(t *testing.T) {
	t.Parallel()
	r, bare, all := withHistory(t), withoutHistory(t), operations(t)
	needsHistory := []string{
		"listEvents", "exportEvents", "listTop", "whatIf", "eraseUser", "listUsage", "exportUsage",
		"listOverrides", "addOverride", "endOverride", "charge", "restore",
	}

	r.user("42").Passes(account, 1)
	r.at("192.0.2.7").Passes(lookup, 1)
	signIn(r.visitor(), "ana@example.com")

	// An event with nulls, a cursor, and an empty list.
	for _, query := range []string{"limit=1", "user_id=nobody"} {
		all["GET /api/events"].send(r, withToken(http.MethodGet, "/api/events?"+query), http.StatusOK)
	}
	// POST, then GET, then DELETE, which erases the examples' user.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(all))) {
		o := all[name]
		if body := o.send(r, o.example(), o.success()); strings.Contains(body, `"items":[]`) {
			t.Errorf("%s: the example selects nothing", name)
		}
		stranger := o.example()
		stranger.Header.Del("Authorization")
		o.send(r, stranger, http.StatusUnauthorized)
	}
	// The erasure took the override with it, so its end changes nothing.
	equal(t, "changes", regexp.MustCompile(`h:\w+`).ReplaceAllString(r.changes(), "h:…"),
		"restore , add_override 42, reset_counter logins h:…, reset_user 42, drop_plan 42, erase_user 42, dismiss_loss , reset_ip 192.0.2.7")
	equal(t, "what is left counted", r.live("users/42")+" "+r.live("ips/192.0.2.7"), "free: anon:")

	r.postgres.Kill()
	for _, o := range all {
		down, without := o.success(), o.success()
		if slices.Contains(needsHistory, o.Operation.OperationID) {
			down, without = http.StatusServiceUnavailable, http.StatusNotImplemented
		}
		if o.Operation.OperationID == "dismissLoss" { // it writes only to the store
			without = http.StatusNotImplemented
		}
		o.send(r, o.example(), down)
		o.send(bare, o.example(), without)
	}
	equal(t, "health without Postgres", r.health().OK, false)
}
