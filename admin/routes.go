package admin

// routes is every route of the console, by its [net/http.ServeMux] pattern. To
// add one, add a line here and write its handler. The caller has already passed
// the [Gate], and an error that the handler returns becomes the response.
//
// A page also needs a template in pages/. A route under /api/ also needs an entry
// in openapi.yaml, which a test compares with this table.
var routes = map[string]func(*request) error{
	// The dashboard.
	"GET /{$}":    overviewPage,
	"GET /events": eventsPage,
	"GET /usage":  usagePage,
	"GET /plans":  plansPage,
	"GET /health": healthPage,
	"GET /find":   findClient,
	"GET /user":   userKind.page,
	"POST /user":  userKind.form(resetUser, dropPlan, eraseUser, eraseEvents),
	"GET /ip":     ipKind.page,
	"POST /ip":    ipKind.form(resetIP),

	"GET /overrides":      overridesPage,
	"POST /overrides":     endOverrideForm,
	"GET /override":       newOverridePage,
	"POST /override":      newOverrideForm,
	"GET /counters":       countersPage,
	"POST /counters":      lookUpForm,
	"POST /reset-counter": resetCounterForm,
	"POST /top-up":        topUpForm,
	"POST /health":        lossForm,

	// The JSON API.
	"GET /api/events":               listEvents,
	"GET /api/events.csv":           exportEvents,
	"GET /api/top":                  listTop,
	"GET /api/usage":                listUsage,
	"GET /api/usage.csv":            exportUsage,
	"GET /api/what-if":              showWhatIf,
	"GET /api/health":               showHealth,
	"GET /api/users/{id}":           userKind.inPath(showUsage),
	"GET /api/ips/{ip}":             ipKind.inPath(showUsage),
	"DELETE /api/users/{id}/usage":  userKind.inPath(resetUser.serve),
	"DELETE /api/users/{id}/plan":   userKind.inPath(dropPlan.serve),
	"DELETE /api/users/{id}/events": userKind.inPath(eraseUser.serve),
	"DELETE /api/ips/{ip}/usage":    ipKind.inPath(resetIP.serve),
	"POST /api/counters/lookup":     lookUpCounter,
	"POST /api/counters/reset":      resetCounter,
	"POST /api/charges":             createCharge,
	"POST /api/restore":             restoreQuotas,
	"DELETE /api/restore":           dismissLoss,
	"GET /api/overrides":            listOverrides,
	"POST /api/overrides":           createOverride,
	"DELETE /api/overrides/{id}":    deleteOverride,
}

// readyPath is the one route that needs no token. [Console.Serve] answers it before the gate.
const readyPath = "/api/ready"

// readOnlyPosts are the paths whose POST changes nothing. Any other POST, and any DELETE, is a change.
var readOnlyPosts = []string{"/counters", "/api/counters/lookup"}
