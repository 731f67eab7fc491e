package billing_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/billing"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/live"
)

// The Azores skip midnight on the last Sunday of March, and repeat it on that of October. Here those are
// 31 March 2086, and 28 March and 31 October 2088. The years are far off, so that Postgres sees no top-up as ended.
var (
	azores, _  = time.LoadLocation("Atlantic/Azores")
	firstDates = []string{"2088-03-27", "2086-03-30", "2086-02-27", "2088-02-27", "2088-10-30", "2088-04-29", "2087-12-30", "2088-01-28"}

	quotaNames = []string{"credits", "daily"}
	costs      = map[string]int64{"credits": 3, "daily": 1}
	// A plan is unlimited in a quota that it lacks here.
	limits = map[string]map[string]int64{"small": {"credits": 20, "daily": 8}, "big": {"credits": 45}, "boundless": {}}

	modelled = plans + "cnpj_ratelimit refund 5xx\ncnpj_ratelimit cost_header X-Cost\n" +
		block("daily", "timezone Atlantic/Azores", "limit small 8", "limit big unlimited", "limit boundless unlimited") +
		block("layer credits", "key user", "period month", "limit 20", "limit big 45", "limit boundless unlimited",
			"cost 3", "cost_header X-Cost", "refund 5xx")
)

// To repeat a failure, pass the -rapid.seed that it prints.
func TestCountsAndRecordsEqualAModel(t *testing.T) {
	t.Parallel()
	equal(t, "the first hour of 28 March", time.Date(2088, 3, 28, 1, 0, 0, 0, time.UTC).In(azores).Format(time.DateTime), "2088-03-28 01:00:00")
	a, b := onRedis(t).pair(modelled)
	var customers []*customer
	rapid.Check(t, func(t *rapid.T) {
		c := newCustomer(t, fmt.Sprint("customer-", len(customers)), []instance{a, b})
		customers = append(customers, c)
		t.Repeat(map[string]func(*rapid.T){
			"request": c.request, "whole request": c.wholeRequest, "respond": c.respond, "charge": c.charge,
			"top up": c.topUp, "change plan": c.changePlan, "wait": c.wait, "": c.checkCounters,
		})
	})

	// Records are written every few seconds, so all customers' are compared at the end.
	a.writeRecords()
	b.writeRecords()
	for _, c := range customers {
		if !t.Failed() {
			c.checkRecords(t)
		}
	}
}

// customer is the model: one user, whose every step also goes to a random instance.
type customer struct {
	id        string
	instances []instance

	now        time.Time
	plan       string
	billingDay int
	counts     map[period]int64
	records    map[row]sums
	topUps     []topUp
	charges    map[string]pastCharge
	inProgress []*request
}

// period names a counter. Another billing day starts another count.
type period struct {
	quota, firstDate string
	billingDay       int
}

type row struct{ quota, date, plan string }

type sums struct{ admitted, refused, spent, refunded int64 }

type topUp struct {
	quota string
	extra int64
	until time.Time
}

type pastCharge struct {
	live.Charge
	at time.Time
}

type request struct {
	*limiter.Evaluation
	hasStatus, isReported bool
	parts                 []*part
}

// part is what a request or a charge has added in one quota so far.
type part struct {
	period    period
	row       row
	isCounted bool
	sums
}

func newCustomer(t *rapid.T, id string, instances []instance) *customer {
	noon, err := time.ParseInLocation(time.DateTime, rapid.SampledFrom(firstDates).Draw(t, "first date")+" 12:00:00", azores)
	must(t, err)
	c := &customer{id: id, instances: instances, now: noon, counts: map[period]int64{}, records: map[row]sums{}, charges: map[string]pastCharge{}}
	c.billingDay = billingDays.Draw(t, "billing day")
	c.changePlan(t)
	return c
}

var billingDays = rapid.SampledFrom([]int{31, 28, 30, 29, 0, 1, 15})

func (c *customer) anyInstance(t *rapid.T) instance {
	return c.instances[rapid.IntRange(0, 1).Draw(t, "instance")]
}

// beginsPeriod reports whether a time is in the first day of a quota's period.
func (c *customer) beginsPeriod(quota string, at time.Time) bool {
	isLastOfMonth := time.Date(at.Year(), at.Month(), at.Day()+1, 0, 0, 0, 0, time.UTC).Day() == 1
	return quota == "daily" || at.Day() == max(1, c.billingDay) || isLastOfMonth && at.Day() < c.billingDay
}

