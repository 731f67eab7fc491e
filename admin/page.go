package admin

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"
)

var (
	//go:embed pages/*.html
	pageFiles embed.FS
	//go:embed pages/style.css
	styleFile string

	// A browser turns a checkout's CRLF into LF before it hashes the style.
	style     = strings.ReplaceAll(styleFile, "\r\n", "\n")
	styleHash = sha256.Sum256([]byte(style))

	contentSecurityPolicy = "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(styleHash[:]) +
		"'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

	templates = template.Must(template.New("").Funcs(template.FuncMap{
		"style":   func() template.CSS { return template.CSS(style) }, //nolint:gosec // the embedded file
		"count":   count,
		"plural":  plural,
		"percent": percent,
		"share":   newShare,
		"title":   capitalise,
		"list":    func(items ...string) []string { return items },
	}).ParseFS(pageFiles, "pages/*.html"))
)

// frame is the data of the header and footer that every page has.
type frame struct {
	Setup
	Title, Section string
	Now            time.Time
	Health         Health
	Warnings       []string
	// Filters are carried from the overview to the events, and back.
	Filters link
	// Scope is carried to the pages about quotas.
	Scope link
	// Root leads from the page's folder to the console's, where they differ.
	Root                   string
	Notice                 *notice
	ReadOnly, HasOwnLayers bool
	HasQuotas              bool
}

func (r *request) frame(title, section string) frame {
	return frame{
		Setup: r.setup, Title: title, Section: section, Now: r.now, Health: r.limiter.Health(), Warnings: r.live.Warnings(),
		Notice: r.takeNotice(), ReadOnly: r.operator.readOnly, HasOwnLayers: len(r.ownLayers()) > 0,
		HasQuotas: len(r.pageQuotas()) > 0,
	}
}

func (r *request) show(name string, f frame, content any) error {
	r.render(http.StatusOK, name, f, content)
	return nil
}

func (r *request) render(status int, name string, f frame, content any) {
	var page bytes.Buffer
	err := templates.ExecuteTemplate(&page, name, struct {
		frame
		Page any
	}{f, content})
	if err != nil {
		r.log.Error("a page failed to render", zap.Error(err))
		writeProblem(r.w, &problem{status: http.StatusInternalServerError, Text: "the page failed to render; the log says why"})
		return
	}
	r.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	r.w.WriteHeader(status)
	_, _ = page.WriteTo(r.w) // it fails only if the client has gone
}

// redirect keeps the location relative, which http.Redirect would not.
func (r *request) redirect(location string) error {
	r.w.Header().Set("Location", location)
	r.w.WriteHeader(http.StatusSeeOther)
	return nil
}

// link holds the parameters of a page's address.
type link url.Values

// Get returns a parameter's value.
func (l link) Get(name string) string { return url.Values(l).Get(name) }

// With returns a copy with these names and values. An empty value removes its name.
func (l link) With(pairs ...string) link {
	changed := link{}
	maps.Copy(changed, l)
	for pair := range slices.Chunk(pairs, 2) {
		name, value := pair[0], pair[1]
		if value == "" {
			delete(changed, name)
		} else {
			changed[name] = []string{value}
		}
	}
	return changed
}

// only returns a copy with just these names.
func (l link) only(names ...string) (kept link) {
	for _, name := range names {
		kept = kept.With(name, l.Get(name))
	}
	return kept
}

// To returns the address of a page, with the parameters changed as by With.
func (l link) To(page string, pairs ...string) string {
	return strings.TrimSuffix(page+"?"+url.Values(l.With(pairs...)).Encode(), "?")
}

// tab is a link in a row of choices. Current marks the choice being shown.
type tab struct {
	Label, Href string
	Current     bool
}

// periodTabs offers ages, such as 24h, as the period of a page.
func periodTabs(page string, l link, ages ...string) (tabs []tab) {
	shown, _ := parseAge(l.Get("since"))
	for _, label := range ages {
		age, _ := parseAge(label)
		tabs = append(tabs, tab{label, l.To(page, "since", label, "until", ""), age == shown && l.Get("until") == ""})
	}
	return tabs
}

// colour returns the CSS class of a layer. c5 is grey, for a layer that is not
// configured. Layers after the fifth take c6 to c12 in turn.
func (s Setup) colour(layer string) string {
	const grey, afterGrey = 5, 7
	switch i := slices.Index(s.Layers, layer); {
	case i < 0:
		return "c" + strconv.Itoa(grey)
	case i < grey:
		return "c" + strconv.Itoa(i)
	default:
		return "c" + strconv.Itoa(grey+1+(i-grey)%afterGrey)
	}
}

// share is a horizontal bar, in percent of its full width: enforced refusals, then shadow ones.
type share struct{ Solid, Shadow float64 }

func newShare(solid, shadow, whole int64) share {
	whole = max(whole, solid+shadow, 1)
	return share{ratio(solid, whole), ratio(shadow, whole)}
}

// ratio is a percentage with few enough digits for an SVG attribute.
func ratio(part, whole int64) float64 { return float64(int64(1e4*float64(part)/float64(whole))) / 100 }
