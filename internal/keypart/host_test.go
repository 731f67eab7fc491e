package keypart

import (
	"net/http"
	"testing"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

func TestSpellingsOfAHost(t *testing.T) {
	for _, c := range []struct {
		placeholder string
		hosts       []string
		want        Value
	}{
		{"host", []string{"acme.test", "acme.test.", "ACME.test..", "acme.test.:8080", "acme.test:"}, Value{Text: "acme.test"}},
		{"host", []string{"[2001:db8::1]", "[2001:DB8:0::01]:80", "[2001:db8::1%25a]"}, Value{Text: "2001:db8::1"}},
		{"host", []string{"acme.test:1:2", "%61cme.test", "acme.test,1", "1@acme.test", "[acme.test]:1"}, ambiguous},
		{"host", []string{"", "."}, empty},
		{"hostport", []string{"acme.test:8080", "acme.test.:008080"}, Value{Text: "acme.test:8080"}},
		{"hostport", []string{"acme.test", "acme.test.:", "acme.test:80"}, Value{Text: "acme.test"}},
		{"hostport", []string{"[::1]:8080", "[0::1]:8080"}, Value{Text: "[::1]:8080"}},
		{"host.labels.2", []string{"acme.app.test", "acme.app.test.", "Acme.app.test..:1"}, Value{Text: "acme"}},
		{"host.labels.2", []string{"app.test", "app.test."}, empty},
		{"header.X-Forwarded-Host", []string{"acme.test", "acme.test."}, Value{Text: "acme.test"}},
	} {
		template, err := ParseTemplate("{http.request." + c.placeholder + "}")
		if err != nil {
			t.Fatal(err)
		}
		for _, host := range c.hosts {
			r := post("", "")
			r.Host, r.Header = host, http.Header{"X-Forwarded-Host": {host}}
			caddyhttp.NewTestReplacer(r)
			if got := template.Value(r); got != c.want {
				t.Errorf("%s of %q = %+v, want %+v", c.placeholder, host, got, c.want)
			}
			if typed := template.Normalize(host); c.placeholder == "host" && !c.want.Ambiguous && typed != c.want.Text {
				t.Errorf("%q is %q when it is typed, want %q", host, typed, c.want.Text)
			}
		}
	}
}