// bounds walks by the hour to the start and the end of the current period.
func (c *customer) bounds(quota string) (start, end time.Time) {
	isBound := func(at time.Time) bool { return at.Day() != at.Add(-time.Hour).Day() && c.beginsPeriod(quota, at) }
	for start = c.now.Truncate(time.Hour); !isBound(start); {
		start = start.Add(-time.Hour)
	}
	for end = start.Add(time.Hour); !isBound(end); {
		end = end.Add(time.Hour)
	}
	return start, end
}

func (c *customer) period(quota string) period {
	start, _ := c.bounds(quota)
	p := period{quota: quota, firstDate: start.Format(time.DateOnly)}
	if quota == "credits" {
		p.billingDay = max(1, c.billingDay)
	}
	return p
}

func (c *customer) limit(quota string) (limit int64, isLimited bool) {
	limit, isLimited = limits[c.plan][quota]
	for _, up := range c.topUps {
		if up.quota == quota && c.now.Before(up.until) {
			limit += up.extra
		}
	}
	return limit, isLimited
}

func (c *customer) newPart(quota string) *part {
	_, isLimited := c.limit(quota)
	return &part{period: c.period(quota), row: row{quota, c.now.Format(time.DateOnly), c.plan}, isCounted: isLimited}
}

// set replaces what a part adds to its counter and its record.
func (c *customer) set(p *part, to sums) {
	if p.isCounted {
		c.counts[p.period] += (to.spent - to.refunded) - (p.spent - p.refunded)
	}
	was := c.records[p.row]
	c.records[p.row] = sums{
		was.admitted + to.admitted - p.admitted, was.refused + to.refused - p.refused,
		was.spent + to.spent - p.spent, was.refunded + to.refunded - p.refunded,
	}
	p.sums = to
}

func (c *customer) request(t *rapid.T) {
	fits := true
	for _, quota := range quotaNames {
		if limit, isLimited := c.limit(quota); isLimited && c.counts[c.period(quota)]+costs[quota] > limit {
			fits = false
			c.set(c.newPart(quota), sums{refused: 1})
		}
	}
	e, outcome := c.anyInstance(t).begin(c.now, c.id)
	if want := map[bool]limiter.Outcome{true: limiter.Allowed, false: limiter.Refused}[fits]; outcome != want {
		t.Fatalf("the outcome is %v, want %v", outcome, want)
	}
	if !fits {
		return
	}
	r := &request{Evaluation: e}
	for _, quota := range quotaNames {
		p := c.newPart(quota)
		c.set(p, sums{admitted: 1, spent: costs[quota]})
		r.parts = append(r.parts, p)
	}
	c.inProgress = append(c.inProgress, r)
}

func (c *customer) wholeRequest(t *rapid.T) {
	before := len(c.inProgress)
	for c.request(t); len(c.inProgress) > before; {
		c.advance(t, before)
	}
}

func (c *customer) respond(t *rapid.T) {
	if len(c.inProgress) == 0 {
		t.Skip("no request is in progress")
	}
	c.advance(t, rapid.IntRange(0, len(c.inProgress)-1).Draw(t, "request"))
}

// advance takes a request to its status and headers or, if it has those, to its end and trailers.
func (c *customer) advance(t *rapid.T, i int) {
	r, header := c.inProgress[i], http.Header{}
	report := rapid.SampledFrom([]string{"", "", "", "0", "1", "2", "7", "30", "-1", "1.5"}).Draw(t, "report")
	status := 0
	if r.hasStatus {
		if report != "" {
			header[http.TrailerPrefix+"X-Cost"] = []string{report}
		}
		r.OnEnd(c.now, header)
		c.inProgress = slices.Delete(c.inProgress, i, i+1)
	} else {
		if report != "" {
			header.Set("X-Cost", report)
		}
		status, r.hasStatus = rapid.SampledFrom([]int{200, 502, 404}).Draw(t, "status"), true
		r.OnStatus(c.now, status, header)
	}

	cost, err := strconv.ParseInt(report, 10, 64)
	isValid := err == nil && cost >= 0
	for _, p := range r.parts {
		if isValid && !r.isReported {
			c.set(p, sums{admitted: 1, spent: cost})
		} else if status >= 500 {
			c.set(p, sums{admitted: 1, spent: p.spent, refunded: p.spent})
		}
	}
	r.isReported = r.isReported || isValid
}

