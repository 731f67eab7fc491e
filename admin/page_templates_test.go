package admin

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/events"
)

func TestASearchThatStoppedEarlySaysSo(t *testing.T) {
	var page strings.Builder
	v := &refusalsView{Events: eventList{Older: "events?cursor=x", SearchedBackTo: "1 Mar 12:00:00"}}
	must(t, templates.ExecuteTemplate(&page, "event-card", v))
	for _, want := range []string{"ran out of time at 1 Mar 12:00:00", `href="events?cursor=x"`} {
		equal(t, want, strings.Contains(page.String(), want), true)
	}
}

func TestARankingThatIsNotExactSaysSo(t *testing.T) {
	for want, top := range map[string]events.Ranking{
		"a sample of 1.4% of the events": {Accuracy: events.Sampled, SampleShare: 0.0137},
		"a sample of 99.6% of":           {Accuracy: events.Sampled, SampleShare: 0.996},
		"None of those that were read":   {Accuracy: events.Sampled, SampleShare: 0.5},
		"may have up to 1,200 refusals":  {Accuracy: events.Bounded, UnlistedAtMost: 1200},
	} {
		var page strings.Builder
		must(t, templates.ExecuteTemplate(&page, "ranking", ranking{Caveat: caveatOf(top)}))
		equal(t, want, strings.Contains(page.String(), want), true)
	}
	equal(t, "an exact one", caveatOf(events.Ranking{Accuracy: events.Exact}), "")
}

func TestSampledChartsAndCountsSaySo(t *testing.T) {
	r := requestAt(time.Now(), "")
	render := func(name string, content any) string {
		var page strings.Builder
		must(t, templates.ExecuteTemplate(&page, name, struct {
			frame
			Page any
		}{frame{Setup: r.setup}, content}))
		return page.String()
	}
	for _, sampled := range []bool{true, false} {
		overview := func(hits map[string]int64) string {
			v := r.newView("./", r.query())
			v.Timeline = v.newTimeline([]events.Bucket{{Start: r.now.Add(-time.Hour), End: r.now, Enforced: hits, Estimated: sampled}})
			v.Quota.Name, v.Plans = "daily", []events.PlanUsers{{Plan: "free", Refused: 2, Active: 9, AtLeast: sampled, ActiveIsEstimate: sampled}}
			return render("overview", v)
		}
		seen := func(users ...events.SeenUser) string {
			return render("override", newOverrideView{
				Network: "192.0.2.0/24", Seen: events.SeenUsers{Users: users, Total: int64(len(users)), AtLeast: sampled},
			})
		}
		busy, quiet := overview(map[string]int64{"burst": 7}), overview(nil)
		for words, page := range map[string]string{
			"totals are estimated from a sample": busy,
			"or more, of ≈ 9 active":             busy,
			"≈ marks an estimate from a sample":  busy,
			"These are the users in a sample":    busy,
			"The sample has no such refusal":     quiet,
			"At least 1 user":                    seen(events.SeenUser{UserID: "42"}),
			"None in a sample":                   seen(),
		} {
			equal(t, words, strings.Contains(page, words), sampled)
		}
		equal(t, "says that nobody was refused", strings.Contains(quiet, "Nobody was refused"), !sampled)
	}
}

func TestOwnLayersHaveColoursOfTheirOwn(t *testing.T) {
	s := Setup{Layers: strings.Fields("daily burst auth api_key monthly blocked a b c d e f")}
	seen := map[string]bool{}
	for _, layer := range append(s.Layers, "imported") {
		colour := s.colour(layer)
		equal(t, layer+" is new, and has a style", !seen[colour] && strings.Contains(style, "."+colour+" {"), true)
		seen[colour] = true
	}
}

func TestHistogramKeepsEveryDay(t *testing.T) {
	v := plansView{Limit: 200}
	v.describe([]events.Share{{Spent: 1, UserDays: 50}, {Spent: 7, UserDays: 40}, {Spent: 200, UserDays: 9, Refused: 8}, {Spent: 1e15, UserDays: 1}})
	equal(t, "percentiles", fmt.Sprint(v.Median, v.P90, v.P99), "1 7 200")
	columns := v.Chart.Columns
	equal(t, "first", columns[0].Title, "Spent 0 to 4\nwithin the limit: 50\nran out: 0")
	equal(t, "last", columns[len(columns)-1].Title, "Spent 200 or more\nwithin the limit: 2\nran out: 8")
}