func (c *customer) charge(t *rapid.T) {
	sent := live.Charge{
		User: c.id, Reference: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "reference"), Amount: rapid.Int64Range(0, 12).Draw(t, "amount"),
		Layers: rapid.SampledFrom([][]string{{"credits"}, {"credits", "daily"}, {"daily"}}).Draw(t, "layers"),
	}
	past, isKnown := c.charges[sent.Reference]
	if isKnown && rapid.Bool().Draw(t, "repeat") {
		sent = past.Charge
	}
	var want error
	if !isKnown || c.now.Sub(past.at) >= 24*time.Hour {
		c.charges[sent.Reference] = pastCharge{sent, c.now}
		for _, quota := range sent.Layers {
			c.set(c.newPart(quota), sums{spent: sent.Amount})
		}
	} else if sent.Amount != past.Amount || !slices.Equal(sent.Layers, past.Layers) {
		want = live.ErrOtherCharge
	}
	if err := billing.Charge(t.Context(), c.now, c.anyInstance(t).limiter(), sent); !errors.Is(err, want) {
		t.Fatalf("the charge gave %v, want %v", err, want)
	}
}

func (c *customer) topUp(t *rapid.T) {
	if len(c.topUps) == 2 {
		t.Skip("with more, few requests would be refused")
	}
	up := topUp{quota: rapid.SampledFrom(quotaNames).Draw(t, "quota"), extra: rapid.Int64Range(1, 9).Draw(t, "extra")}
	_, up.until = c.bounds(up.quota)
	c.topUps = append(c.topUps, up)
	c.instances[0].postgres.Exec("INSERT INTO cnpj_ratelimit.overrides (limiter, user_id, layer, extra_count, expires_at) VALUES ($1, $2, $3, $4, $5)",
		c.instances[0].Site.Name, c.id, up.quota, up.extra, up.until)
	for _, in := range c.instances {
		must(t, in.limiter().Overrides.Refresh(t.Context()))
	}
}

func (c *customer) changePlan(t *rapid.T) {
	c.plan = rapid.SampledFrom([]string{"small", "small", "big", "boundless"}).Draw(t, "plan")
	if rapid.IntRange(0, 4).Draw(t, "whether the day changes") == 4 {
		c.billingDay = billingDays.Draw(t, "billing day")
	}
	c.instances[0].subscribe(c.id, c.plan, c.billingDay)
	c.instances[0].webhook(c.id)
}

// wait goes to the end of a period, or near it. It stays a minute short, since a lookup moves a request's time on.
func (c *customer) wait(t *rapid.T) {
	_, end := c.bounds(rapid.SampledFrom([]string{"daily", "daily", "credits"}).Draw(t, "until the end of"))
	offset := rapid.SampledFrom([]time.Duration{-time.Minute, 0, time.Hour}).Draw(t, "offset")
	if then := end.Add(offset); then.After(c.now) {
		c.now = then
	} else {
		c.now = end
	}
	t.Log("it is", c.now)
}

func (c *customer) checkCounters(t *rapid.T) {
	in := c.anyInstance(t)
	for _, quota := range quotaNames {
		limit, isLimited := c.limit(quota)
		if !isLimited {
			continue
		}
		got, used := in.counterAt(c.now, c.id, quota), c.counts[c.period(quota)]
		start, end := c.bounds(quota)
		if got.Used != used || got.Limit != limit || !got.PeriodStart().Equal(start) || !got.ResetAt.Equal(end) {
			t.Fatalf("%s is %d/%d from %v to %v, want %d/%d from %v to %v", quota, got.Used, got.Limit, got.PeriodStart(), got.ResetAt, used, limit, start, end)
		}
	}
}

func (c *customer) checkRecords(t *testing.T) {
	rows, _ := c.instances[0].postgres.Pool.Query(t.Context(), `SELECT layer, day::text, plan, sum(admitted), sum(spent), sum(refunded), sum(refused)
		FROM `+allUsage+` WHERE user_id = $1 GROUP BY 1, 2, 3`, c.id)
	var r row
	var s sums
	stored := map[row]sums{}
	_, err := pgx.ForEachRow(rows, []any{&r.quota, &r.date, &r.plan, &s.admitted, &s.spent, &s.refunded, &s.refused}, func() error {
		stored[r] = s
		return nil
	})
	must(t, err)
	for _, records := range []map[row]sums{stored, c.records} {
		maps.DeleteFunc(records, func(_ row, s sums) bool { return s == sums{} })
	}
	equal(t, c.id+"'s records", fmt.Sprint(stored), fmt.Sprint(c.records))
}
